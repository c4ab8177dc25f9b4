"""``Fit.to_arviz``. It builds the tree with xarray, as importing ArviZ outlasts a small fit."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xarray as xr

from vibook.core.precision import in_float64
from vibook.fitting.analysis.dimensions import SAMPLE_DIMS, Dimensions
from vibook.fitting.outcome import FitRecord
from vibook.fitting.reuse import affordable, fitted, generator, model_call, spaced
from vibook.targets.predictive.log_likelihood import Joint, Likelihood
from vibook.targets.predictive.predict import Predictive
from vibook.targets.predictive.replay import NoSampler
from vibook.targets.validation.memory import SINGLE_PRECISION_ABOVE

SHORTEST_CHAIN = 64  # draws; ArviZ misjudges the effective size of shorter ones, so they are pooled

type Group = list[xr.DataArray]


@in_float64
def to_tree(
    fit: FitRecord, coords: dict[str, Any], dims: dict[str, Any], draws: int | None, seed: int
) -> tuple[xr.DataTree, list[str]]:
    """The tree, and notes on whatever it leaves out."""
    rng = generator(seed)
    shapes = {name: values.shape[1:] for name, values in fit.draws.items()} | fit.outline.observed
    axes, notes = Dimensions(shapes, fit.plates, coords, dims), []
    if axes.unused:
        notes.append(
            f"coords or dims name {axes.unused}, which the fit does not have. Its sites are "
            f"{list(shapes)}, and its dimensions {list(axes.sizes)}."
        )
    if fit.has_model and fit.has_data:
        likelihood = Joint(model_call(fit, "to_arviz"), fitted(fit))
        count = _affordable(fit, likelihood, notes) if draws is None else draws
    else:
        likelihood, count = None, fit.count if draws is None else draws
        remedy = "it was saved without its data" if fit.has_model else "load it with model="
        notes.append(f"The tree has the posterior alone, and no log likelihood: {remedy}.")
    # ArviZ pairs the groups by position, and divides one's effective size by another's size.
    chosen = spaced(fit, count)
    apart = draws is None and (count == fit.count or count >= SHORTEST_CHAIN * fit.chains)
    samples = _samples(chosen, fit.chains if apart else 1, renumbered=draws is not None)
    groups = {"posterior": _posterior(fit, axes, samples, chosen)}
    if draws is None and count < fit.count:
        every = np.arange(fit.count)
        groups["full_posterior"] = _posterior(fit, axes, _samples(every, fit.chains), every)
    if likelihood is not None:
        groups |= _data_groups(fit, likelihood, axes, samples, chosen, rng, notes)
    attrs = {
        "inference_library": "vibook",
        "sample_dims": list(SAMPLE_DIMS),
        "method": fit.method,
        "source": fit.source,
        "reliable": int(fit.reliable),
        "verdict": str(fit),
        "notes": " ".join(notes),
    }
    datasets = {
        name: xr.Dataset({array.name: array for array in group}, attrs=attrs)
        for name, group in groups.items()
        if group
    }
    if "observed_data" in datasets:
        datasets["observed_data"].attrs["sample_dims"] = []
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **datasets}), notes


def _affordable(fit: FitRecord, likelihood: Likelihood, notes: list[str]) -> int:
    shapes, counted = fit.outline.observed, likelihood.counted
    numbers = max((math.prod(shapes[name]) or counted[name].size for name in counted), default=0)
    if (count := affordable(fit, numbers)) < fit.count:
        notes.append(
            f"To save memory, the tree has {count:,} evenly spaced draws of the {fit.count:,}: a "
            f"site has {numbers:,} values. Pass draws= to choose their number. The group "
            '"full_posterior" has them all.'
        )
    return count


def _samples(chosen: np.ndarray, chains: int, renumbered: bool = False) -> dict[str, np.ndarray]:
    draws = np.arange(len(chosen)) if renumbered else chosen[: len(chosen) // chains]
    return dict(zip(SAMPLE_DIMS, (np.arange(chains), draws), strict=True))


def _posterior(
    fit: FitRecord, axes: Dimensions, samples: dict[str, np.ndarray], chosen: np.ndarray
) -> Group:
    """Copies, so that changing the tree leaves the fit alone; of a vast site, a read-only view."""

    def rows(values: np.ndarray) -> np.ndarray:
        shared = len(chosen) == len(values) and values.size > SINGLE_PRECISION_ABOVE
        return np.broadcast_to(values, values.shape) if shared else values[chosen]

    return [axes.array(name, rows(values), samples) for name, values in fit.draws.items()]


def _sample_stats(terms: dict[str, np.ndarray], samples: dict[str, np.ndarray]) -> Group:
    """The log joint density, whose trace shows how the chains mix as a whole."""
    total = sum(x.reshape(len(x), -1).sum(1, dtype=float) for x in terms.values())
    shape = [len(labels) for labels in samples.values()]
    return [xr.DataArray(np.reshape(total, shape), samples, list(samples), "lp")]


def _data_groups(
    fit: FitRecord,
    likelihood: Likelihood,
    axes: Dimensions,
    samples: dict[str, np.ndarray],
    chosen: np.ndarray,
    rng: np.random.Generator,
    notes: list[str],
) -> dict[str, Group]:
    counted = likelihood.counted
    notes += likelihood.omissions
    with ThreadPoolExecutor(1) as beside:  # the replicas' noise keeps only one core busy
        terms = beside.submit(in_float64(likelihood), chosen)
        try:
            replicas = Predictive(fit.call, fitted(fit), False, likelihood.observed)(chosen, rng)
        except NoSampler as error:
            replicas = {}
            notes.append(f"The tree has no posterior predictive. {error}")

    def group(arrays: dict[str, np.ndarray], samples: dict[str, np.ndarray]) -> Group:
        return [axes.array(name, x, samples, counted[name]) for name, x in arrays.items()]

    found = terms.result()
    priors = [axes.array(name, x, samples) for name, x in found.items() if name not in counted]
    return {
        "log_likelihood": group({name: found[name] for name in counted}, samples),
        "log_prior": priors,
        "sample_stats": _sample_stats(found, samples) if fit.chains > 1 else [],
        "posterior_predictive": group(replicas, samples),
        "observed_data": group(likelihood.observed, {}),
    }
