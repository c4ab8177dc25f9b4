"""Write a model as pure functions of one flat vector."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from vibook.core.thresholds import NEAR_INIT
from vibook.targets.density.target import ModelTarget, Placed, Readout, Staged
from vibook.targets.discrete.enumeration import enumerator
from vibook.targets.errors import ModelError
from vibook.targets.jaxpr.derivatives import in_float32, with_gradients, with_strong_zeros
from vibook.targets.jaxpr.jax_internals import reads_input
from vibook.targets.jaxpr.overrides import exact_negative_binomials
from vibook.targets.jaxpr.partial_eval import Graph
from vibook.targets.jaxpr.program import hides_derivative
from vibook.targets.model.layout import Layout, Slot
from vibook.targets.model.noncentring import Centred, Factor, Flat
from vibook.targets.model.numpyro_internals import attached, running_model
from vibook.targets.model.structure import ModelStructure
from vibook.targets.model.unconstrain import Unconstrain, total_change, whole_model
from vibook.targets.validation.indices import check_indices
from vibook.targets.validation.memory import FEWEST_DRAWS, check_draws, check_memory
from vibook.targets.validation.missing_codes import check_missing_codes
from vibook.targets.validation.nonfinite import site_terms


class Traced(NamedTuple):
    graph: Graph  # of the log density and the readout
    differentiated: Graph | None  # the density with its gradients, if those need their own trace
    noncentred_slots: tuple[Slot, ...]


def build_target(structure: ModelStructure, noncentred: Sequence[str] = ()) -> ModelTarget:
    """The model's target, in which the sites named in ``noncentred`` are standard scores."""
    return target_of(structure, trace_target(structure, noncentred))


def trace_target(structure: ModelStructure, noncentred: Sequence[str]) -> Traced:
    if structure.unsummable:
        raise structure.unsummable
    slots = [slot for slot in structure.layout.slots if slot.name in noncentred]
    discrete, padded, plain = enumerator(structure), _padded(structure), structure.call.plain
    names = structure.returned

    def model(z: Array, seed: Array, params: Array, factor: Array) -> Callable[[], Any]:
        whole = structure.params.substituted(whole_model(structure.call, seed), params)
        return Unconstrain(whole, structure.layout.unpack(z), site_factors(slots, factor), padded)

    def log_prob(*inputs: Array) -> Array:
        with running_model(), exact_negative_binomials(plain):
            return jnp.asarray(discrete.marginal(model(*inputs)), float)

    def run(z: Array, seed: Array, params: Array, factor: Array) -> tuple[Array, Readout]:
        with running_model(), exact_negative_binomials(plain):
            marginal, trace, log_chance = discrete.draw(model(z, seed, params, factor), seed)
        change = total_change(trace)
        return jnp.asarray(marginal, float), Readout(
            {name: _value(structure, name, trace) for name in names},
            centred_parts(structure, slots, trace) if slots else (),
            structure.params.values(trace),
            jnp.asarray(change.log_det - log_chance, float),
            change.log_sd if slots else (),
        )

    point = jax.ShapeDtypeStruct((structure.layout.dim,), float)
    examples = point, np.uint32(0), *_settings(structure, slots)
    inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in examples]
    graph, differentiated = Graph(run, *inputs, plain=plain), None
    value = graph.outputs[0]
    _check_room(graph)
    if structure.call.strong_zeros:
        program, data = graph.program([value])
        gradients = with_gradients(lambda *at: with_strong_zeros(program, *at, *data)[0])
        differentiated = Graph(gradients, *inputs, plain=plain)
    elif graph.had_effects or hides_derivative(graph.live([value])):
        # A custom derivative rule may close over data. Differentiating while tracing puts its code
        # in the program and its data among the arguments, so a cached program cannot be stale.
        gradients = with_gradients(log_prob)
        gradients = in_float32(gradients) if structure.call.single else gradients
        differentiated = Graph(gradients, *inputs, plain=plain)
    return Traced(graph, differentiated, tuple(slots))


def target_of(structure: ModelStructure, traced: Traced, on_host: bool = False) -> ModelTarget:
    """``on_host`` leaves its arrays in NumPy, for a target that is seldom evaluated by itself."""
    graph, differentiated, slots = traced
    (value, readout), placement = graph.outputs, structure.placement
    _check_data(structure, graph)

    def put(arrays: Any, data: bool = False) -> Any:
        return arrays if on_host else placement.put(arrays, data)

    def staged(own: Graph, outputs: Any) -> Staged:
        leaves, tree = jax.tree.flatten(outputs)
        program, data = own.program(leaves)
        placed = Placed(program, placement, own is differentiated, own.plain)
        return Staged(placed, tree if own is graph else jax.tree.structure(0), put(data, True))

    density = (differentiated, differentiated.outputs) if differentiated else (graph, value)
    return ModelTarget(
        density=staged(*density),
        readout=staged(graph, readout),
        settings=put(_settings(structure, slots)),
        layout=structure.layout,
        site_names=tuple(structure.returned),
        noncentred_slots=slots,
    )


def _settings(structure: ModelStructure, slots: Sequence[Slot]) -> tuple[np.ndarray, np.ndarray]:
    """The factors start with no data, but for those that hold a plain density near its ``init``."""
    held = [NEAR_INIT * isinstance(structure.sites[slot.name]["fn"], Flat) for slot in slots]
    precision = np.repeat(np.array(held, float), [slot.size for slot in slots])
    return structure.params.initial, np.array(Factor(precision, 0 * precision, 0 * precision))


def site_factors(slots: Sequence[Slot], factor: Any) -> dict[str, Factor]:
    """Each non-centred site's part of the rows of a ``Factor``, in the site's shape."""
    layout = Layout.of({slot.name: slot.shape for slot in slots})
    return {slot.name: Factor(*map(slot.read, factor)) for slot in layout.slots}


def centred_parts(
    structure: ModelStructure, slots: Sequence[Slot], trace: dict[str, Any]
) -> Centred:
    """Those of the non-centred sites in a run of ``Unconstrain``, flat and end to end."""
    parts = (structure.in_step_order(s.name, attached(trace[s.name])).centred for s in slots)
    flat = [jax.tree.map(slot.flatten, part) for slot, part in zip(slots, parts, strict=True)]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *flat)


def _check_room(graph: Graph) -> None:
    value, readout = graph.outputs
    check_draws(jax.tree.map(lambda var: var.aval, readout.sites), FEWEST_DRAWS)
    check_memory(graph, value)


def _check_data(structure: ModelStructure, graph: Graph) -> None:
    value = graph.outputs[0]
    check_indices(structure.call, graph, jax.tree.leaves(graph.outputs))
    seeded = any(graph.inputs[1] in equation.invars for equation in graph.ancestors([value]))
    if seeded and reads_input(graph.program([value])[0].jaxpr, 1):
        raise ModelError(
            "The model's density is random: it draws a numpyro.prng_key(), as dropout does. "
            "Turn that off, or make the noise a sample site."
        )
    check_missing_codes(structure.call, graph, value)


def _padded(structure: ModelStructure) -> list[str]:
    """Latents whose masked rows affect no site's density, found by moving those rows at random."""
    if not structure.masks:
        return []
    rng, terms = np.random.default_rng(0), site_terms(structure)

    def is_padding(name: str, mask: np.ndarray, reach: float) -> bool:
        z, moved = rng.uniform(-1, 1, structure.layout.dim), np.zeros(structure.layout.dim)
        slot = next(slot for slot in structure.layout.slots if slot.name == name)
        moves = rng.uniform(-reach, reach, slot.shape)
        moves[mask] = 0
        moved[slot.span] = slot.flatten(moves)
        states = structure.random_states(rng)
        before, after = terms(z, states), terms(z + moved, states)
        return all(np.array_equal(before[site], after[site], equal_nan=True) for site in before)

    return [
        name
        for name, mask in structure.masks.items()
        if all(is_padding(name, mask, reach) for reach in np.geomspace(0.1, 30, 12))
    ]


def _value(structure: ModelStructure, name: str, trace: dict[str, Any]) -> Any:
    """Enumeration pads values with axes of length one; restore the site's own shape."""
    value = trace[name]["value"]
    if name in structure.discrete:
        return jnp.reshape(value, jnp.shape(structure.sites[name]["value"]))
    return value
