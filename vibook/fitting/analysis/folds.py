"""Fits of a model without some of its rows, from which cross-validation is made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vibook.core.progress import progress
from vibook.fitting.analysis.carrying import Carrier, can_carry
from vibook.fitting.many.run import fit_calls
from vibook.fitting.outcome import FitRecord
from vibook.fitting.refit import recipe_of
from vibook.fitting.reuse import fitted, model_call
from vibook.targets.data.arguments import Call
from vibook.targets.errors import ModelError
from vibook.targets.model.held_out import holding_out
from vibook.targets.model.plain_density import FACTOR
from vibook.targets.predictive.log_likelihood import Likelihood, terms_of_rows


class Rows:
    """The observations of one site that no mask hides, numbered as ArviZ flattens them."""

    def __init__(self, fit: FitRecord, purpose: str, name: str | None) -> None:
        self.fit = fit
        self.likelihood = Likelihood(model_call(fit, purpose), fitted(fit))
        if not (sites := list(self.likelihood.counted)):
            raise ValueError(f"{purpose} needs observations, and the model has none.")
        if name not in sites and (name is not None or len(sites) > 1):
            raise ValueError(f"var_name must be one of the observed sites {sites}, not {name!r}.")
        self.name = name or sites[0]
        if self.name == FACTOR and not fit.outline.observed[FACTOR][:-1]:
            raise ModelError(
                f"A plain density does not show its rows, so {purpose} has none to leave out. "
                "Write it as a NumPyro model, and use vibook.fit."
            )
        self.counted = self.likelihood.counted[self.name]
        self.places = np.flatnonzero(self.counted)
        if len(self) < 2:
            raise ModelError(
                f"Site {self.name!r} is a single observation, so {purpose} has no rows to leave "
                "out. Give it a term for each row, as a plate does."
            )

    def __len__(self) -> int:
        return len(self.places)

    def terms(self, fit: FitRecord, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Draws by rows: their log likelihood under this fit, or under one that lacked them."""
        under = replace(fitted(fit), outline=self.fit.outline)
        return terms_of_rows(self.fit.call, under, self.name, self.places[rows], chosen)

    def listed(self, rows: np.ndarray) -> str:
        """Such as "rows 3, 17 of 'y'"."""
        first = ", ".join(map(str, self.places[rows[:5]]))
        more = f" and {len(rows) - 5:,} more" * (len(rows) > 5)
        return f"row{'s' * (len(rows) > 1)} {first}{more} of {self.name!r}"

    def mask(self, rows: np.ndarray) -> np.ndarray:
        held = np.zeros(self.counted.shape, bool)
        held.flat[self.places[rows]] = True
        return held


def fits_without(
    fit: FitRecord, rows: Rows, folds: Sequence[np.ndarray], seed: int
) -> Iterator[tuple[int, FitRecord]]:
    """Each fold's number and checked fit, in any order. They share one compilation."""
    calls = [holding_out(fit.call, rows.name, rows.mask(fold)) for fold in folds]
    seeds = np.random.SeedSequence([seed, fit.seed]).generate_state(len(folds)).tolist()
    with progress("Refitting", len(folds), "fit") as bar:
        left = dict(enumerate(calls))
        for index, carried in _carried(fit, rows, calls, seeds):
            del left[index]
            yield index, carried
            bar.update()
        own_seeds, indices = [seeds[index] for index in left], [*left]
        for place, other in fit_calls([*left.values()], recipe_of(fit), own_seeds, start=fit.warm):
            if isinstance(other, Exception):
                raise ModelError(
                    f"The model cannot be fitted without {rows.listed(folds[indices[place]])}. "
                    f"{other}"
                ) from other
            yield indices[place], other
            bar.update()


def _carried(
    fit: FitRecord, rows: Rows, calls: Sequence[Call], seeds: Sequence[int]
) -> Iterator[tuple[int, FitRecord]]:
    """The fits that need no chains of their own. A failure wastes a third of a fit."""
    if len(calls) < 2 or not can_carry(fit):
        return
    carrier = Carrier.of(fit, holding_out(fit.call, rows.name, rows.mask(np.arange(0))))
    credit = 2
    for index, (call, seed) in enumerate(zip(calls, seeds, strict=True)):
        if carrier is None or not credit:
            return
        if other := carrier.fitted(call, seed):
            yield index, other
        credit += 2 if other else -1
