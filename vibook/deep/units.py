"""The standard units in which networks see data, whatever the data's own."""

from typing import NamedTuple

import numpy as np

from vibook.core.outliers import Outliers, unit

# Factors by which gross outliers may raise a column's standard deviation.
SWAMPING = 100.0  # its other values then differ by less than a likelihood's least noise sd
DISTORTING = 5.0


class Units(NamedTuple):
    """A datum is ``shift + scale * standard``. Both have its shape, and are float64."""

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Units":
        return cls(np.zeros(shape), np.ones(shape))

    @classmethod
    def of(
        cls, rows: np.ndarray, shared: bool, name: str = "data", screened: bool = False
    ) -> "Units":
        """Centre each column, and scale it by its own spread or by one ``shared`` by all.

        Rows are ``screened`` if ``ordinary_range`` has already found no gross outliers in them.
        """
        mean, varies = rows.mean(0, dtype=float), rows.min(0) < rows.max(0)
        with np.errstate(over="ignore"):
            variance = np.where(varies, rows.var(0, dtype=float), 0)
        if (lost := np.isinf(variance) | (varies & (variance == 0))).any():
            raise ValueError(
                f"The variance of column {lost.argmax()} of {name} is beyond the range of float64. "
                "Rescale it, to a spread between 1e-140 and 1e140."
            )
        if not screened:
            _require_no_swamping(rows.reshape(len(rows), -1), variance.ravel(), shared, name)
        if shared:
            return cls(mean, np.full_like(variance, np.sqrt(variance.mean()) or 1))
        return cls(mean, unit(mean, np.sqrt(variance)))

    @property
    def log_volume(self) -> float:
        """log |det| of the map: subtract it from a log density in standard units."""
        return float(np.log(self.scale).sum())

    def standard(self, rows: np.ndarray) -> np.ndarray:
        return np.divide(rows - self.shift, self.scale, out=np.empty(rows.shape, np.float32))

    def original(self, rows: np.ndarray) -> np.ndarray:
        return self.shift + self.scale * rows


def _require_no_swamping(table: np.ndarray, variance: np.ndarray, shared: bool, name: str) -> None:
    """Refuse gross outliers that set a column's scale, so that its other values look alike."""
    outliers = Outliers.of(table)
    inflation = outliers.inflation(table)
    if shared:
        swamped = variance.sum() > SWAMPING**2 * np.sum(variance / inflation**2)
    else:
        swamped = inflation.max() > SWAMPING
    if swamped:
        column = int(inflation.argmax())
        raise ValueError(
            f"Column {column} of {name} {outliers.describe(table, column)}. Beside them its other "
            "values would all look alike. Drop those rows, or model np.arcsinh of the column."
        )


def ordinary_range(table: np.ndarray) -> np.ndarray | None:
    """For each column whose sd gross outliers inflate, the range of its other values.

    Every other column gets an infinite range. If no column is inflated, the result is None.
    """
    outliers = Outliers.of(table)
    distorted = outliers.inflation(table) > DISTORTING
    if not distorted.any():
        return None
    others = outliers.replaced(table)
    return np.where(distorted, [others.min(0), others.max(0)], [[-np.inf], [np.inf]])


def compressed(table: np.ndarray, limits: np.ndarray | None) -> np.ndarray:
    """The table with each value beyond its column's ``limits`` compressed by arcsinh."""
    if limits is None:
        return table
    inside = table.clip(*limits)
    width = np.nan_to_num((limits[1] - limits[0]) / 30, posinf=1)
    return inside + width * np.arcsinh((table - inside) / width)


def share_a_range(rows: np.ndarray) -> bool:
    """Whether the columns are in one unit, as pixels are.

    Many must span most of the whole range, and any that spans little of it must nearly always
    be blank. Such a pixel must not be scaled by its own, tiny, spread.
    """
    rows = rows.reshape(len(rows), -1)
    spans, whole = np.ptp(rows, axis=0), np.ptp(rows)
    if np.sum(spans >= 0.8 * whole) < max(8, len(spans) / 3):
        return False
    narrow = rows[:, spans < 0.2 * whole]
    at_median = narrow == np.median(narrow, axis=0)
    return bool(np.all(at_median.mean(0) > 0.9))
