"""What importance weights w = p/q say about q. NumPy only: importing ArviZ outlasts a small fit."""

from typing import Any

import numpy as np
from jaxtyping import Float

LogWeights = Float[np.ndarray, " n"]


def normalise(log_weights: LogWeights) -> Float[np.ndarray, " n"]:
    """The weights, scaled to sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


@np.errstate(divide="ignore")
def log_mean_exp(log_weights: Float[np.ndarray, "n ..."]) -> Any:
    """The log of the mean weight, along the first axis. It estimates the log evidence."""
    top = log_weights.max(0)
    top = np.where(np.isfinite(top), top, 0)  # so that weights of zero give −∞, and not NaN
    weights = np.exp(log_weights - top)
    return top + np.log(weights.mean(0))


def effective_share(log_weights: LogWeights) -> float:
    """The share of the draws that count: 1 if q = p (Kish's effective sample size, over n)."""
    if not np.isfinite(log_weights.max()):
        return 0.0
    return float(1 / np.sum(normalise(log_weights) ** 2) / len(log_weights))


@np.errstate(all="ignore")
def pareto_khat(log_weights: LogWeights) -> float:
    """The shape of the weights' tail (Vehtari et al., 2024); above 0.7 they cannot be used."""
    count = tail_length(len(log_weights))
    if count < 5:
        return np.inf  # too few draws to show a tail, so they vouch for nothing
    largest = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    tail = largest[1:] - largest[0]
    if tail[-1] < 1e-9:
        return -np.inf  # equal weights have no tail
    return float(pareto_fit(tail)[0])


def tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * np.sqrt(draws)))


@np.errstate(all="ignore")
def pareto_fit(tails: Float[np.ndarray, "... n"]) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each row of sorted excesses. The shape is infinite if that fails."""
    # Zhang and Stephens (2009): average the profile likelihood over a grid.
    count = tails.shape[-1]
    points = 30 + int(np.sqrt(count))
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / tails[..., -1:] + grid / (3 * tails[..., int(count / 4 + 0.5) - 1, None])
    shapes = np.log1p(-grid[..., None] * tails[..., None, :]).mean(-1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(-1, keepdims=True))
    best = np.vecdot(weights / weights.sum(-1, keepdims=True), grid)
    shape = np.log1p(-best[..., None] * tails).mean(-1)
    shrunk = (count * shape + 5) / (count + 10)
    return np.nan_to_num(shrunk, nan=np.inf, posinf=np.inf), -shape / best


def resample(log_weights: LogWeights, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices of equally weighted draws, in random order, by systematic resampling."""
    edges = np.cumsum(normalise(log_weights))
    marks = (np.arange(count) + rng.random()) / count * edges[-1]
    return rng.permutation(np.searchsorted(edges, marks))


def importance_evidence(log_weights: LogWeights) -> tuple[float, float]:
    """The log evidence and its standard error."""
    variance = max(1 / effective_share(log_weights) - 1, 0) / len(log_weights)
    return float(log_mean_exp(log_weights)), float(np.sqrt(variance))


def most_precise(*estimates: tuple[float, float]) -> tuple[float, float]:
    """Of estimates with their standard errors, the one with the least. NaN is no error bar."""
    return min(estimates, key=lambda each: np.nan_to_num(each[1], nan=np.inf))


@np.errstate(all="ignore")
def bridge_evidence(
    at_guide: LogWeights, at_posterior: LogWeights, chains: np.ndarray | int = 1
) -> tuple[float, float]:
    """The log evidence and its error, from log weights at draws of q and of p.

    Bridge sampling (Meng and Wong, 1996) needs only that the two overlap. If draws of p from one
    chain may be alike, ``chains`` numbers each one's chain, or says how many lie end to end.
    """
    log_evidence = float(np.median(at_posterior))
    ratio = len(at_guide) / len(at_posterior)
    for _ in range(100):
        from_guide = 1 / (1 + ratio * np.exp(log_evidence - at_guide))
        from_posterior = 1 / (ratio + np.exp(at_posterior - log_evidence))
        change = np.log(from_guide.mean() / from_posterior.mean())
        log_evidence += change
        if not abs(change) > 1e-6:
            break
    own, others = (x / x.sum() - 1 / len(x) for x in (from_posterior, from_guide))
    variance = own @ own
    chains = np.arange(len(own)) * chains // len(own) if np.isscalar(chains) else np.asarray(chains)
    if np.ptp(chains):
        sums, shares = np.bincount(chains, own), np.bincount(chains) / len(chains)
        variance = np.fmax(variance, sums @ sums / (1 - shares @ shares))
    return float(log_evidence), float(np.sqrt(variance + others @ others))
