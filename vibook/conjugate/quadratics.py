"""A mixture's pass over its data, in blocks that stay in the cache.

Every log density here is linear in t(x) = (x, pack(xxᵀ), 1), and every update needs only
weighted sums of t(x). So a whole pass is two matrix products.
"""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from vibook.conjugate.threads import map_blocks
from vibook.exponential.family import join, stack
from vibook.exponential.symmetric import pack, triangle, unpack

BLOCK_ROWS = 2000
WIDEST_EXPANDED = 24  # past this many columns, writing out xxᵀ costs more than it saves
# The diagonal of xxᵀ is multiplied by 1 + JITTER. That is negligible beside a cluster's width, but
# keeps the covariance of a component on a gross outlier above its own rounding error.
JITTER = 1e-12


class Block:
    """Some rows, with t(x) written out."""

    def __init__(self, rows: Float[np.ndarray, "n d"]) -> None:
        self.rows = rows

    @cached_property
    def _features(self) -> Float[np.ndarray, "p n"]:
        n, d = self.rows.shape
        features = np.empty((d + len(triangle(d)[0]) + 1, n))
        x, start = features[:d], d
        x[:], features[-1] = self.rows.T, 1.0
        mirrored = np.sqrt(2) * x
        for i in range(d):
            row, later, block = x[i], mirrored[i:], features[start : start + d - i]
            np.multiply(row, later, out=block)
            features[start] *= np.sqrt(0.5) * (1 + JITTER)
            start += d - i
        return features

    def evaluate(self, coefficients: Float[np.ndarray, "k p"]) -> Float[np.ndarray, "k n"]:
        return coefficients @ self._features

    def sums(self, weights: Float[np.ndarray, "k n"]) -> Float[np.ndarray, "k p"]:
        return (self._features @ weights.T).T


class WideBlock(Block):
    """The same two products, a component at a time."""

    def evaluate(self, coefficients: np.ndarray) -> np.ndarray:
        x, d = self.rows, self.rows.shape[1]
        quadratic = [np.vecdot(x @ _jittered(unpack(row[d:-1])), x) for row in coefficients]
        return quadratic + coefficients[:, :d] @ x.T + coefficients[:, -1:]

    def sums(self, weights: np.ndarray) -> np.ndarray:
        squares = []
        for weight in weights:
            members = weight > 1e-16
            scaled = self.rows[members] * np.sqrt(weight[members, None])
            squares.append(pack(_jittered(scaled.T @ scaled)))
        return join(weights @ self.rows, squares, stack(weights.sum(1)))


def _jittered(matrix: np.ndarray) -> np.ndarray:
    return matrix + np.diag(JITTER * matrix.diagonal())


def block(rows: np.ndarray) -> Block:
    return Block(rows) if rows.shape[1] <= WIDEST_EXPANDED else WideBlock(rows)


def _pieces(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS)]


def evaluate(rows: np.ndarray, coefficients: np.ndarray) -> Float[np.ndarray, "k n"]:
    return np.hstack(map_blocks(lambda piece: block(piece).evaluate(coefficients), _pieces(rows)))


def normalise(logits: Float[np.ndarray, "k n"]) -> Float[np.ndarray, " n"]:
    """Turn each column into probabilities, in place, and return its log normaliser."""
    peak = logits.max(0)
    logits -= peak
    # The floor keeps out subnormal numbers, on which a processor is a hundred times slower.
    np.exp(np.maximum(logits, -500, out=logits), out=logits)
    total = logits.sum(0)
    logits *= 1 / total
    return peak + np.log(total)


def assign(rows: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, float]:
    """The E step: Σᵢ rᵢₖ t(xᵢ) for rᵢₖ ∝ exp(cₖ · t(xᵢ)), and the summed log normalisers of r."""

    def assign_piece(piece: np.ndarray) -> tuple[np.ndarray, float]:
        features = block(piece)
        responsibilities = features.evaluate(coefficients)
        bound = normalise(responsibilities).sum()
        return features.sums(responsibilities), bound

    sums, bounds = zip(*map_blocks(assign_piece, _pieces(rows)), strict=True)
    return np.sum(sums, axis=0), sum(bounds)
