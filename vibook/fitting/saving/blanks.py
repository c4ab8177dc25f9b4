"""Values to put in the place of a part of the data: of its kind and shape, but not its own."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from vibook.fitting.saving.parts import GONE
from vibook.targets.data.categories import library

FEW_ROWS = 8


def blank(part: Any, gaps: bool = False) -> Any:
    """One value throughout. With ``gaps`` what is missing stays so, as ``dropna`` would see it."""
    if (values := _as_array(part)) is None:
        return GONE
    if values.dtype.kind in "OUS":
        new = np.full(values.shape, "", values.dtype if isinstance(part, np.ndarray) else object)
    else:  # the blank must differ from the part, or reading it would go unnoticed
        new = np.zeros(values.shape, values.dtype)
        new = new if (values != new).any() else np.ones_like(new)
    if gaps and values.dtype.kind in "fOMm":
        missing = np.equal(values, None) if values.dtype == object else False  # type: ignore
        missing = np.asarray(part.isna()) if hasattr(part, "isna") else missing | (values != values)
        new[missing] = None
    return like(part, new)


def is_numeric_column(part: Any) -> bool:
    values = None if _is_coded(part) else _as_array(part)
    return values is not None and values.ndim == 1 and values.dtype.kind in "biuf"


def marked(part: Any, pattern: np.ndarray, share: float) -> Any:
    """A column that begins with its least and greatest values in this pattern; else None.

    Unless they are whole numbers, the least is moved by this ``share`` towards the greatest.
    """
    if not is_numeric_column(part):
        return None
    values = np.asarray(part)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not low < high:
        return None
    if values.dtype.kind == "f" and (low % 1 or high % 1):
        low += share * (high - low)
    return like(part, np.concatenate([np.where(pattern, low, high), values[len(pattern) :]]))


def invented(
    part: Any, rows: Collection[int], sizes: Collection[int], rng: Any, states: int
) -> Any:
    """Random values, in few rows where the part has the data's ``rows``.

    Whole numbers take so many ``states``, from 0, or from 1 if the part is positive.
    A switch is kept, and so is an integer that is among the arrays' ``sizes``.
    """
    if isinstance(part, bool | np.bool_) or (values := _as_array(part)) is None:
        return part
    if isinstance(part, int | np.integer):
        return FEW_ROWS if part in rows else part if part in sizes else 3
    shape = tuple(FEW_ROWS if size in rows else size for size in values.shape)
    bits = np.asarray(rng.integers(states, size=shape))
    if values.dtype.kind in "OUS" or _is_coded(part):
        new = np.asarray(np.array(["a", "b"], object)[bits], object)
        return _coded(part, new) if _is_coded(part) else like(part, new)
    bits += values.dtype.kind in "iuf" and not (values <= 0).any()
    if values.dtype.kind != "f":
        return like(part, bits.astype(values.dtype))
    whole = values.ndim and np.array_equal(values, values.round(), equal_nan=True)
    return like(part, bits.astype(float) if whole else rng.uniform(0.2, 0.8, shape))


def has_range(part: Any) -> bool:
    """Whether this is an array of numbers other than 0 and 1, which ``invented`` rows miss."""
    values = None if _is_coded(part) else _as_array(part)
    if values is None or not values.ndim or values.dtype.kind not in "iuf":
        return False
    return bool(np.any(np.isfinite(values) & (values != 0) & (values != 1)))


def spread(part: Any, new: Any, rng: np.random.Generator) -> Any:
    """Like ``new``, at and between the ends of the part's range, as ``_rounded`` outwards."""
    values, new = np.asarray(part), np.asarray(new)
    finite = np.where(np.isfinite(values), values, np.nan)
    by_column = values.shape[1:] == new.shape[1:] and len(values) != len(new)
    axis = 0 if by_column else None
    low = -_rounded(-np.nan_to_num(np.fmin.reduce(finite, axis)))
    high = _rounded(np.nan_to_num(np.fmax.reduce(finite, axis)))
    shares = rng.uniform(size=new.shape)
    shares[0], shares[-1] = 1e-7, 1 - 1e-7  # just inside the ends, since a support may be open
    drawn = low + (high - low) * rng.permuted(shares, axis=0)
    whole = np.all(np.isnan(finite) | (finite == finite.round()), axis)
    return like(part, np.where(whole, drawn.round(), drawn).astype(values.dtype))


def _rounded(values: Any) -> Any:
    """Upwards to one significant figure, which is all that a file tells of a range."""
    sizes = np.where(values == 0, 1, np.abs(values))
    unit = 10 ** np.floor(np.log10(sizes))
    return np.ceil(values / unit) * unit


def like(part: Any, values: np.ndarray) -> Any:
    """An array in the container that ``part`` has. A pandas table wraps its own columns."""
    if library(part) == "polars":
        return type(part)(part.name, values.tolist() if values.dtype == object else values)
    if isinstance(part, jax.Array):
        return jax.device_put(values)
    if library(part) == "builtins":
        return tuple(values.tolist()) if type(part) is tuple else values.tolist()
    return values


def _as_array(part: Any) -> np.ndarray | None:
    """None for what is not data, such as a function or a random key."""
    if not (
        hasattr(part, "__array__") or isinstance(part, list | tuple | range | int | float | str)
    ):
        return None
    try:
        return np.asarray(part)
    except (TypeError, ValueError):
        return None


def _is_coded(part: Any) -> bool:
    return str(getattr(part, "dtype", "")).lower().startswith(("categor", "enum"))


def _coded(part: Any, labels: np.ndarray) -> Any:
    if library(part) == "polars":
        import polars as pl

        return pl.Series(part.name, labels.tolist(), pl.Enum(["a", "b"]))
    import pandas as pd

    return pd.Categorical(labels, ["a", "b"])
