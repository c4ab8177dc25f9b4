"""Check that the model given to ``load`` has the density that was fitted."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from vibook import storage
from vibook.core.group_testing import accepted
from vibook.fitting.outcome import FitRecord
from vibook.fitting.ownership import checksum, fingerprint
from vibook.fitting.saving.arguments import pack, unpack
from vibook.fitting.saving.blanks import FEW_ROWS, has_range, invented, spread
from vibook.fitting.saving.migration import with_noncentred_sites
from vibook.fitting.saving.parts import Parts
from vibook.targets.data.arguments import Call
from vibook.targets.density.fingerprint import Fingerprint, witnessed_changes
from vibook.targets.model.frozen import rebuilt
from vibook.targets.model.numpyro_internals import in_control_flow
from vibook.targets.model.outline import Outline, Shape
from vibook.targets.model.plain_density import FACTOR
from vibook.targets.model.structure import read_structure

_WEIGHTS = 512
_SLACK = 0.02  # nats


class Mismatch(Exception):
    """The model is not the fitted one, in the way that the message says."""


def recognised(fit: FitRecord) -> FitRecord:
    """A loaded fit that has its data, made ready for use with its model."""
    try:
        found = read_structure(fit.call)
        outline = Outline.of(found, fit.call)
        if fit.witness is None:  # version 1 held a param within a scan at its initial value
            fitted = (
                n for n in outline.params if n in fit.params or not in_control_flow(found.sites[n])
            )
            outline = replace(outline, params=tuple(fitted))
        problems = fit.outline.differences(outline)
        if not problems:
            params, warm = rebuilt(fit.params, found.sites), with_noncentred_sites(fit.warm, found)
            fit = replace(fit, call=found.call, params=params, warm=warm)
            fit = replace(fit, checksum=checksum(fit, found))
            if fit.witness is not None:
                problems = witnessed_changes(fit.witness, fingerprint(fit, fit.call).witness())
    except storage.LoadError:
        raise
    except Exception as error:
        plain = " For a fit of fit_density, pass vibook.targets.density_model(log_density, init)."
        hint = plain if [*fit.outline.observed] == [FACTOR] else ""
        raise Mismatch(f"it fails on the saved arguments. {error}{hint}") from error
    _refuse(problems or (_bound_changes(fit) if fit.witness is None else []))
    return fit


def invented_witness(fit: FitRecord, parts: Parts) -> dict[str, Any] | None:
    """For a file with no data: a few random rows, and the log densities on them.

    The rows are of unit scale; under "wide" are others that span each column's range.
    None if the model cannot run on such rows, as when it has their number written into it.
    """
    rows = {shape[0] for shape in fit.outline.observed.values() if shape and shape[0] > FEW_ROWS}
    sizes = {size for part in parts.values.values() for size in getattr(part, "shape", ())}
    sizes |= {size for shape in fit.outline.latents.values() for size in shape}

    def witness(states: int, wide: Collection[str] = ()) -> dict[str, Any] | None:
        rng = np.random.default_rng(0)

        def edit(name: str, part: Any) -> Any:
            new = invented(part, rows, sizes, rng, states)
            return spread(part, new, rng) if name in wide else new

        with suppress(Exception):
            call = parts.edited(edit).converted(pack)
            return {"arguments": (call.args, call.kwargs)} | _on_invented(fit, call)
        return None

    states = 2
    if (first := witness(states) or witness(states := 1)) is None:  # a count may exceed its total
        return None

    def can_spread(names: list[str]) -> bool:
        """Not if a value leaves a support or an index its bounds, or a density is lost."""
        found = witness(states, names)
        if valid := found is not None and _finite(found) >= _finite(first):
            first["wide"] = found
        return valid

    accepted([name for name, part in parts.values.items() if has_range(part)], can_spread)
    return first


def _finite(witness: Mapping[str, Any]) -> set[str]:
    return {name for name, sums in witness["densities"].items() if np.isfinite(sums).all()}


def check_on_invented(fit: FitRecord, witness: Mapping[str, Any]) -> None:
    """The fitted model ran on the invented rows, so one that fails on them is another."""
    args, kwargs = witness["arguments"]
    try:
        found = _on_invented(fit, Call(fit.call.model, args, kwargs, fit.call.single))
    except (storage.LoadError, Mismatch):
        raise
    except Exception as error:
        raise Mismatch(
            "it fails on the rows that the file holds in place of the data, which have only the "
            f"columns and arguments that the fitted model read. {error}"
        ) from error
    old, new = witness["shapes"], found["shapes"]
    _refuse(
        [
            f"{name!r} was {old.get(name, 'absent')}, and is now {new.get(name, 'absent')}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        or witnessed_changes(witness, found)
    )
    if "wide" in witness:
        check_on_invented(fit, witness["wide"])


def _on_invented(fit: FitRecord, packed: Call) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        found = read_structure(call := packed.converted(unpack))
        outline = Outline.of(found, call)
        if any(_exceeds(x, fit.outline.latents.get(n)) for n, x in outline.latents.items()):
            _refuse(fit.outline.differences(replace(outline, observed=fit.outline.observed)))
        draws = {
            name: fit.draws[name][(slice(None), *map(slice, shape))]
            for name, shape in outline.latents.items()
        }
        traced = Fingerprint(found.call, draws, rebuilt(fit.params, found.sites))
        return {"shapes": outline.latents | outline.observed} | traced.witness()


def _exceeds(shape: Shape, fitted: Shape | None) -> bool:
    """Whether the fit's draws are too few for a latent. On few rows it may well be smaller."""
    return fitted is None or len(shape) != len(fitted) or bool(np.greater(shape, fitted).any())


def _bound_changes(fit: FitRecord) -> list[str]:
    """A file of version 1 has no log densities, but its ELBO is a mean of its guide's weights.

    Whatever their tails, that mean lies above the least of a new sample, and below most of it.
    """
    if fit.elbo is None or not np.isfinite(fit.elbo):
        return []
    from vibook.fitting.analysis.guide import (
        guide_log_weights,  # only now: the methods are slow to import
    )

    try:
        weights = guide_log_weights(fit, count=_WEIGHTS)
    except ValueError:  # there is no guide, or its coordinates are no longer known
        return []
    if weights is None or not np.isfinite(weights).all():
        return []
    slack = _SLACK + 1e-6 * abs(fit.elbo)
    if weights.min() - slack <= fit.elbo <= np.quantile(weights, 0.9) + slack:
        return []
    return [f"its guide's ELBO was {fit.elbo:.6g}, and is now {weights.mean():.6g}"]


def _refuse(problems: list[str]) -> None:
    if problems:
        raise Mismatch("; ".join(problems[:6]) + ".")
