"""Partial non-centring: write each coordinate of a location-scale site as a standard score.

Take a coordinate z with prior N(a, s²), where a and s depend on other latents. Summarise what the
data say of it by a Gaussian factor exp(b z − c z² / 2), with pull b and precision c. The product
of the two is N(m, v²), where

    m = (a + b s²) / (1 + c s²),    v = s / √(1 + c s²),

and the free coordinate is the score u in z = m + v u. With no data (b = c = 0) this is the
non-centred form, z = a + s u. As c grows, m and v stop depending on a and s: the centred form.
Between them, the funnel vanishes exactly if the likelihood is Gaussian.

Each m and v depend only on earlier coordinates, so the map is triangular, and

    u = (z − m) / v,    log |det ∂z/∂u| = Σ log v.

It is a bijection for any b and any c ≥ 0, which therefore affect speed and never the posterior.

In a chain, where each state is the next one's a, the factor also stands for the later states' data.
It is then a Kalman smoother's backward message, and the scores are independent.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from vibook.targets.model.supports import Site, base_distribution


class Flat(dist.ImproperUniform):
    """A flat prior, with the location and scale that a factor gives its free coordinates."""

    pytree_data_fields = ("loc", "scale")

    def __init__(self, support: Any, shape: tuple[int, ...], loc: Any, scale: Any) -> None:
        super().__init__(support, (), shape)
        self.loc, self.scale = loc, scale


_SCALAR_FAMILIES = (
    Flat,
    dist.Normal,
    dist.StudentT,
    dist.Laplace,
    dist.Cauchy,
    dist.Logistic,
    dist.SoftLaplace,
    dist.LogNormal,  # in its free coordinate, the logarithm
)
_VECTOR_FAMILIES = (dist.MultivariateNormal, dist.MultivariateStudentT)


class Centred(NamedTuple):
    """A site's centred value z, and each coordinate's a and s given the coordinates before it."""

    value: Any
    loc: Any
    scale: Any


class Factor(NamedTuple):
    """The data's factor for each coordinate: c = precision, and b = pull + follow · a.

    ``follow`` is for data that fix only a coordinate's distance from its prior's location, as
    when two sets of random effects each have a mean.
    """

    precision: Any
    pull: Any
    follow: Any

    def condition(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        return condition(loc, scale, self.precision, self.pull + self.follow * loc)


def condition(loc: Any, scale: Any, precision: Any, pull: Any) -> tuple[Any, Any]:
    """m and v, the mean and sd of N(loc, scale²) times the data's factor; NumPy or JAX."""
    shrinkage = 1 / (1 + precision * scale**2)
    return shrinkage * (loc + pull * scale**2), scale * shrinkage**0.5


def location_and_scale(site: Site) -> tuple[Any, Any] | None:
    """The prior's location and scale in free coordinates, if it has them."""
    prior = base_distribution(site["fn"])
    if isinstance(prior, _SCALAR_FAMILIES):
        return prior.loc, prior.scale
    if isinstance(prior, _VECTOR_FAMILIES):
        return prior.loc, prior.scale_tril
    return (0.0, prior.scale) if is_walk(site) else None


def is_walk(site: Site) -> bool:
    return isinstance(base_distribution(site["fn"]), dist.GaussianRandomWalk)


def from_scores(site: Site, score: Array, factor: Factor) -> tuple[Centred, Array]:
    """From the scores u to the site's centred value z, with each log v."""
    prior = base_distribution(site["fn"])
    if isinstance(prior, _VECTOR_FAMILIES):
        return _vector_from_scores(prior.loc, prior.scale_tril, score, factor)
    if is_walk(site):
        return _walk_from_scores(prior.scale, score, factor)
    loc, scale = (jnp.broadcast_to(part, score.shape) for part in (prior.loc, prior.scale))
    mean, sd = factor.condition(loc, scale)
    return Centred(mean + sd * score, loc, scale), jnp.log(sd)


def from_values(site: Site, value: Array) -> Centred:
    """Each a and s at the site's centred value. From these, u = (z − m) / v needs no loop."""
    prior = base_distribution(site["fn"])
    if isinstance(prior, _VECTOR_FAMILIES):
        # With z = loc + L w, the sd of zᵢ given those before it is Lᵢᵢ, and its mean zᵢ − Lᵢᵢ wᵢ.
        solve = jnp.vectorize(partial(solve_triangular, lower=True), signature="(k,k),(k)->(k)")
        scale = jnp.diagonal(prior.scale_tril, axis1=-2, axis2=-1)
        loc = value - scale * solve(prior.scale_tril, value - prior.loc)
    elif is_walk(site):
        loc = jnp.concatenate([jnp.zeros_like(value[..., :1]), value[..., :-1]], -1)
        scale = jnp.asarray(prior.scale, float)[..., None]
    else:
        loc, scale = prior.loc, prior.scale
    return Centred(value, jnp.broadcast_to(loc, value.shape), jnp.broadcast_to(scale, value.shape))


def _walk_from_scores(scale: Any, score: Array, factor: Factor) -> tuple[Centred, Array]:
    """With a = zₜ₋₁, m is linear in the last state: zₜ = slopeₜ zₜ₋₁ + driftₜ + vₜ uₜ."""
    scale = jnp.broadcast_to(jnp.asarray(scale, float)[..., None], score.shape)
    drift, sd = factor.condition(0.0, scale)
    slope = sd**2 * (scale**-2 + factor.follow)

    def step(last: Array, at: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        value = at[0] * last + at[1]
        return value, (value, last)

    by_step = tuple(jnp.moveaxis(part, -1, 0) for part in (slope, drift + sd * score))
    _, stacked = jax.lax.scan(step, jnp.zeros(score.shape[:-1]), by_step)
    value, loc = (jnp.moveaxis(part, 0, -1) for part in stacked)
    return Centred(value, loc, scale), jnp.log(sd)


def _vector_from_scores(
    loc: Array, root: Array, score: Array, factor: Factor
) -> tuple[Centred, Array]:
    """With z = loc + L w, coordinate i has a = locᵢ + Σ Lᵢⱼ wⱼ over j < i, and s = Lᵢᵢ."""

    def step(locs: Array, at: tuple[Array, ...]) -> tuple[Array, tuple[Centred, Array]]:
        index, column, score, *factor = at
        loc = locs[..., index]
        scale = jnp.broadcast_to(column[..., index], loc.shape)
        mean, sd = Factor(*factor).condition(loc, scale)
        value = mean + sd * score
        locs += column * ((value - loc) / scale)[..., None]
        return locs, (Centred(value, loc, scale), jnp.log(sd))

    by_coordinate = (jnp.moveaxis(part, -1, 0) for part in (root, score, *factor))
    indices = jnp.arange(score.shape[-1])
    locs = jnp.broadcast_to(loc, score.shape).astype(score.dtype)
    _, stacked = jax.lax.scan(step, locs, (indices, *by_coordinate))
    return jax.tree.map(lambda part: jnp.moveaxis(part, 0, -1), stacked)
