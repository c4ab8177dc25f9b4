"""The book's running example: logistic regression of O-ring damage on launch temperature.

z = (intercept, slope) holds the log odds of damage at 60 °F and their change for each 10 °F.
Most flights were warmer than 60 °F, which correlates the two; few were cold, which skews them.
"""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.stats import norm
from jaxtyping import Array
from scipy.special import expit, logsumexp

from vibook.core.density import Density
from vibook.core.precision import unseen
from vibook.datasets.shuttle import o_rings

PRIOR_SD = 5.0
CHALLENGER = 31.0  # °F, forecast for the launch of 28 January 1986


def design(temperature: Any) -> np.ndarray:
    """The rows (1, (temperature − 60) / 10), whose product with z is the log odds of damage."""
    tens = (np.asarray(temperature, float) - 60) / 10
    return np.stack([np.ones_like(tens), tens], axis=-1)


def model(temperature: np.ndarray, damaged: np.ndarray | None = None) -> None:
    """The NumPyro model, whose one latent site ``z`` holds the intercept and the slope."""
    z = numpyro.sample("z", dist.Normal(0, PRIOR_SD).expand([2]).to_event(1))
    with numpyro.plate("flight", len(temperature)):
        numpyro.sample("damaged", dist.Bernoulli(logits=design(temperature) @ z), obs=damaged)


def log_joint(z: Any) -> Array:
    """log p(damaged, z) on the 23 flights, in JAX, for z of shape (..., 2)."""
    x, y = map(unseen, _flights())
    logits = jnp.asarray(z) @ x.T
    log_likelihood = y * logits - jax.nn.softplus(logits)
    return log_likelihood.sum(-1) + norm.logpdf(z, 0, PRIOR_SD).sum(-1)


def target() -> Density:
    """``log_joint`` as a target for ``train``."""
    return Density(log_joint, 2)


class Posterior(NamedTuple):
    """The posterior by quadrature. Draw it with ``contour(intercepts, slopes, density)``."""

    log_evidence: float
    mean: np.ndarray
    covariance: np.ndarray
    sd: np.ndarray
    risk: float  # the predictive chance of damage at 31 °F
    intercepts: np.ndarray
    slopes: np.ndarray
    density: np.ndarray  # a row for each slope, and a column for each intercept


@cache
def exact(nodes: int = 241) -> Posterior:
    """The posterior on a square grid that reaches nine sds or more from the mean."""
    intercepts, step = np.linspace(-9.0, 15.0, nodes, retstep=True)
    slopes = np.linspace(-16.0, 8.0, nodes)
    z = np.stack(np.meshgrid(intercepts, slopes), axis=-1).reshape(-1, 2)
    log_p = _log_joint_in_float64(z)
    log_total = logsumexp(log_p)
    mass = np.exp(log_p - log_total)
    mean = mass @ z
    covariance = (mass * (z - mean).T) @ (z - mean)
    return Posterior(
        log_evidence=float(log_total + 2 * np.log(step)),
        mean=mean,
        covariance=covariance,
        sd=np.sqrt(covariance.diagonal()),
        risk=float(mass @ _risk(z)),
        intercepts=intercepts,
        slopes=slopes,
        density=mass.reshape(nodes, nodes) / step**2,
    )


class Score(NamedTuple):
    """How near a method came to the exact posterior. What the method cannot give is NaN."""

    kl: float  # KL(q ‖ posterior), in nats
    mean_error: float  # the worse of the two means' errors, in posterior sds
    intercept_sd_ratio: float  # the method's sd over the exact one
    slope_sd_ratio: float
    risk: float  # the predictive chance of damage at 31 °F
    evaluations: float  # of the log joint, with or without its gradient


def score(draws: Any, log_q: Any = None, *, evaluations: float) -> Score:
    """Score equally weighted ``draws`` of shape (n, 2), and their normalised ``log_q`` if known.

    The KL divergence is a Monte Carlo estimate: 100,000 draws from a fair fit give two decimals.
    """
    z, truth = np.asarray(draws, float), exact()
    if z.ndim != 2 or z.shape[1] != 2 or len(z) < 2:
        raise ValueError(f"draws has shape {z.shape}; it needs (n, 2), with n of 2 or more.")
    if not np.isfinite(z).all():
        raise ValueError("Some draws are not finite: the method has diverged.")
    kl = np.nan
    if log_q is not None:
        log_q = np.asarray(log_q, float)
        if log_q.shape != (len(z),) or not np.isfinite(log_q).all():
            raise ValueError(f"log_q needs a finite number for each of the {len(z)} draws.")
        kl = truth.log_evidence - float(np.mean(_log_joint_in_float64(z) - log_q))
    errors = abs(z.mean(axis=0) - truth.mean) / truth.sd
    ratios = z.std(axis=0) / truth.sd
    risk = _risk(z).mean()
    return Score(kl, *map(float, (errors.max(), *ratios, risk, evaluations)))


@cache
def _flights() -> tuple[np.ndarray, np.ndarray]:
    flights = o_rings()
    return design(flights["temperature"]), flights["damaged"]


def _log_joint_in_float64(z: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(jax.jit(log_joint)(z))


def _risk(z: np.ndarray) -> np.ndarray:
    return expit(z @ design(CHALLENGER))
