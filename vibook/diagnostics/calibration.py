"""Ranks of simulated truths among a method's draws, which are uniform if the method is right."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from vibook.diagnostics.scalars import Scalar

if TYPE_CHECKING:
    import pandas as pd

FALSE_ALARMS = 0.01  # the chance that a right method is called miscalibrated, over all its tests


def rank(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The share of the draws below the truth. Ties are split at random, as discrete sites need."""
    below, tied = np.sum(draws < truth, 0), np.sum(draws == truth, 0)
    return (below + rng.random(np.shape(below)) * (tied + 1)) / (len(draws) + 1)


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """What ``calibrate`` returns. ``print`` it, or hand it to ``plot_calibration``."""

    method: str
    ranks: dict[str, Float[np.ndarray, "replicates ..."]]  # for each latent site, from 0 to 1
    reliable: Bool[np.ndarray, " replicates"]  # each fit's verdict on itself

    def worst(self, site: str) -> tuple[Scalar, float]:
        """The site's least uniform scalar, and a p-value that allows for its being the worst.

        Kolmogorov and Smirnov's test is weak against a wrong width, so the ranks are also tested
        folded at one half.
        """
        ranks = self.ranks[site]
        flat, count = ranks.reshape(len(ranks), -1), len(ranks)
        ordered = np.sort([flat, np.abs(2 * flat - 1)], axis=1)
        uniform = (np.arange(count)[:, None] + 0.5) / count
        distances = np.abs(ordered - uniform).max(1) + 0.5 / count
        at = np.unravel_index(distances.max(0).argmax(), ranks.shape[1:])
        p = stats.kstwo.sf(distances.max(), count) * distances.size
        return Scalar(site, tuple(map(int, at))), min(float(p), 1.0)

    @property
    def table(self) -> "pd.DataFrame":
        """For each site: how often 90% intervals held the truth, its worst scalar, and the test."""
        import pandas as pd

        rows = {}
        for site, ranks in self.ranks.items():
            scalar, p = self.worst(site)
            coverage = np.mean(np.abs(ranks - 0.5) < 0.45)
            rows[site] = {"coverage_90": coverage, "worst": str(scalar), "p_uniform": p}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("site")

    @property
    def calibrated(self) -> bool:
        """Whether no site's ranks are plainly uneven. Few replicates see only gross faults."""
        return all(self.worst(site)[1] * len(self.ranks) > FALSE_ALARMS for site in self.ranks)

    def __repr__(self) -> str:
        finding = "No fault found" if self.calibrated else "NOT CALIBRATED"
        return (
            f"{finding}: {len(self.reliable):,} simulated data sets fitted by {self.method!r}, "
            f"which called {self.reliable.sum():,} of its fits reliable.\n"
            f"{self.table.to_string(float_format='{:.2g}'.format)}"
        )
