"""R-hat and effective sample size of Markov chains (Vehtari et al., 2021), for each coordinate."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from vibook.core.control import stop_if_due
from vibook.core.thresholds import SEVERAL

_CHUNK_NUMBERS = 2_000_000
_HEAVY = 20  # the variance of a squared standard score: 2 for a Gaussian, and 8 for an exponential


class Mixing(NamedTuple):
    """Each figure is the worse of that for location and that for spread."""

    rhat: Float[np.ndarray, " d"]
    ess: Float[np.ndarray, " d"]
    sd_error: Float[np.ndarray, " d"]  # relative standard error of the sd: large for heavy tails


@np.errstate(all="ignore")
def mixing(draws: Float[np.ndarray, "chains n d"]) -> Mixing:
    """How well each coordinate's chains agree, and how much they say."""
    width = max(1, _CHUNK_NUMBERS // (draws.shape[0] * draws.shape[1]))
    parts = []
    for at in range(0, draws.shape[2], width):
        if at:
            stop_if_due()
        parts.append(_mixing(draws[..., at : at + width]))
    return Mixing(*map(np.concatenate, zip(*parts, strict=True)))


@np.errstate(all="ignore")
def rough_ess(draws: Float[np.ndarray, "chains n d"]) -> float:
    """The least ESS of the first coordinates, which are the globals, and of a few others."""
    if draws.shape[1] < 4:  # too few to split
        return 0.0
    dim = draws.shape[2]
    chosen = np.union1d(np.arange(min(dim, SEVERAL)), np.linspace(0, dim - 1, SEVERAL, dtype=int))
    return float(_mixing(draws[..., chosen]).ess.min())


def rank_scores(draws: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Each draw's rank among its coordinate's, as a logistic quantile: these have every moment."""
    ranks = draws.argsort(0).argsort(0) + 0.5
    return np.log(ranks / (len(draws) - ranks))


def _mixing(draws: np.ndarray) -> Mixing:
    centred = draws - draws.mean((0, 1), dtype=float)
    scores = (centred / np.sqrt(np.mean(centred**2, (0, 1)))).astype(np.float32)
    sizes, squares = np.abs(scores), np.var(scores**2, (0, 1))
    # One long excursion repeats a few large squares, which their sizes' ESS would not show.
    skewed = squares > _HEAVY / 5
    squares_ess = rhat_and_ess(scores[..., skewed] ** 2)[1] if skewed.any() else np.inf
    # A few vast values would rule the moments, so such a coordinate is judged by its ranks.
    if (heavy := squares > _HEAVY).any():
        ranked = rank_scores(centred[..., heavy].reshape(-1, heavy.sum()))
        scores[..., heavy] = ranked.reshape(*draws.shape[:2], -1)
        sizes[..., heavy] = np.abs(scores[..., heavy])
    (rhat, ess), (spread_rhat, spread_ess) = map(rhat_and_ess, (scores, sizes))
    ess = np.minimum(ess, spread_ess)
    if heavy.any():  # its outer 1% must not be the work of one chain's one excursion
        outer = 1.0 * (sizes[..., heavy] > np.log(199))
        _, outer_ess = rhat_and_ess(outer)
        lesser = np.minimum(ess[heavy], outer_ess)
        ess[heavy] = lesser
    lesser = np.minimum(spread_ess[skewed], squares_ess)
    spread_ess[skewed] = lesser
    sd_error = np.sqrt(squares / (4 * spread_ess))
    return Mixing(
        np.nan_to_num(np.maximum(rhat, spread_rhat), nan=np.inf),
        np.nan_to_num(ess),
        np.nan_to_num(sd_error, nan=np.inf),
    )


def rhat_and_ess(draws: Float[np.ndarray, "chains n d"]) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat, and the ESS of the mean by Geyer's initial monotone sequence."""
    length = draws.shape[1] // 2
    halves = draws[:, : 2 * length].reshape(-1, length, draws.shape[2])
    means = halves.mean(1, keepdims=True)
    centred = halves - means

    def autocovariance(lag: int, of: np.ndarray) -> np.ndarray:
        return np.einsum("cnd,cnd->d", of[:, lag:], of[:, : length - lag]) / (len(of) * length)

    variance = autocovariance(0, centred)
    within, pooled = variance * length / (length - 1), variance + means[:, 0].var(0, ddof=1)
    time, last = np.full(len(within), -1.0), np.full(len(within), np.inf)
    # Well-mixed coordinates drop out after a few lags, which is cheaper than a Fourier transform.
    active = np.arange(len(within))
    for lag in range(0, length - 1, 2):
        covariance = autocovariance(lag, centred) + autocovariance(lag + 1, centred)
        pair = 2 - (2 * within[active] - covariance) / pooled[active]
        positive = np.maximum(pair, 0)
        monotone = np.minimum(last[active], positive)
        last[active] = monotone
        time[active] += 2 * last[active]
        if not (going := last[active] > 0).any():
            break
        if going.mean() < 0.5:
            active, centred = active[going], centred[..., going]
    total = len(halves) * length
    return np.sqrt(pooled / within), total / np.maximum(time, 1 / np.log10(total))
