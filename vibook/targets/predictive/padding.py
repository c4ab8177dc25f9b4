"""Overwrite an array's last rows with values at one end of its range, or beyond that end."""

from collections.abc import Collection

import numpy as np

_MOST_COLUMNS = 32  # that are numbered apart in one array; a wider one's share their numbers
_WITHIN = 8  # one in so many padded whole numbers stays in range, since it may select rows


class Padding:
    """Pads with each column's largest value, or for a negative ``sign`` with its smallest.

    Columns are numbered as they are met, and those in ``beyond`` are taken past that end. Only the
    ``open_columns`` can be, whose end no fitted row reaches: a model may use a fitted end freely.
    """

    def __init__(self, sign: int, beyond: Collection[int]) -> None:
        self.sign, self.beyond = sign, list(beyond)
        self.open_columns: list[int] = []
        self._count = 0

    def apply(self, fitted: int, kept: int, rows: int, array: np.ndarray) -> np.ndarray:
        """Of its ``rows``, the first are ``fitted`` ones, and those after the ``kept`` padding."""
        if (kind := array.dtype.kind) not in "bfiuMm" or rows not in array.shape:
            return array
        array = array.copy()
        columns = np.moveaxis(array, array.shape.index(rows), 0)
        outermost = np.fmax.reduce if self.sign > 0 else np.fmin.reduce
        end = outermost(columns)
        if kind == "f":  # a column may be all gaps
            end = np.where(np.isnan(end), 1, end)
        if kind == "b":  # a flag may select rows, so it is changed only if it never varies
            is_open = end != (self.sign > 0)
        else:
            is_open = end != outermost(columns[:fitted]) if fitted else np.ones(np.shape(end), bool)
            columns[kept:] = end
        numbers = self._count + np.arange(np.size(end)).reshape(np.shape(end)) % _MOST_COLUMNS
        self._count += _MOST_COLUMNS
        self.open_columns += np.unique(np.extract(is_open, numbers)).tolist()
        if (chosen := is_open & np.isin(numbers, self.beyond)).any():
            moved = np.where(chosen, self._past(columns, end), columns[kept:])
            columns[kept:] = moved
            if kind in "iu":
                columns[kept::_WITHIN] = end
        return array

    def _past(self, columns: np.ndarray, end: np.ndarray) -> np.ndarray:
        """A positive float stays positive, and a positive or unsigned integer is not negative."""
        if (kind := columns.dtype.kind) == "b":
            return ~end
        span = np.fmax.reduce(columns) - np.fmin.reduce(columns)
        if kind in "Mm":
            return end + self.sign * (span + np.timedelta64(400, "D"))
        step = span + np.abs(end) + 1.0
        past = end + step if self.sign > 0 else np.where(end > 0, end / 8, end - step)
        if kind == "f":
            return past
        return np.clip(past, np.iinfo(columns.dtype).min, min(np.iinfo(columns.dtype).max, 2**62))
