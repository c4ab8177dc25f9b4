"""Every transport is an exact change of variables, in NumPy and in JAX."""

import importlib
import inspect
import pkgutil

import jax
import numpy as np
import pytest

from vibook import transports
from vibook.core.arrowhead import Arrow, Pattern
from vibook.core.cholesky import DenseFactor
from vibook.core.normal import Normal
from vibook.transports.affine import LowRankAffine
from vibook.transports.base import Compose
from vibook.transports.conditional_affine import ConditionalAffine, Layer, Polynomials, monomials
from vibook.transports.group_mean import GroupMean
from vibook.transports.laplace import Conditionals
from vibook.transports.marginal import KNOTS, MarginalMap
from vibook.transports.tails import TailMap

DIM = 11


def gaussian(rng):
    blocks = np.eye(2) + rng.normal(0, 0.2, (4, 2, 2))
    corner, edge = np.eye(3) + rng.normal(0, 0.2, (3, 3)), rng.normal(0, 0.2, (8, 3))
    return Normal(rng.normal(size=DIM), Arrow(Pattern(3, ((2, 4),)), corner, edge, (blocks,)))


def low_rank(rng):
    return LowRankAffine(np.linalg.qr(rng.normal(size=(DIM, 3))).Q.T, np.array([0.2, 3, 1.5]))


def tails(rng):
    upper, lower = np.array([[0.2, 0, 1, 0], [2, 0, 0.6, 2]])
    return TailMap(rng.normal(size=4), rng.uniform(0.1, 2, 4), upper, lower)


def marginals(rng):
    rates = rng.uniform(0.2, 0.8, (3, 1))
    z, slopes = np.sinh(rates * KNOTS), rates * np.cosh(rates * KNOTS)
    narrow = gaussian(rng)  # so that some points lie beyond the last knot
    narrow = Normal(narrow.mean, narrow.root.scaled(np.full(DIM, 0.5)))
    return MarginalMap.of(narrow, np.array([7, 0, 4]), z, slopes)


def group_mean(rng):
    members, slope, offsets = np.zeros((3, 2, 9))
    members[0, 4:6] = members[1, 6:] = 1
    slope[:, :2], offsets[:, 2:4] = np.diag([1, -0.5]), rng.normal(size=(2, 2))
    log_scale, held = np.array([[-1, 0.4], [0, 0.2]])
    precision = members * rng.uniform(0, 30, 9)
    return GroupMean(members, precision, slope, offsets, log_scale, held, rng.normal(size=9))


def conditional_affine(rng):
    def layer(shear):
        return Layer(rng.normal(0, 0.02, (10, 9)), rng.normal(0, 0.02, (6, 9)), shear)

    # The first spread is so small that some points lie where the polynomials level off.
    polynomials = Polynomials(np.array([0.3, -0.2]), np.array([0.3, 1.2]), *monomials(2, 3))
    shear = np.tril(rng.normal(0, 0.03, (6, 9, 9)), -1)
    return ConditionalAffine(polynomials, (layer(shear), layer(None), layer(-shear)))


def composed(rng):
    return Compose(tuple(make(rng) for make in EVERY[:-1]))


EVERY = [group_mean, marginals, tails, gaussian, conditional_affine, low_rank, composed]


@pytest.mark.parametrize("make", EVERY)
def test_the_determinant_chain_rule_and_inverse_are_exact(make):
    rng = np.random.default_rng(0)
    transport, (u, scores) = make(rng), rng.normal(size=(2, 12, DIM))
    z, log_det, pull_back = transport.forward(u)
    np.testing.assert_allclose(transport.inverse(z), u, atol=1e-8)

    def linearised(transport, u):
        z, log_det, _ = transport.forward(u)
        return (scores * z).sum() + jax.numpy.sum(log_det)

    @jax.jit
    def by_autodiff(transport):
        jacobians = jax.vmap(jax.jacobian(lambda row: transport.forward(row[None])[0][0]))(u)
        return (
            jacobians,
            jax.grad(linearised, 1)(transport, u),
            transport.inverse(jax.numpy.array(z)),
        )

    with jax.enable_x64(True):
        jacobians, gradients, back = map(np.asarray, by_autodiff(transport))
    assert np.ptp(np.linalg.slogdet(jacobians).logabsdet - log_det) < 1e-8
    np.testing.assert_allclose(pull_back(scores), gradients, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(back, u, atol=1e-8)


def test_no_transport_is_left_out():
    names = (module.name for module in pkgutil.iter_modules(transports.__path__))
    modules = (importlib.import_module(f"vibook.transports.{name}") for name in names)
    classes = {
        kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)
    }
    found = {kind for kind in classes if hasattr(kind, "forward") and hasattr(kind, "inverse")}
    tested = {type(make(np.random.default_rng(0))) for make in EVERY}
    assert {kind.__name__ for kind in found - tested} == {"Transport", "Layer", "Conditionals"}


def test_laplaces_conditionals_which_run_only_in_numpy():
    rng, free = np.random.default_rng(0), np.array([3, 0, 2])
    precisions = [x @ x.T + np.eye(3) for x in rng.normal(size=(2, 3, 3))]
    modes, u, scores = rng.normal(size=(2, 4)), rng.normal(size=(2, 3)), rng.normal(size=(2, 4))
    layer = Conditionals(free, modes, [*map(DenseFactor, precisions)], np.ones(2, bool))
    z, log_det, pull_back = layer.forward(u)
    np.testing.assert_allclose(layer.inverse(z), u)
    np.testing.assert_array_equal(z[:, 1], modes[:, 1])
    slopes = np.stack([layer.forward(u + step)[0] - z for step in np.eye(3)], 2)
    np.testing.assert_allclose(pull_back(scores), (scores[:, None] @ slopes)[:, 0])
    np.testing.assert_allclose(slopes[:, free] @ slopes[:, free].mT, np.linalg.inv(precisions))
    np.testing.assert_allclose(log_det, np.linalg.slogdet(slopes[:, free]).logabsdet)
