"""Run a method on a model, from its first trace to the finished record."""

import inspect
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vibook.core.control import stopping
from vibook.core.precision import in_float64
from vibook.core.process import single_threaded_blas
from vibook.core.progress import progress
from vibook.core.protocols import Method
from vibook.core.thresholds import CHEAP_CHECK
from vibook.fitting.auto.pipeline import checked_posterior
from vibook.fitting.direct import direct_draws
from vibook.fitting.fallbacks import with_sound_density
from vibook.fitting.nuts import ground_truth
from vibook.fitting.outcome import CORRECTED, FitRecord, Outcome
from vibook.fitting.pure.audit import audited
from vibook.fitting.pure.natural import Natural
from vibook.fitting.verdict import UnreliableFitWarning
from vibook.fitting.warm_start import Warm
from vibook.targets.data.arguments import Call
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.density.reference import Reference
from vibook.targets.model.frozen import frozen
from vibook.targets.model.outline import Outline
from vibook.targets.model.structure import ModelStructure, read_structure
from vibook.targets.validation.memory import DRAWS, check_draws

_UNTHREADED = 16  # dimensions up to which BLAS uses one thread anyway


class _Omitted:
    def __repr__(self) -> str:
        return "None"


OMITTED: Any = _Omitted()
"""The default ``time_limit``. A model that has one of its own can so be given None."""


def announced[F: FitRecord](result: F) -> F:
    """Warn of an unreliable fit, at the line that called this function's caller."""
    if not result.reliable:
        faults = "\n".join(map(str, result.verdict.faults))
        warnings.warn(f"This fit is not reliable.\n{faults}", UnreliableFitWarning, stacklevel=3)
    return result


def refuse_shadowed(
    model: Callable[..., Any], args: tuple[Any, ...], options: tuple[str, ...]
) -> None:
    """Refuse a model that expects by name something that vibook would keep for itself."""
    if not callable(model):
        raise TypeError(f"model must be a NumPyro model function, not {type(model).__name__}.")
    unbound = [*inspect.signature(model).parameters][len(args) :]
    for name in options:
        if name in unbound and name not in getattr(model, "keywords", ()):
            raise TypeError(
                f"The model has a parameter {name!r}, which is also an option of vibook. Rename "
                f"it, or bind it first: functools.partial(model, {name}=...)."
            )


def own_limit(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], time_limit: Any
) -> Any:
    """The fit's time limit; or None, if the model names one, which is then put in ``kwargs``."""
    if time_limit is OMITTED:
        return None
    unbound = [*inspect.signature(model).parameters][len(args) :]
    if "time_limit" not in unbound:
        return time_limit
    kwargs["time_limit"] = time_limit
    return None


def resolve_method(method: str | Method) -> Method | None:
    """The method of pure VI that is meant; None for those that correct their guide."""
    if method in CORRECTED:
        return None
    if method == "natural":
        return Natural()
    if isinstance(method, type):
        raise TypeError(f"method must be a name or an instance, not the class {method.__name__}.")
    if isinstance(method, Method):
        return method
    from vibook.methods import NAMED  # only now: the default fit needs none of it

    if not isinstance(method, str) or method not in NAMED:
        known = ", ".join(map(repr, [*CORRECTED, "natural", *NAMED]))
        raise ValueError(f"Unknown method {method!r}. Use {known}, or a composed Method.")
    return NAMED[method]


class _TooDear(Exception):
    """A check that nobody asked for has spent what it may."""


@in_float64
def fit_call(
    call: Call,
    method: str | Method,
    seed: int,
    on_trace: Callable[[Reference], Any] = lambda _: None,
    **options: Any,
) -> FitRecord:
    """``fit``, with no warning. The ``options`` are ``checked_posterior``'s or ``pure_vi``'s."""
    with progress("Fitting", unit=" gradients") as bar:
        fit, cost = _run(call, method, seed, bar.update, on_trace, **options)
        work, most = CHEAP_CHECK
        allowed = bar.n + min(work / max(cost, 1), most)
        if not fit.verdict.unchecked or allowed < bar.n + 4 * DRAWS or stopping():
            return fit

        def spend(gradients: int) -> None:
            if bar.n + gradients > allowed:
                raise _TooDear
            bar.update(gradients)

        before = bar.n
        with suppress(_TooDear):
            checked, _ = _run(
                frozen(fit.call, fit.params), "auto", seed, spend, start=frozen_start(fit)
            )
            if not stopping():
                return audited(fit, checked)
        return replace(fit, gradients=fit.gradients + bar.n - before)


def frozen_start(fit: FitRecord) -> Warm | None:
    """A start for the same model with its params frozen."""
    return fit.warm and fit.warm | {"params": np.zeros(0)}


def _run(
    call: Call,
    method: str | Method,
    seed: int,
    report: Callable[[int], Any],
    on_trace: Callable[[Reference], Any] = lambda _: None,
    sizes: Sequence[int] = (),
    **options: Any,
) -> tuple[FitRecord, int]:
    """The record, and the cost of one gradient."""
    started, rng = time.perf_counter(), np.random.default_rng(seed)
    pure = resolve_method(method)

    def infer(reference: Reference, density: Evaluator) -> Outcome:
        on_trace(reference)
        if pure is not None and density.dim:
            from vibook.fitting.pure.run import pure_vi  # the default fit needs none of it

            return pure_vi(pure, reference, density, rng, **options)
        nuts: dict[str, Any]
        nuts = {"sampler": partial(ground_truth, reference.structure)} if method == "nuts" else {}
        return checked_posterior(reference, density, rng, **options, **nuts)

    structure = read_structure(call)
    if pure is None:
        check_draws({name: structure.sites[name]["value"] for name in structure.returned}, DRAWS)
    density = None
    if method == "auto" and (outcome := direct_draws(structure, rng, options.get("draws", DRAWS))):
        on_trace(Reference(structure, compiles=False))
    else:
        with single_threaded_blas() if structure.layout.dim > _UNTHREADED else nullcontext():
            structure, density, outcome = with_sound_density(
                structure, report, infer, pure is None, sizes
            )
    record = recorded(outcome, structure, density, call, method, seed)
    return replace(record, seconds=time.perf_counter() - started), density.cost if density else 0


def recorded(
    outcome: Outcome,
    structure: ModelStructure,
    density: Evaluator | None,
    given: Call,
    method: str | Method,
    seed: int,
) -> FitRecord:
    """The outcome with all that gave it, but for the seconds."""
    outline = Outline.of(structure, given)
    return FitRecord(
        **vars(outcome),
        method=method if isinstance(method, str) else type(method).__name__,
        seed=seed,
        latent_sites=tuple(structure.latents),
        plates={name: structure.plates(name) for name in (*outcome.draws, *outline.observed)},
        params=density.params() if density and structure.params.free else {},
        seconds=0.0,
        gradients=density.gradients - density.skipped if density else 0,
        call=structure.call,
        recipe=method,
        outline=outline,
    )
