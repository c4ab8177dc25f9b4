"""From free real numbers to a site's support."""

from collections.abc import Iterator
from typing import Any, Literal

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro.distributions import biject_to, constraints

from vibook.targets.errors import ModelError
from vibook.targets.model.numpyro_internals import (
    WRAPPERS,
    Site,
    base_support,
    is_unwrapped_angle,
    mask_of,
)

# A direction is the angle of a free point whose log radius has this standard deviation.
RING_WIDTH = 0.25

type Range = Literal["line", "interval", "other"]
"""Whether a site's free numbers are its own values, or logits, or such as the logs of scales."""


def base_distribution(distribution: Any) -> Any:
    """The distribution inside any plates, masks and event dimensions."""
    while isinstance(distribution, WRAPPERS):
        distribution = distribution.base_dist
    return distribution


def parts_of(distribution: Any) -> Iterator[Any]:
    """The distribution, and those that it is made of."""
    yield distribution
    for field in vars(distribution).values():
        for part in field if isinstance(field, list | tuple) else [field]:
            if isinstance(part, dist.Distribution):
                yield from parts_of(part)


def support_of(distribution: Any) -> Any:
    """The support inside any plates, masks and event dimensions. A class need not declare one."""
    support = base_distribution(distribution).support
    return constraints.real if support is None or constraints.is_dependent(support) else support


def is_discrete(distribution: Any) -> bool:
    return support_of(distribution).is_discrete


def site_mask(site: Site) -> Any:
    """Which of the site's terms count: True, False or an array."""
    return _mask(site["fn"], dist.MaskedDistribution | dist.ExpandedDistribution)


def entry_mask(site: Site) -> Any:
    """The same for the entries of its base distribution, which ``to_event`` may have joined."""
    return _mask(site["fn"], WRAPPERS)


def _mask(distribution: Any, wrappers: Any) -> Any:
    mask: Any = True
    while isinstance(distribution, wrappers):
        if isinstance(distribution, dist.MaskedDistribution):
            mask = mask_of(distribution) if mask is True else mask & mask_of(distribution)
        inner = distribution.base_dist
        joined = distribution.event_dim - inner.event_dim
        if joined and not isinstance(mask, bool):
            mask = mask.reshape(mask.shape + (1,) * joined)
        distribution = inner
    return mask


def is_angle(site: Site) -> bool:
    return is_unwrapped_angle(site) or base_support(support_of(site["fn"])) is constraints.circular


def is_direction(site: Site) -> bool:
    """Its free point has a radius, which its value does not keep."""
    return is_angle(site) or base_support(support_of(site["fn"])) is constraints.sphere


def range_of(site: Site) -> Range:
    support = base_support(support_of(site["fn"]))
    if is_angle(site):
        return "other"
    if isinstance(support, constraints.interval):
        return "interval"
    return "line" if support is constraints.real else "other"


def free_shape(site: Site, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the free numbers behind a value of this shape."""
    support = site["fn"].support
    if is_angle(site):
        return (*shape, 2)
    if base_support(support) is constraints.sphere:
        return shape
    try:
        return tuple(biject_to(support).inverse_shape(shape))
    except NotImplementedError:
        raise ModelError(
            f"Site {site['name']!r} has support {support}, which NumPyro cannot map to free real "
            "numbers. Give it a distribution with a standard support."
        ) from None


def constrain(site: Site, free: Array) -> tuple[Array, Any]:
    """The site's value, and the terms that the change of variables adds to the log density.

    The bijection is built anew on each call, because a support may depend on other latents.
    """
    support = site["fn"].support
    if is_angle(site):
        return jnp.arctan2(free[..., 1], free[..., 0]), _radius_log_density(free)
    if base_support(support) is constraints.sphere:
        return free / jnp.linalg.norm(free, axis=-1, keepdims=True), _radius_log_density(free)
    if base_support(support) is constraints.real:
        return free, 0.0
    transform = biject_to(support)
    value = transform(free)
    return value, transform.log_abs_det_jacobian(free, value)


def unconstrained(site: Site, value: Array) -> Array:
    """A free value that ``constrain`` maps to this one."""
    if is_angle(site):
        return jnp.stack([jnp.cos(value), jnp.sin(value)], -1)
    support = site["fn"].support
    return value if base_support(support) is constraints.sphere else biject_to(support).inv(value)


def _radius_log_density(point: Array) -> Array:
    """A log-normal radius gives a circle or a sphere coordinates that have no seam."""
    log_radius = 0.5 * jnp.log(jnp.sum(point**2, axis=-1))
    return dist.Normal(0.0, RING_WIDTH).log_prob(log_radius) - point.shape[-1] * log_radius
