"""HMC as pure functions of one state of fixed shapes, for NumPy, ``jit`` and ``vmap`` alike."""

from typing import Any, NamedTuple

import numpy as np

from vibook.algorithms.mcmc.hmc import Chains, Transition, transition
from vibook.core.arrays import added, namespace, repeat, stream, when
from vibook.core.arrowhead import Points
from vibook.core.checkpoints import Checkpoint
from vibook.core.normal import Normal
from vibook.core.protocols import BatchDensity
from vibook.core.thresholds import MOST_STEPS, NEGLIGIBLE_NATS, ROUND
from vibook.transports.affine import matched
from vibook.transports.base import Compose, Pulled
from vibook.transports.fisher import Sample


class Plan(NamedTuple):
    """What a round is given."""

    density: BatchDensity
    noise: Any  # a NumPy generator, or a seed
    acceptance: Any  # the rate to adapt the step size to; 0 leaves it alone


class Failures(NamedTuple):
    """Paths that failed in one round."""

    origin: np.ndarray  # the sum of the points from which the divergent ones set out
    divergent: Any = np.int64(0)
    walled: Any = np.int64(0)


class State(NamedTuple):
    """All that one round hands to the next. Points are in the transport's coordinates, u."""

    transport: Compose  # whose last layer is a Gaussian
    chains: Chains
    step_size: Any
    length: Any  # of a trajectory, on average
    visited: tuple[np.ndarray, np.ndarray]  # the last round's points and log densities
    failures: Failures
    transitions: Any = np.int64(0)
    gradients: Any = np.int64(0)

    @classmethod
    def of(cls, density: BatchDensity, transport: Compose, u: Points, step_size: Any) -> "State":
        """Chains at ``u``. For N(0, I), a quarter turn gives an independent draw."""
        xp, chains = namespace(u), Chains(u, *Pulled(density, transport)(u))
        visited = xp.zeros((ROUND, *u.shape)), xp.zeros((ROUND, len(u)))
        return cls(transport, chains, step_size, np.float64(np.pi / 2), visited, Failures(0 * u[0]))

    @property
    def steps(self) -> Any:
        """Gradient evaluations in a typical trajectory."""
        return np.minimum(self.length / self.step_size + 0.5, MOST_STEPS)


def move(plan: Plan, state: State) -> State:
    """One transition of every chain."""
    xp, rng = namespace(state.chains.points), stream(plan.noise, state.transitions)
    length = state.length * (0.5 + rng.random(()))  # a random length avoids resonance
    steps = xp.ceil(length / state.step_size)
    size, steps = length / steps, xp.minimum(steps, MOST_STEPS).astype(int)
    moved = transition(Pulled(plan.density, state.transport), state.chains, size, steps, rng)
    state = when(plan.acceptance > 0, lambda old: _adapted(old, moved, plan.acceptance), state)
    origin, divergences, walled = state.failures
    divergent = moved.error > NEGLIGIBLE_NATS
    origin = origin + divergent @ state.chains.points
    return state._replace(
        chains=moved.chains,
        failures=Failures(origin, divergences + divergent.sum(), walled + moved.first.walled.sum()),
        transitions=state.transitions + 1,
        gradients=state.gradients + moved.steps * len(divergent),
    )


def run_round(plan: Plan, state: State, thin: Any) -> State:
    """Take ``ROUND × thin`` transitions, and keep every ``thin``-th."""
    xp = namespace(state.chains.points)

    def keep(index: Any, carried: tuple[State, Any]) -> tuple[State, Any]:
        state = repeat(thin, lambda _, state: move(plan, state), carried[0])
        points, values = (
            added(x, index, new) for x, new in zip(state.visited, state.chains, strict=False)
        )
        return state._replace(visited=(points, values)), added(carried[1], index, state.step_size)

    points, values = map(xp.zeros_like, state.visited)
    state = state._replace(visited=(points, values), failures=Failures(0 * points[0, 0]))
    if xp is np:  # a round of long paths may outlast a time limit, so it can be resumed halfway
        checkpoint = checkpoint_from(state, "transitions")
        done, rest, sizes = checkpoint.restored((0, state[1:], np.zeros(ROUND)))
        state = State(state.transport, *rest)
        for index in range(done, ROUND):
            state, sizes = keep(index, (state, sizes))
            checkpoint.save((index + 1, state[1:], sizes))
    else:
        state, sizes = repeat(xp.asarray(ROUND), keep, (state, xp.zeros(ROUND)))
    return state._replace(step_size=xp.exp(xp.log(sizes[ROUND // 2 :]).mean()))


def checkpoint_from(state: State, name: str) -> Checkpoint:
    """For later states, less their transport. The chains' values show if that has changed."""
    return Checkpoint(name, f"{state.chains.values.sum():.10g}")


def rewhiten(density: BatchDensity, state: State, sample: Sample) -> State:
    """Match the transport's Gaussian to a sample of u, and the trajectory to its widest spread."""
    *layers, old = state.transport.layers
    assert isinstance(old, Normal)
    new, u = matched(old, sample), state.chains.points
    fresh = State.of(density, Compose((*layers, new)), new.inverse(old(u)), state.step_size)
    return fresh._replace(length=fresh.length * _widest_sd(new.inverse(old(sample.points))))


def _adapted(state: State, moved: Transition, acceptance: Any) -> State:
    """A Robbins-Monro step: log ε += gain × (mean acceptance − wanted), less penalties."""
    xp, first = namespace(moved.error), moved.first
    # A path that ends beyond a wall needs to be shorter, not finer, so at most half may.
    length = state.length * xp.exp(xp.minimum(0, 0.5 - first.walled.mean()) / 2)
    rates = xp.where(first.walled, acceptance - 0.02, first.acceptance)
    # A divergence may bias the draws, and one stiff path makes every chain wait for its retry.
    error = (rates - 4 * (moved.error > NEGLIGIBLE_NATS)).mean() - first.stiff.any() - acceptance
    # Rejections grow as ε², so at first a step with very few of them may grow much faster.
    far_too_small = (state.transitions < ROUND // 2) & (error > 0.9 * (1 - acceptance))
    error = xp.where(far_too_small, 0.3, error)
    gain = xp.maximum(2 / (1 + state.transitions / 3), 0.5)
    size = xp.maximum(state.step_size * xp.exp(xp.maximum(error, -0.7) * gain), 1e-6)
    longest = 1.25 * xp.minimum(length, np.pi / 2)
    return state._replace(step_size=xp.minimum(size, longest), length=length)


def _widest_sd(rows: Points) -> Any:
    """The largest spread in any direction, found on half the chains and measured on the rest."""
    xp = namespace(rows)
    found, held_out = xp.array_split(rows - rows.mean(0), 2)
    direction = found[xp.argmax(xp.vecdot(found, found))]
    for _ in range(8):  # power iteration
        direction = found.T @ (found @ direction)
        direction /= xp.linalg.norm(direction) + 1e-300
    by_chance = 1 + np.sqrt(np.log(rows.shape[1]) / len(rows))  # the largest of d sample sds
    return xp.stack([1, (held_out @ direction).std(), rows.std(0).max() / by_chance]).max()
