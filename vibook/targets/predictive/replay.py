"""Run a model at one posterior draw, drawing anew whatever that draw does not hold."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro import handlers

from vibook.targets.errors import ModelError
from vibook.targets.jaxpr.partial_eval import label
from vibook.targets.model.frozen import fitted_param, padded
from vibook.targets.model.numpyro_internals import (
    Scan,
    in_control_flow,
    in_scan,
    note_context,
    running_model,
    scan_in,
    scan_step,
    substitutions,
)
from vibook.targets.model.outline import Shape, batch_shape, is_factor
from vibook.targets.model.supports import Site, base_distribution, is_discrete, site_mask
from vibook.targets.model.unconstrain import whole_model
from vibook.targets.predictive.numpy_samplers import with_inherited_sampler

DRAWN = "/drawn"  # names the draw at a site that passes its observed value on to the model


class NoSampler(ModelError):
    """A site's distribution has a density, but no way to draw from it."""


def event_mask(site: Site) -> Any:
    """A site's mask, with axes that let it broadcast against the site's value."""
    mask = site_mask(site)
    return jnp.reshape(mask, jnp.shape(mask) + (1,) * site["fn"].event_dim)


@dataclass
class Plan:
    """How to treat the sites that are not simply read from the draw."""

    fresh: set[str] = field(default_factory=set)  # latents of which nothing is kept
    whole: set[str] = field(default_factory=set)  # kept whole, though the model asks for less
    plates: dict[str, int] = field(default_factory=dict)  # enlarged to these sizes
    sampled: set[str] = field(default_factory=set)  # drawn by JAX; other new sites hold zeros
    passed: set[str] = field(default_factory=set)  # observed sites that pass their values on
    measured: dict[str, list[str]] = field(default_factory=dict)  # latents, and their noisy copies
    conditioned: dict[str, np.ndarray] = field(default_factory=dict)  # a process's fitted values
    may_draw: bool = True  # False if the user has asked that every latent keep its draws
    keeps_observations: bool = False  # so as to score them


class Replay(handlers.substitute):
    """With no ``plan`` the observations are kept. A site in ``noise`` is loc + scale × noise."""

    def __init__(
        self,
        model: Callable[[], Any],
        draw: Mapping[str, Any],
        params: Mapping[str, Any],
        plan: Plan | None = None,
        seed: Any = 0,
        noise: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(whole_model(model, seed), substitute_fn=self._substitute)
        self.draw, self.params, self.seed, self.noise = draw, params, seed, noise or {}
        self.plan = plan or Plan(keeps_observations=True)
        self.shapes: dict[str, Shape] = {}  # the shape that the model gives each site
        self.backwards: set[str] = set()  # sites in a reversed scan
        self.given: dict[str, Any] = {}  # observations that fit their sites; None in a scan or cond
        self.measurements: dict[str, tuple[Any, Any]] = {}  # Σ 1/σ² and Σ y/σ²
        self._length, self._reverse, self._history = 0, False, dict[str, int]()

    def run(self) -> dict[str, Site]:
        with running_model():
            return handlers.trace(self).get_trace()

    def process_message(self, msg: Site) -> None:
        if scan := scan_in(msg):
            self._enter_scan(scan, msg)
        if in_control_flow(msg) and msg["name"] in self.given:
            self.given[msg["name"]] = None  # it was traced within a branch, and cannot leave it
        if msg["type"] == "plate" and (size := self.plan.plates.get(msg["name"])):
            msg["value"], msg["args"] = jnp.arange(size), (size, size)
        super().process_message(msg)

    def _enter_scan(self, scan: Scan, msg: Site) -> None:
        _, _, rows, length, self._reverse = scan
        self._length = len(jax.tree.leaves(rows)[0]) if length is None else length
        # A scan that runs past the data that it is conditioned on is a forecast from them.
        self._history = {
            name: len(value)
            for kind, data in substitutions(msg)
            if kind == "condition" and isinstance(data, dict)
            for name, value in data.items()
            if jnp.ndim(value) and len(value) < self._length
        }
        if self._history:
            msg["kwargs"]["rng_key"] = self._key("")

    def _substitute(self, site: Site) -> None:
        """Sets the value directly: NumPyro's scan would slice a returned value by its shape."""
        if site["type"] == "sample":
            note_context(site)
        if site["type"] == "param" and (value := fitted_param(self.params, site)) is not None:
            site["value"] = jax.tree.map(lambda leaf: self._label(leaf, site["name"]), value)
        elif site["type"] != "sample" or is_factor(site):
            return
        elif site["name"] in self.draw:
            if site["value"] is None:
                site["value"] = self._label(self._latent(site), site["name"])
        elif site["value"] is None or (site["is_observed"] and not self.plan.keeps_observations):
            site["value"] = self._label(self._observation(site), site["name"])

    def _label(self, value: Any, name: str) -> Any:
        return label(value, name)

    def _passes_on(self, name: str) -> bool:
        return name in self.plan.passed

    def _latent(self, site: Site) -> Any:
        name, known = site["name"], self.draw[site["name"]]
        shape = site["fn"].shape(site["kwargs"]["sample_shape"])
        asked = self._note(site, shape)
        fits = asked == known.shape or name in self.plan.whole
        if fits and name not in self.plan.fresh | self.plan.sampled:
            return self._at_step(site, known)
        new = self._new(site, shape)
        if name in self.plan.fresh or name not in self.plan.sampled:
            return new
        kept, fitted, new = self._continued(site, known, asked, new)
        return jnp.where(kept, fitted, new)

    def _continued(self, site: Site, known: Any, shape: Shape, new: Any) -> tuple[Any, Any, Any]:
        """A mask of the ``known`` entries, their values, and ``new`` conditioned on them."""
        kept = self._at_step(site, padded(np.ones(known.shape, bool), shape))
        fitted = self._at_step(site, padded(known, shape))
        prior = base_distribution(site["fn"])
        if isinstance(prior, dist.GaussianRandomWalk):
            new += jnp.where(kept, fitted - new, 0)[..., known.shape[-1] - 1, None]  # from its end
        elif isinstance(prior, dist.MultivariateNormal):
            factor = jnp.broadcast_to(prior.scale_tril, new.shape + new.shape[-1:])
            gaps = solve_triangular(factor, jnp.where(kept, fitted - new, 0)[..., None], lower=True)
            new += (factor @ jnp.where(kept[..., None], gaps, 0))[..., 0]
        return kept, fitted, new

    def _observation(self, site: Site) -> Any:
        name, given, distribution = site["name"], site["value"], site["fn"]
        batch = site["kwargs"]["sample_shape"] + distribution.batch_shape
        shape, fits = batch + distribution.event_shape, False
        with suppress(ValueError):  # the fitted y may be passed with new rows of another shape
            if given is not None:
                wide = np.broadcast_shapes(batch, batch_shape(site)) + distribution.event_shape
                shape, fits = wide, np.broadcast_shapes(wide, jnp.shape(given)) == wide
        self._note(site, shape)
        new = self._new(site, shape)
        if name in self.plan.conditioned and name in self.plan.sampled:
            kept, _, rest = self._continued(site, self.plan.conditioned[name], shape, new)
            new = jnp.where(kept, new, rest)
        if not fits:
            return new
        step = scan_step(site)
        if step is not None and is_discrete(distribution):  # a scan's carry must keep its type
            new = new.astype(jnp.result_type(given))
        if step is not None and name in self._history:
            known = step < self._history[name]
        else:
            self.given[name] = given if step is None else None
            if not self._passes_on(name):
                return new
            known = ~jnp.isnan(given) & event_mask(site)
        numpyro.deterministic(name + DRAWN, new)
        return jnp.where(known, jnp.asarray(given).astype(new.dtype), new)

    def _new(self, site: Site, shape: Shape) -> Any:
        name, distribution = site["name"], site["fn"]
        if name not in self.plan.sampled:
            return jnp.zeros(shape, int if is_discrete(distribution) else float)
        if name in self.noise:
            normal = base_distribution(distribution)
            loc, scale = normal.loc, normal.scale
            if name in self.measurements:
                precision, weighted = self.measurements[name]
                precision += scale**-2
                loc, scale = (loc / scale**2 + weighted) / precision, precision**-0.5
            return loc + scale * self._at_step(site, self.noise[name])
        if subclass := with_inherited_sampler(distribution):
            raise NoSampler(
                f"Site {name!r} cannot be drawn from {subclass.__name__}, which has its own "
                "log_prob but its parent's sample. Give it a sample method."
            )
        key = jax.random.fold_in(self._key(name), scan_step(site, 0))
        try:
            return distribution.expand(shape[: len(shape) - distribution.event_dim]).sample(key)
        except NotImplementedError:
            kind = type(base_distribution(distribution))
            remedy = (
                "a proper prior" if issubclass(kind, dist.ImproperUniform) else "a sample method"
            )
            raise NoSampler(
                f"Site {name!r} cannot be drawn from {kind.__name__}. Give it {remedy}."
            ) from None

    def _key(self, name: str) -> Any:
        return jax.random.fold_in(jax.random.key(self.seed), zlib.crc32(f"/{name}".encode()))

    def _note(self, site: Site, shape: Shape) -> Shape:
        if in_scan(site):
            shape = (self._length, *shape)
            self.backwards.update([site["name"]] if self._reverse else [])
        self.shapes[site["name"]] = shape
        return shape

    def _at_step(self, site: Site, values: Any) -> Any:
        """Within a scan, this step's part of a site's values, which lie in the rows' order."""
        if (step := scan_step(site)) is None:
            return values
        return jnp.asarray(values)[self._length - 1 - step if self._reverse else step]
