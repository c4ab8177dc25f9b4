"""Corpora whose topics are known, and yardsticks for fitted topics."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array


def bar_topics(side: int = 5) -> np.ndarray:
    """Words are pixels, and topics a square's rows and columns (Griffiths and Steyvers, 2004)."""
    lines = np.eye(side) / side
    return np.vstack([lines.repeat(side, axis=1), np.tile(lines, side)])


def draw_documents(
    topics: np.ndarray, alpha: Any, n: int, length: int, rng: np.random.Generator
) -> csr_array:
    """Counts for ``n`` documents of ``length`` tokens. Nothing dense is built on the way."""
    k, words = topics.shape
    tokens = rng.multinomial(length, rng.dirichlet(np.broadcast_to(alpha, k), n))
    rows = np.concatenate([np.arange(n).repeat(column) for column in tokens.T])
    columns = np.concatenate(
        [rng.choice(words, total, p=p) for total, p in zip(tokens.sum(0), topics, strict=True)]
    )
    return csr_array((np.ones(len(rows)), (rows, columns)), shape=(n, words))


def match_topics(planted: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which fitted topic pairs with each planted one, and each pair's total variation distance."""
    fitted = fitted / fitted.sum(1, keepdims=True)
    by_topic = [abs(fitted - topic).sum(1) / 2 for topic in planted]
    distances = np.array(by_topic)
    rows, partners = linear_sum_assignment(distances)
    return partners, distances[rows, partners]


def completion_score(topics: np.ndarray, held_out: Any, seed: int = 0) -> float:
    """Held-out log likelihood a token, from any library's topics alone (Wallach et al., 2009).

    Half of each document's tokens, drawn at random, set its proportions. The rest are scored.
    """
    by_word = (topics / topics.sum(1, keepdims=True)).T.astype(float, order="C")
    cells = csr_array(held_out).tocoo()
    shown = np.random.default_rng(seed).binomial(cells.data.astype(int), 0.5)
    theta, of_cells = np.ones((cells.shape[0], len(topics))), by_word[cells.col]
    for _ in range(30):
        shares = csr_array(
            (shown / np.vecdot(theta[cells.row], of_cells), cells.coords), cells.shape
        )
        theta = 0.1 + theta * (shares @ by_word)
        theta /= theta.sum(1, keepdims=True)
    of_rows = theta[cells.row]
    log_probability = np.log(np.vecdot(of_rows, of_cells))
    return float(np.average(log_probability, weights=cells.data - shown))
