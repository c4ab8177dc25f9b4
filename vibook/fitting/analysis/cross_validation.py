"""``Fit.loo`` and ``Fit.kfold``, as ArviZ's own results."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from vibook.core.counts import whole_number
from vibook.core.precision import in_float64
from vibook.diagnostics.importance import bridge_evidence, importance_evidence, most_precise
from vibook.diagnostics.leave_one_out import LeftOut, psis_loo, trusted_k
from vibook.fitting.analysis.dimensions import Dimensions
from vibook.fitting.analysis.folds import Rows, fits_without
from vibook.fitting.analysis.walls import sole_walls, with_wider_draws
from vibook.fitting.outcome import FitRecord
from vibook.fitting.reuse import affordable, generator, spaced
from vibook.fitting.run import frozen_start
from vibook.fitting.verdict import UnreliableFitWarning
from vibook.targets.data.arguments import to_array
from vibook.targets.model.frozen import frozen
from vibook.targets.validation.memory import FEWEST_DRAWS

_FEWEST_EFFECTIVE = 20  # draws behind a row's score, which is then known to about 0.2 nats
_MOST_ERROR = _FEWEST_EFFECTIVE**-0.5


class Notes(NamedTuple):
    doubts: list[str]  # the reasons not to trust a result
    omissions: list[str]  # what it may have been expected to score, and did not


def loo(fit: FitRecord, name: str | None, refit: bool, seed: int) -> tuple[ELPDDataLOO, Notes]:
    seed = whole_number("seed", seed, 0)
    if not isinstance(refit, bool | np.bool_):
        raise TypeError(f"refit must be True or False, not {refit!r}.")
    if fit.count < FEWEST_DRAWS:
        raise ValueError(f"loo needs {FEWEST_DRAWS} draws or more. Use fit.resample first.")
    rows, (elpd, k, lpd) = _by_weights(fit, name)
    doubts, good_k = _doubts_of(rows), trusted_k(fit.count)
    bad = np.flatnonzero(k > good_k)
    if len(bad) and refit:
        elpd[bad], sound = _by_refits(rows, bad, seed)
        k[bad[sound]] = 0  # as ArviZ's reloo marks them
        if not sound.all():
            doubts.append(f"The fits without {rows.listed(bad[~sound])} gave no reliable score.")
    elif len(bad):
        doubts.append(f"The Pareto k of {rows.listed(bad)} is too high. Use refit=True.")
    result = ELPDDataLOO(
        **_totals(rows, elpd, lpd, doubts),
        good_k=good_k,
        pareto_k=_labelled(rows, k),
        p_loo_i=_labelled(rows, lpd - elpd),
    )
    return result, Notes(doubts, rows.likelihood.omissions)


@in_float64
def _by_weights(fit: FitRecord, name: str | None) -> tuple[Rows, LeftOut]:
    """Many rows get a few of the draws, and then all of them wherever those leave doubt."""
    rows = Rows(fit, "loo", name)
    count = affordable(fit, len(rows))
    wider = with_wider_draws(fit, spaced(fit, count), count // 8)
    terms = rows.terms(wider, np.arange(len(rows)), np.arange(wider.count))
    found = psis_loo(terms[:count])
    if count < fit.count and len(doubtful := np.flatnonzero(found.pareto_k > trusted_k(count))):
        closer = psis_loo(rows.terms(fit, doubtful, np.arange(fit.count)))
        for values, better in zip(found, closer, strict=True):
            values[doubtful] = better
    found.pareto_k[sole_walls(terms[count:])] = np.inf
    return rows, found


@in_float64
def _by_refits(rows: Rows, bad: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's score, and whether it can be trusted. Params are held, as the weights do."""
    fit = rows.fit
    start = replace(fit, call=frozen(fit.call, fit.params), warm=frozen_start(fit))
    with_row = rows.terms(fit, bad, np.arange(fit.count)).T
    scores, sound = np.empty(len(bad)), np.empty(len(bad), bool)
    for index, other in fits_without(start, rows, list(bad[:, None]), seed):
        other = replace(other, params=fit.params)
        scores[index], error = _score(fit, other, with_row[index], _of_row(rows, other, bad[index]))
        sound[index] = other.reliable and error < _MOST_ERROR
    return scores, sound


def _of_row(rows: Rows, fit: FitRecord, row: int) -> np.ndarray:
    return rows.terms(fit, np.array([row]), np.arange(fit.count))[:, 0]


def _score(
    fit: FitRecord, other: FitRecord, with_row: np.ndarray, without: np.ndarray
) -> tuple[float, float]:
    """p(row | others) is the ratio of the two fits' evidences. Returns its log, with the error.

    The usual mean over ``other``'s draws is far too low for an outlier, which few of them explain.
    A bridge uses both fits' draws, and where those do not overlap, each fit has its own estimate.
    """
    if not (fit.is_corrected and fit.reliable and other.reliable):
        return importance_evidence(without) if np.isfinite(without.max()) else (-np.inf, np.inf)
    estimates = [bridge_evidence(without.astype(float), with_row.astype(float))]
    if fit.log_evidence is not None and other.log_evidence is not None:
        errors: Any = fit.log_evidence_error, other.log_evidence_error
        estimates.append((fit.log_evidence - other.log_evidence, np.hypot(*errors)))
    return most_precise(*estimates)


@in_float64
def kfold(
    fit: FitRecord, k: int, group_by: Any, name: str | None, seed: int
) -> tuple[ELPDDataLOOKFold, Notes]:
    rows = Rows(fit, "kfold", name)
    folds = _folds(rows, whole_number("k", k, 2), group_by, generator(seed))
    size, doubts = max(map(len, folds)), _doubts_of(rows)
    elpd, lpd, effective = np.empty((3, len(rows)))
    spare = len(folds) if fit.is_corrected and fit.reliable and not fit.params else 0  # fits
    for index, other in fits_without(fit, rows, folds, seed):
        fold = folds[index]
        same_size = np.resize(fold, size)  # so that one program serves every fold
        lpd[fold] = _predicted(rows, fit, same_size)[0][: len(fold)]
        elpd[fold], effective[fold] = (x[: len(fold)] for x in _predicted(rows, other, same_size))
        if not other.reliable and fit.reliable:
            doubts.append(f"A fold's fit is not reliable. {other.verdict.faults[0]}")
            continue
        for row in fold[~(effective[fold] >= _FEWEST_EFFECTIVE)][:spare]:
            score, error = _by_restoring(rows, other, fold, row, seed)
            if error < _MOST_ERROR:
                elpd[row], effective[row] = score, np.inf
            spare -= 1
    if len(rare := np.flatnonzero(~(effective >= _FEWEST_EFFECTIVE))):
        doubts.append(
            f"Too few draws of the folds' fits explain {rows.listed(rare)}. Such scores are noisy, "
            "and most often too low; loo() mends those of outliers."
        )
    result = ELPDDataLOOKFold(
        **_totals(rows, elpd, lpd, doubts),
        good_k=None,  # type: ignore[arg-type]  # as in ArviZ's own
        n_folds=len(folds),
        p_kfold_i=_labelled(rows, lpd - elpd),
    )
    return result, Notes(list(dict.fromkeys(doubts)), rows.likelihood.omissions)


def _by_restoring(
    rows: Rows, other: FitRecord, fold: np.ndarray, row: int, seed: int
) -> tuple[float, float]:
    """A row's score and its error, from its fold's fit and another in which the row is put back."""
    fit = rows.fit
    if len(fold) > 1:
        ((_, fit),) = fits_without(fit, rows, [fold[fold != row]], seed + 1)
    return _score(fit, other, _of_row(rows, fit, row), _of_row(rows, other, row))


@np.errstate(invalid="ignore")
def _predicted(rows: Rows, fit: FitRecord, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These rows' log predictive densities under a fit, and the effective draws behind each.

    Of many rows, a few draws are enough if they all count about equally.
    """
    for count in sorted({affordable(fit, len(rows)), affordable(fit, len(some))}):
        terms = rows.terms(fit, some, spaced(fit, count))
        top = terms.max(0)
        densities = np.exp(terms - top)
        total = densities.sum(0, dtype=float)
        effective = total**2 / np.einsum("sr,sr->r", densities, densities)
        if (effective > count / 2).all():
            break
    return np.where(np.isfinite(top), top + np.log(total / count), top), effective


def _folds(rows: Rows, k: int, group_by: Any, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each. Their numbers of groups differ by one at most."""
    groups = np.arange(len(rows)) if group_by is None else _groups(rows, group_by)
    if k > (count := groups.max() + 1):
        units = "rows" if group_by is None else "groups in group_by"
        raise ValueError(f"k={k} is more than the {count} {units}.")
    fold_of_row = (rng.permutation(count) % k)[groups]
    return [np.flatnonzero(fold_of_row == fold) for fold in range(k)]


def _groups(rows: Rows, group_by: Any) -> np.ndarray:
    """A number for each row's label. Fewer axes than the site's are its first ones."""
    import pandas as pd

    if isinstance(group_by, str):
        raise ValueError(f"group_by takes each row's label, and not a name such as {group_by!r}.")
    _check_order(rows.fit, group_by)
    labels, shape = np.asarray(to_array(group_by)), rows.counted.shape
    if labels.ndim and labels.shape == shape[: labels.ndim]:
        labels = np.broadcast_to(labels.T, shape[::-1]).T.ravel()[rows.places]
    elif labels.shape != (len(rows),):  # one for each row that is not masked
        raise ValueError(
            f"group_by needs a label for each row of site {rows.name!r}, in shape {shape}, but "
            f"has shape {labels.shape}."
        )
    groups = pd.factorize(labels)[0]
    if (groups < 0).any():
        raise ValueError(f"group_by has no label for {rows.listed(np.flatnonzero(groups < 0))}.")
    return groups


def _check_order(fit: FitRecord, group_by: Any) -> None:
    """Labels are read by position, which a pandas user would not expect of a shuffled series."""
    import pandas as pd

    if not isinstance(group_by, pd.Series):
        return
    own = group_by.index
    for table in jax.tree.leaves((fit.call.args, fit.call.kwargs)):
        alike = isinstance(table, pd.Series | pd.DataFrame) and len(table) == len(own)
        if alike and own.isin(table.index).all() and not own.equals(table.index):
            raise ValueError(
                "group_by has the data's index in another order. Put it in theirs, or pass "
                "group_by.to_numpy() to match the rows by position."
            )


def _doubts_of(rows: Rows) -> list[str]:
    return ["The fit is not reliable, and so neither are its scores."] * (not rows.fit.reliable)


def _totals(rows: Rows, elpd: np.ndarray, lpd: np.ndarray, doubts: list[str]) -> dict[str, Any]:
    return {
        "elpd": float(elpd.sum()),
        "se": float(np.sqrt(len(elpd) * elpd.var(ddof=1))),
        "p": float(np.sum(lpd - elpd)),
        "n_samples": rows.fit.count,
        "n_data_points": len(rows),
        "scale": "log",
        "warning": bool(doubts),
        "elpd_i": _labelled(rows, elpd),
    }


def _labelled(rows: Rows, values: np.ndarray) -> xr.DataArray:
    """With the dimensions that the site has in ``to_arviz``."""
    fit, whole = rows.fit, np.zeros(rows.counted.shape)
    whole.flat[rows.places] = values
    shapes = {name: x.shape[1:] for name, x in fit.draws.items()} | fit.outline.observed
    return Dimensions(shapes, fit.plates, {}, {}).array(rows.name, whole, {}, rows.counted)


def announce(notes: Notes) -> None:
    """Warn at the line that called this function's caller."""
    for omission in notes.omissions:
        warnings.warn(omission, stacklevel=3)
    if notes.doubts:
        warnings.warn("\n".join(notes.doubts), UnreliableFitWarning, stacklevel=3)
