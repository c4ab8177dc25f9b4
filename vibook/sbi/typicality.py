"""Whether an observation looks like the simulations. Elsewhere the network was never taught.

Each test ranks one statistic of the observation among those of held-out simulations, so it needs no
assumption about their distribution.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from vibook.diagnostics.calibration import FALSE_ALARMS
from vibook.sbi.whitening import whitener

NEIGHBOURS = 3
LEAST_FEATURE_VARIANCE = 0.01  # as a share of their mean variance
MANY_COLUMNS = 8  # with which simulations no longer fall near their own centre
FINDINGS = (
    "{column} is further out than {most} of the simulations have any value.",
    "It is further from its nearest simulations than {most} of them are from theirs.",
    "The network's features of it are more isolated than those of {most} of the simulations.",
    "It is nearer the simulations' centre than {most} of them are, as if it had too little noise.",
)


class Views(NamedTuple):
    """Rows of data as the tests see them."""

    standard: np.ndarray
    white: np.ndarray
    features: np.ndarray


class Typicality(NamedTuple):
    """Held-out simulations, and each one's statistics against the rest."""

    white: np.ndarray
    features: np.ndarray
    feature_root: np.ndarray
    edges: np.ndarray  # the 1% and 99% quantiles of each standardised column
    statistics: np.ndarray  # a row for each simulation, and a column for each of the findings

    @classmethod
    def of(cls, held_out: Views) -> "Typicality":
        centred = held_out.features - held_out.features.mean(0)
        root = whitener(centred, LEAST_FEATURE_VARIANCE * centred.var() + 1e-12)
        edges = np.quantile(held_out.standard, [0.01, 0.99], axis=0)
        blank = cls(held_out.white, held_out.features, root, edges, np.zeros((0, len(FINDINGS))))
        return blank._replace(statistics=blank._statistics(held_out, own=1))

    def test(self, observed: Views) -> np.ndarray:
        """For each row and test, the share of simulations that are as extreme: a p-value."""
        as_extreme = self.statistics >= self._statistics(observed)[:, None]  # none, for NaN
        return (1 + as_extreme.sum(1)) / (1 + len(self.statistics))

    @property
    def level(self) -> float:
        """A p-value fails at or below this. With few simulations, only beyond them all."""
        return max(FALSE_ALARMS / len(FINDINGS), 1 / (1 + len(self.statistics)))

    def excess(self, standard: np.ndarray) -> np.ndarray:
        """How far each value lies beyond its column's usual range, as a share of that range."""
        low, high = self.edges
        below, above, span = low - standard, standard - high, high - low
        return np.maximum(below, above) / np.maximum(span, 1)

    def nearest(self, features: np.ndarray, count: int) -> np.ndarray:
        """The held-out simulations that the network finds most like one row."""
        return np.argsort(cdist(features, self.features)[0])[:count]

    def _statistics(self, rows: Views, own: int = 0) -> np.ndarray:
        """``own`` is 1 if the rows are the held-out ones, each of which is its own nearest."""

        def isolation(points: np.ndarray, others: np.ndarray) -> np.ndarray:
            nearest = np.partition(cdist(points, others), range(own + NEIGHBOURS), axis=1)
            return nearest[:, own : own + NEIGHBOURS].mean(1)

        central = -np.linalg.norm(rows.white, axis=1) * (rows.white.shape[1] >= MANY_COLUMNS)
        return np.column_stack(
            [
                self.excess(rows.standard).max(1),
                isolation(rows.white, self.white),
                isolation(rows.features @ self.feature_root, self.features @ self.feature_root),
                central,
            ]
        )
