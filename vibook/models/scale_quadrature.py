"""Exact posteriors of models that are linear and Gaussian once a few scales are fixed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp, softmax


class Exact(NamedTuple):
    """A posterior's means and standard deviations by site, and its log evidence."""

    mean: dict[str, np.ndarray]
    sd: dict[str, np.ndarray]
    log_evidence: float


class LinearModel:
    """y ~ N(design @ b, noise_sd² I) with b ~ N(0, diag(prior_sd²)), for any of those scales."""

    def __init__(self, design: np.ndarray, y: np.ndarray) -> None:
        self.rows, self.squares = len(y), y @ y
        self.gram, self.projection = design.T @ design, design.T @ y

    def given(self, prior_sd: np.ndarray, noise_sd: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The posterior mean and covariance of b, and log p(y | scales)."""
        factor = cho_factor(np.diag(prior_sd**-2.0) + self.gram / noise_sd**2)
        covariance = cho_solve(factor, np.eye(len(prior_sd)))
        mean = covariance @ self.projection / noise_sd**2
        misfit = (self.squares - mean @ self.projection) / noise_sd**2
        shrinkage = np.diag(factor[0]) * prior_sd
        log_volume = np.log(shrinkage).sum() + self.rows * np.log(noise_sd)
        return mean, covariance, -0.5 * (misfit + self.rows * np.log(2 * np.pi)) - log_volume


def integrate_scales(
    model: LinearModel,
    scales: dict[str, np.ndarray],
    log_prior_mass: np.ndarray,
    prior_sd: np.ndarray,
    noise_sd: np.ndarray,
    sites: dict[str, np.ndarray],
) -> Exact:
    """Mix the Gaussian posteriors at the nodes of a grid of scales.

    Every argument but ``model`` and ``sites`` has one row a node. ``sites`` gives each Gaussian
    site as a linear function of b.
    """
    log_mass = np.array(log_prior_mass)
    means: dict[str, list] = {site: [] for site in sites}
    variances: dict[str, list] = {site: [] for site in sites}
    for node, noise in enumerate(noise_sd):
        mean, covariance, log_likelihood = model.given(prior_sd[node], noise)
        log_mass[node] += log_likelihood
        for site, rows in sites.items():
            means[site].append(rows @ mean)
            variances[site].append(np.sum(rows @ covariance * rows, axis=-1))
    weights = softmax(log_mass)
    exact = Exact({}, {}, float(logsumexp(log_mass)))
    for site, values in (scales | means).items():
        within = weights @ np.array(variances[site]) if site in sites else 0.0
        exact.mean[site] = weights @ np.array(values)
        between = weights @ (np.array(values) - exact.mean[site]) ** 2
        exact.sd[site] = np.sqrt(within + between)
    return exact


def close_in(log_density: Callable[[float], float], low: float, high: float) -> tuple[float, float]:
    """The part of an interval that holds a density's mass, by ever finer grids."""
    for _ in range(3):
        nodes, log_spacing = midpoints(low, high, 100)
        logs = np.array([log_density(node) for node in nodes])
        kept, margin = nodes[logs > logs.max() - 25], 1.5 * np.exp(log_spacing)
        low, high = max(kept[0] - margin, low), min(kept[-1] + margin, high)
    return low, high


def midpoints(low: float, high: float, count: int) -> tuple[np.ndarray, float]:
    """The nodes of the midpoint rule, and the logarithm of their spacing."""
    spacing = (high - low) / count
    return low + spacing * (np.arange(count) + 0.5), np.log(spacing)
