"""What must not set a column's scale: rounding error, and gross outliers such as a 999999."""

from typing import NamedTuple

import numpy as np

ROUNDING = 4 * np.finfo(float).eps
SAMPLED_ROWS = 2000
FEWEST_DEVIATIONS = 8
MANY_VALUES = 20
REACH = 25.0  # times the deviation that four values in five stay within: 32 sd for a Gaussian


class Outliers(NamedTuple):
    """Which cells of a table are gross outliers, and a typical value of each column."""

    cells: np.ndarray
    middle: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray) -> "Outliers":
        sample = table
        if len(table) > SAMPLED_ROWS:
            sample = table[np.random.default_rng(0).integers(len(table), size=SAMPLED_ROWS)]
        middle, reach = np.transpose([_middle_and_reach(each) for each in np.sort(sample.T)])
        return cls((table < middle - reach) | (table > middle + reach), middle)

    def replaced(self, table: np.ndarray) -> np.ndarray:
        """The table with its column's typical value in the place of each outlier."""
        return np.where(self.cells, self.middle, table) if self.cells.any() else table

    def inflation(self, table: np.ndarray) -> np.ndarray:
        """The factor by which the outliers raise each column's standard deviation."""
        factors, hit = np.ones(table.shape[1]), self.cells.any(0)
        columns = table[:, hit].astype(float)
        with np.errstate(over="ignore", divide="ignore"):
            factors[hit] = columns.std(0) / columns.std(0, where=~self.cells[:, hit])
        return factors

    def describe(self, table: np.ndarray, column: int) -> str:
        """Where a column's outliers are, for an error's message."""
        (rows,) = np.nonzero(self.cells[:, column])
        offsets = table[rows, column] - self.middle[column]
        worst = rows[np.abs(offsets).argmax()]
        return (
            f"has gross outliers in {len(rows)} of {len(table)} rows (row {worst} holds "
            f"{table[worst, column]:g}, and a typical value is {self.middle[column]:.3g})"
        )


def unit(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """``sd``; but 1 for a constant column, and its size for one that varies only by rounding."""
    return np.where(sd > ROUNDING * np.abs(mean), sd, np.where(sd > 0, np.abs(mean), 1.0))


def _middle_and_reach(ordered: np.ndarray) -> tuple[float, float]:
    # Counting each value once exposes a sentinel even if most rows hold it.
    rises = ordered[1:] > ordered[:-1]
    first = np.append(True, rises)
    distinct = ordered[first]
    values = distinct if len(distinct) >= MANY_VALUES else ordered
    middle = float(values[len(values) // 2])
    deviations = np.sort(np.abs(values - middle))
    # Ties with the middle say nothing of the spread, as in a column that is nearly all zeros.
    deviations = deviations[deviations > ROUNDING * abs(middle)]
    if len(deviations) < FEWEST_DEVIATIONS:
        return middle, np.inf
    return middle, REACH * float(deviations[4 * (len(deviations) - 1) // 5])
