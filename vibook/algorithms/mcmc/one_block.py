"""Move the hyperparameters g and the latent field x in one block (Knorr-Held and Rue, 2002).

Under Laplace's transport a state is (g, u). A jump proposes a new g and keeps u, so the field
follows at once, however far its scale has moved. HMC then moves u at that g. Neither needs the
transport's derivative in g.
"""

import math
from typing import NamedTuple

import numpy as np

from vibook.algorithms.mcmc.hmc import Chains
from vibook.algorithms.mcmc.rounds import Failures, Plan, State, move
from vibook.core.arrowhead import Points
from vibook.core.normal import Values
from vibook.core.thresholds import BULK, ROUND
from vibook.transports.base import Compose, Pulled
from vibook.transports.laplace import Laplace

_FREEDOM = 4  # of Student's t
_ALONG_AXES = 0.25  # the share of Cauchy noise: a scale that may be zero has one long thin tail
_LOCAL = 0.25  # the share of jumps that are a random walk, which goes where no centre has been
_STRIDE = 1.5  # of that walk, in the kernels' widths
_NEAR = 2.0  # nats: jumps that are so much too rare still leave within a round or so


class Proposal(NamedTuple):
    """For g: a mixture of heavy-tailed kernels, all of one shape, about draws that chains have made.

    No chain uses its own draws, since that would hurry it out of the tails.
    """

    centres: Points
    root: np.ndarray
    usable: np.ndarray = np.ones((1, 1), bool)  # by chain and centre

    @classmethod
    def of(cls, shared: Points, by_chain: np.ndarray) -> "Proposal":
        chains, length, count = by_chain.shape
        centres = np.vstack([shared, *by_chain])
        owners = np.append(np.full(len(shared), -1), np.repeat(np.arange(chains), length))
        width = (len(centres) / 8) ** (-1 / (count + 4))  # Scott's rule, for correlated draws
        root = np.linalg.qr(centres - centres.mean(0), mode="r").T / np.sqrt(len(centres))
        return cls(centres, width * root, owners != np.arange(chains)[:, None])

    def noise(self, count: int, rng: np.random.Generator) -> Points:
        shape = count, len(self.root)
        scales = np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))
        student = scales * rng.standard_normal(shape) @ self.root.T
        cauchy = rng.standard_cauchy(shape) * self._conditional_sd
        return np.where(rng.random((count, 1)) < _ALONG_AXES, cauchy, student)

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        chosen = np.argmax(self.usable * rng.random((count, len(self.centres))), 1)
        return self.centres[chosen] + self.noise(count, rng)

    def log_prob(self, g: Points) -> Values:
        gaps, sd, power = (
            g[:, None] - self.centres,
            self._conditional_sd,
            (_FREEDOM + g.shape[1]) / 2,
        )
        whitened = gaps @ np.linalg.inv(self.root).T
        volume = abs(np.linalg.det(self.root)) * (_FREEDOM * np.pi) ** (g.shape[1] / 2)
        peak = math.gamma(power) / math.gamma(_FREEDOM / 2) / volume
        student = peak * (1 + np.vecdot(whitened, whitened) / _FREEDOM) ** -power
        cauchy = 1 / np.prod(np.pi * (sd + gaps**2 / sd), axis=2)
        return np.log((student + _ALONG_AXES * (cauchy - student)).mean(1, where=self.usable))

    @property
    def _conditional_sd(self) -> np.ndarray:
        return 1 / np.linalg.norm(np.linalg.inv(self.root), axis=0)


def run_round(plan: Plan, laplace: Laplace, proposal: Proposal, state: State, thin: int) -> State:
    """As for HMC alone, except that the state's points are the density's own."""
    rng, z = plan.noise, state.chains.points
    here = laplace(z[:, laplace.given])
    inner = State.of(plan.density, Compose((here,)), here.inverse(z), state.step_size)
    inner = inner._replace(length=state.length, transitions=state.transitions)
    points, values, origin = np.empty((ROUND, *z.shape)), np.empty((ROUND, len(z))), 0 * z[0]
    for index in range(ROUND * thin):
        g, (u, old, _) = z[:, laplace.given], inner.chains
        local = rng.random(len(g)) < _LOCAL
        walked = g + _STRIDE * proposal.noise(len(g), rng)
        there = laplace(new := np.where(local[:, None], walked, proposal.sample(len(g), rng)))
        chains = Chains(u, *Pulled(plan.density, there)(u))
        back = np.where(local, 0, proposal.log_prob(g) - proposal.log_prob(new))
        taken = np.log(rng.random(len(g))) < chains.values - old + back
        here = here.moved(taken, there)
        inner = inner._replace(transport=Compose((here,)), chains=inner.chains.moved(taken, chains))

        before, inner = inner.failures.divergent, move(plan, inner)
        z, log_det, _ = here.forward(inner.chains.points)
        origin += (inner.failures.divergent - before) * z.mean(0)
        points[index // thin], values[index // thin] = z, inner.chains.values - log_det
    return inner._replace(
        transport=state.transport,
        chains=Chains(z, values[-1], 0 * z),
        visited=(points, values),
        failures=Failures(origin, *inner.failures[1:]),
    )


def reaches(laplace: Laplace, proposal: Proposal, state: State, point: np.ndarray) -> bool:
    """Whether the chains visit the region about this point as often as they should.

    They do if its field is an ordinary one for its g, and jumps to that g are proposed often
    enough for its mass and are taken about as often as Laplace's method foresees.
    """
    density, z = laplace.curvature.density, state.chains.points
    points = np.tile(point, (len(z), 1))
    g, new = z[:, laplace.given], points[:, laplace.given]
    here, there = laplace(g), laplace(new)

    def log_odds(u: Points) -> float:
        gain = Pulled(density, there)(u)[0] - Pulled(density, here)(u)[0]
        return float(np.median(gain + proposal.log_prob(g) - proposal.log_prob(new)))

    u = here.inverse(z)
    ordinary = there.settled.all() and np.abs(there.inverse(points)).max() < BULK
    foreseen, actual = log_odds(0 * u), log_odds(u)
    print("reach", there.settled.all(), np.abs(there.inverse(points)).max(), foreseen, actual)
    return bool(ordinary and max(foreseen, actual) < _NEAR and actual > foreseen - _NEAR)
