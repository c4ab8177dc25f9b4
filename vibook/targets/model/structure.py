"""A first look at a model, by tracing alone: its sites, their shapes and what depends on what."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from vibook.core.devices import Placement, place
from vibook.core.precision import caller_has_x64
from vibook.targets.data.arguments import Call
from vibook.targets.errors import ModelError
from vibook.targets.jaxpr.jax_internals import TAG, calls_python, nested
from vibook.targets.jaxpr.partial_eval import Graph
from vibook.targets.jaxpr.program import work
from vibook.targets.model import site_checks
from vibook.targets.model.attempts import first_accepted
from vibook.targets.model.layout import PLACE, Layout
from vibook.targets.model.noncentring import is_walk
from vibook.targets.model.numpyro_internals import (
    in_control_flow,
    in_scan,
    is_imputed,
    note_context,
    running_model,
    scan_step,
)
from vibook.targets.model.params import Params
from vibook.targets.model.placeholders import Placeholders, site_arrays
from vibook.targets.model.supports import (
    Range,
    Site,
    base_distribution,
    entry_mask,
    free_shape,
    is_discrete,
    range_of,
)
from vibook.targets.model.unconstrain import ASKED, whole_model


@dataclass
class ModelStructure:
    """What must be known of a model before its density can be written."""

    call: Call  # with arguments in the form that the model could use
    sites: dict[str, Site]  # their arrays are tracers of a finished trace: read shapes only
    layout: Layout
    discrete: dict[str, np.ndarray]  # the values that each can take
    scanned: set[str]
    backwards: set[str]  # those in a reversed scan
    parents: dict[str, frozenset[str]]
    params: Params
    placement: Placement
    varying: set[str]  # discrete latents, and those whose support depends on one
    ranges: dict[str, Range]  # of the continuous latents
    hierarchical: list[str] = field(default_factory=list)  # chains, and sites with a latent scale
    masks: dict[str, np.ndarray] = field(default_factory=dict)  # of partly masked latents
    priors: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    unsummable: ModelError | None = None  # why a prior that can be drawn from has no flat density

    @property
    def latents(self) -> list[str]:
        """In the model's order."""
        names = {*self.discrete, *(slot.name for slot in self.layout.slots)}
        return [name for name in self.sites if name in names]

    @property
    def returned(self) -> list[str]:
        """The sites of which a fit has draws: the latent and the deterministic ones."""
        latent = set(self.latents)
        return [
            n for n, site in self.sites.items() if n in latent or site["type"] == "deterministic"
        ]

    @property
    def subsample_sizes(self) -> dict[int, int]:
        """By the length of each plate that asks for minibatches."""
        plates = (site for site in self.sites.values() if site["type"] == "plate")
        return {site["args"][0]: site[ASKED] for site in plates if ASKED in site}

    def random_states(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Any values of the discrete latents."""
        shapes = {name: jnp.shape(self.sites[name]["value"]) for name in self.discrete}
        return {name: rng.choice(self.discrete[name], shape) for name, shape in shapes.items()}

    def substituted(self, model: Callable[[], Any], values: Mapping[str, Any]) -> Any:
        """The model with these latents set to values that are shaped as a fit's draws are."""

        def given(site: Site) -> Any:
            if site["type"] != "sample" or site["name"] not in values or site["value"] is not None:
                return None
            note_context(site)
            value = jnp.asarray(values[site["name"]])
            if (step := scan_step(site)) is not None:
                value = value[-1 - step if site["name"] in self.backwards else step]
            return value.reshape(site["fn"].shape(site["kwargs"]["sample_shape"]))

        return handlers.substitute(model, substitute_fn=given)

    def in_step_order[T](self, name: str, arrays: T) -> T:
        """A scan stacks a site's arrays in the order of its rows, even if it runs backwards."""
        return jax.tree.map(lambda x: x[::-1], arrays) if name in self.backwards else arrays

    def is_chain(self, name: str) -> bool:
        """Whether the prior of each of the site's entries may depend on the entry before."""
        return name in self.scanned or is_walk(self.sites[name])

    def plates(self, name: str) -> list[str | None]:
        """The plate on each axis of a site's value, where there is one."""
        site = self.sites[name]
        shape = jnp.shape(site["value"])
        events = site["fn"].event_dim if site["type"] == "sample" else 0
        axes: list[str | None] = [None] * len(shape)
        for frame in site.get("cond_indep_stack", ()):
            if len(shape) >= events - frame.dim and shape[frame.dim - events] == frame.size:
                axes[frame.dim - events] = frame.name
        return axes


def read_structure(call: Call) -> ModelStructure:
    return first_accepted(call, read_graph)[0]


def read_graph(call: Call) -> tuple[ModelStructure, Graph]:
    """Of the call as it stands. The graph holds each site's arrays."""
    sites: dict[str, Site] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    ranges: dict[str, Range] = {}
    placeholders = Placeholders(lambda: whole_model(call, 0)())

    def run() -> dict[str, Any]:
        with running_model(), handlers.trace() as trace:
            try:
                placeholders()
            except Exception as error:
                if placeholders.unsummable:
                    raise placeholders.unsummable from None
                error.sites_run = len(trace)  # type: ignore[attr-defined]
                raise
        sites.update(trace)
        site_checks.check_reachable(trace, [*placeholders.latents, *placeholders.params])
        for name in placeholders.latents:
            if not is_discrete(trace[name]["fn"]):
                shapes[name] = free_shape(trace[name], jnp.shape(trace[name]["value"]))
                ranges[name] = range_of(trace[name])
        return {
            name: site_arrays(site, placeholders.params.get(name)) for name, site in trace.items()
        }

    graph, latent = Graph(run), placeholders.latents
    if call.single is None and not caller_has_x64() and _draws_noise(graph):
        return read_graph(replace(call, single=True))
    discrete = {name: _states(name, graph) for name in latent if name not in shapes}
    unsummable = placeholders.unsummable or _varying_range(discrete)
    if unsummable and any(site.get("is_observed") for site in sites.values()):
        raise unsummable
    site_checks.check_sites(call, sites, graph, latent)
    parents = {
        name: frozenset().union(*map(graph.sources, jax.tree.leaves(arrays)))
        for name, arrays in graph.outputs.items()
    }
    placed = sorted(shapes, key=lambda name: sites[name]["infer"].get(PLACE, 0))
    structure = ModelStructure(
        call,
        sites,
        Layout.of({name: shapes[name] for name in placed}),
        discrete,
        {name for name in latent if in_scan(sites[name])},
        placeholders.backwards,
        parents,
        Params.of(placeholders.params, graph, frozenset().union(*parents.values())),
        place(lambda: _size(sites, graph), calls_python(graph.equations)),
        _varying_with(discrete, latent, graph),
        ranges,
        unsummable=unsummable,
    )
    return _with_priors(structure, graph), graph


def on_other_data(structure: ModelStructure, call: Call, graph: Graph) -> ModelStructure:
    """For a ``graph`` with other arguments, of a model with no discrete latent and no param."""
    site_checks.check_sites(call, structure.sites, graph, structure.latents)
    return _with_priors(replace(structure, call=call, hierarchical=[], masks={}, priors={}), graph)


def _with_priors(structure: ModelStructure, graph: Graph) -> ModelStructure:
    sites, names = structure.sites, structure.ranges.keys()
    # NumPyro enumerates a scan by unrolling its first step, under another name.
    for name in names - (structure.scanned if structure.discrete else set()):
        _read_prior(structure, name, graph)
    for name in names - structure.scanned:
        mask = graph.value(graph.outputs[name]["mask"])
        if mask is not None and mask.any() and not mask.all() and not is_imputed(sites[name]):
            shape = jnp.shape(sites[name]["value"])
            events = base_distribution(sites[name]["fn"]).event_dim
            structure.masks[name] = np.broadcast_to(mask, shape[: len(shape) - events])
    structure.hierarchical.sort()
    return structure


def _varying_with(discrete: Iterable[str], latents: Iterable[str], graph: Graph) -> set[str]:
    """The sites whose values at one free point differ between the discrete latents' states."""
    varying = set(discrete)
    for name in latents:
        if any(varying & graph.sources(bound) for bound in graph.outputs[name]["support"]):
            varying.add(name)
    return varying


def _draws_noise(graph: Graph) -> bool:
    """Whether a site reads random numbers, of which one key gives others in 64-bit mode.

    Those that only initialise a param do not count.
    """
    needed = {*jax.tree.leaves([site for site in graph.outputs.values() if "free" not in site])}
    for equation in reversed(graph.equations):
        if equation.primitive is not TAG and not needed.isdisjoint(equation.outvars):
            if any(inner.primitive.name == "random_bits" for inner in nested([equation])):
                return True
            needed.update(equation.invars)
    return False


def observed_rows(sites: dict[str, Site]) -> int:
    """The longest axis of any observed site."""
    observed = (site["value"] for site in sites.values() if site.get("is_observed"))
    return max((max(jnp.shape(value), default=0) for value in observed), default=0)


def _size(sites: dict[str, Site], graph: Graph) -> tuple[int, int]:
    """The work of one evaluation, and the rows that devices could share: none, in a loop."""
    live = [equation for equation in graph.equations if graph.sources(equation.outvars[0])]
    rows = observed_rows(sites)
    looped = any(eq.primitive.name == "scan" and eq.params["length"] >= rows - 1 for eq in live)
    return work(live) + rows, 0 if looped else rows


def _states(name: str, graph: Graph) -> np.ndarray:
    """Empty unless the range is fixed, and equal in all rows."""
    low, high = map(graph.value, graph.outputs[name]["states"])
    if low is None or high is None or np.ptp(low) or np.ptp(high):
        return np.arange(0)
    return np.arange(int(low.min()), int(high.max()) + 1)


def _varying_range(discrete: Mapping[str, np.ndarray]) -> ModelError | None:
    for name in (name for name, states in discrete.items() if not len(states)):
        return ModelError(
            f"Site {name!r} cannot be enumerated: its range must be fixed, and equal in all rows."
        )
    return None


def _read_prior(structure: ModelStructure, name: str, graph: Graph) -> None:
    """List a location-scale site as hierarchical, or else keep its prior if that is fixed."""
    site, prior = structure.sites[name], graph.outputs[name]["prior"]
    in_cond = in_control_flow(site) and not in_scan(site)
    if prior is None or in_cond or entry_mask(site) is not True:
        return
    loc, scale = prior
    if graph.sources(scale) or structure.is_chain(name):
        if structure.parents[name].isdisjoint(structure.varying) and not structure.call.plain:
            structure.hierarchical.append(name)
    elif not graph.sources(loc) and not base_distribution(site["fn"]).event_shape:
        structure.priors[name] = graph.value(loc), graph.value(scale)
