"""Proposals for a few hyperparameters g, from a kernel density estimate of their earlier draws.

A scale that may be zero has one long thin tail. So the kernels are laid out in t, where
g = median + spread × sinh(t): far out in one coordinate, they are long in that one alone.
"""

from typing import NamedTuple

import numpy as np

from vibook.core.arrowhead import Points
from vibook.core.normal import Values

_FREEDOM = 4  # of the kernels, which are Student's t
_LOCAL = 0.2  # the share of jumps that are a random walk, which goes where no draw has been
_STRIDE = 1.5  # of that walk, in the kernels' widths
_FARTHEST = 12  # in t, which is 80,000 spreads: no such jump is ever taken


class Proposal(NamedTuple):
    median: np.ndarray
    spread: np.ndarray
    centres: Points  # in t, as is the kernels' root
    root: np.ndarray
    usable: np.ndarray  # by chain and centre

    @classmethod
    def of(cls, shared: Points, by_chain: np.ndarray | None = None) -> "Proposal":
        """No chain is given its own draws, since that would hurry it out of the tails."""
        by_chain = np.empty((1, 0, shared.shape[1])) if by_chain is None else by_chain
        (chains, length, count), g = by_chain.shape, np.vstack([shared, *by_chain])
        low, median, high = np.quantile(g, [0.2, 0.5, 0.8], axis=0)
        t = np.arcsinh((g - median) / (spread := high - low + g.std(0) / 100))
        width = (len(g) / 8) ** (-1 / (count + 4))  # Scott's rule, for correlated draws
        root = width * np.linalg.qr(t - t.mean(0), mode="r").T / np.sqrt(len(t))
        owners = np.append(np.full(len(shared), -1), np.repeat(np.arange(chains), length))
        return cls(median, spread, t, root, owners != np.arange(chains)[:, None])

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        chosen = np.argmax(self.usable * rng.random((count, len(self.centres))), 1)
        return self._g(self.centres[chosen] + self._noise(count, rng))

    def log_prob(self, g: Points) -> Values:
        """Up to a constant that all proposals share."""
        gaps = (self._t(g)[:, None] - self.centres) @ np.linalg.inv(self.root).T
        kernels = (1 + np.vecdot(gaps, gaps) / _FREEDOM) ** (-(_FREEDOM + g.shape[1]) / 2)
        in_t = np.log(kernels.mean(1, where=self.usable)) - np.linalg.slogdet(self.root).logabsdet
        return in_t - self._log_slope(g)

    def jump(self, g: Points, rng: np.random.Generator) -> tuple[Points, Values]:
        """For each chain a new g, and the log odds of proposing the way back."""
        local = rng.random(len(g)) < _LOCAL
        near = self._g(self._t(g) + _STRIDE * self._noise(len(g), rng))
        new = np.where(local[:, None], near, self.sample(len(g), rng))
        walked_back = self._log_slope(new) - self._log_slope(g)
        return new, np.where(local, walked_back, self.log_prob(g) - self.log_prob(new))

    def _noise(self, count: int, rng: np.random.Generator) -> Points:
        scales = np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))
        return scales * rng.standard_normal((count, len(self.root))) @ self.root.T

    def _t(self, g: Points) -> Points:
        return np.arcsinh((g - self.median) / self.spread)

    def _g(self, t: Points) -> Points:
        return self.median + self.spread * np.sinh(t.clip(-_FARTHEST, _FARTHEST))

    def _log_slope(self, g: Points) -> Values:
        slopes = np.hypot(self.spread, g - self.median)
        return np.log(slopes).sum(1)
