"""Move the hyperparameters g and the latent field x in one block (Knorr-Held and Rue, 2002).

Under Laplace's transport a state is (g, u). A jump proposes a new g and keeps u, so the field
follows at once, however far its scale has moved. HMC then moves u at that g. Neither needs the
transport's derivative in g.
"""

import numpy as np

from vibook.algorithms.mcmc.hmc import Chains
from vibook.algorithms.mcmc.proposal import Proposal
from vibook.algorithms.mcmc.rounds import Failures, Plan, State, move
from vibook.core.arrowhead import Points
from vibook.core.thresholds import BULK, ROUND
from vibook.transports.base import Compose, Pulled
from vibook.transports.laplace import Laplace

_NEAR = 2.0  # nats: jumps that are so much too rare still leave within a round or so


def run_round(plan: Plan, laplace: Laplace, proposal: Proposal, state: State, thin: int) -> State:
    """As for HMC alone, except that the state's points are the density's own."""
    rng, z = plan.noise, state.chains.points
    here = laplace(z[:, laplace.given])
    inner = State.of(plan.density, Compose((here,)), here.inverse(z), state.step_size)
    inner = inner._replace(length=state.length, transitions=state.transitions)
    points, values, origin = np.empty((ROUND, *z.shape)), np.empty((ROUND, len(z))), 0 * z[0]
    for index in range(ROUND * thin):
        (new, back), (u, old, _) = proposal.jump(z[:, laplace.given], rng), inner.chains
        chains = Chains(u, *Pulled(plan.density, there := laplace(new))(u))
        taken = np.log(rng.random(len(z))) < chains.values - old + back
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
    return bool(ordinary and max(foreseen, actual) < _NEAR and actual > foreseen - _NEAR)
