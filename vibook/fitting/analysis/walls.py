"""Rows that alone hold up a wall of the posterior, as the largest of a uniform sample does.

Without such a row the posterior has mass where the fit has no draws, so no weights can reveal it.
"""

from dataclasses import replace

import numpy as np

from vibook.fitting.outcome import FitRecord


def with_wider_draws(fit: FitRecord, chosen: np.ndarray, extra: int) -> FitRecord:
    """The ``chosen`` draws, and then ``extra`` points that reach beyond them."""
    rng = np.random.default_rng(0)
    one, other = rng.integers(fit.count, size=(2, extra))
    reach = rng.uniform(0, 2, extra)
    draws = {
        name: np.concatenate([x[chosen], _beyond(x[one], x[other], reach).astype(x.dtype)])
        for name, x in fit.draws.items()
        if name in fit.outline.latents
    }
    return replace(fit, draws=draws)


def sole_walls(terms: np.ndarray) -> np.ndarray:
    """For each row, whether some point is impossible for it and for no other row."""
    impossible = ~np.isfinite(terms)
    return impossible[impossible.sum(1) == 1].any(0)


@np.errstate(all="ignore")
def _beyond(one: np.ndarray, other: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Further along the line between them. A scale stays positive, and a probability below 1."""
    if one.dtype.kind != "f" or not one.size:
        return one
    reach = reach.reshape(-1, *[1] * (one.ndim - 1))
    if min(one.min(), other.min()) <= 0:
        return one + reach * (one - other)
    scaled = one * (one / other) ** reach
    return np.where(scaled < 1, scaled, one) if one.max() < 1 else scaled
