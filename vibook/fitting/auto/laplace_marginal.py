"""Laplace's approximation of the hyperparameters' marginal posterior (Tierney and Kadane, 1986).

    log p(g | data) ≈ log p(g, mode(g), data) − log |det F(g)| + constant.

It is explored by adaptive multiple importance sampling (Cornuet et al., 2012).
"""

import numpy as np
from scipy.optimize import minimize

from vibook.algorithms.mcmc.proposal import Proposal
from vibook.core.arrowhead import Points
from vibook.core.checkpoints import checkpointed
from vibook.core.normal import Values
from vibook.core.thresholds import BATCH, LEAST_SAMPLE, MOST_CUT, MOST_TRIES, NEGLIGIBLE_NATS
from vibook.transports.laplace import Conditionals, Laplace

_AT_ONCE = 4 * BATCH


@checkpointed
def explore(
    laplace: Laplace, rng: np.random.Generator, limit: float
) -> tuple[Points, Points] | None:
    """Modes at many values of g, and draws of g.

    None if the marginal is not covered by the ``limit`` on gradients, or has mass where Newton's
    method fails: chains would shun that region and never know it.
    """
    density, given = laplace.curvature.density, laplace.given
    g = laplace.known[:, given]
    g += _peak(laplace, g.mean(0), g.std(0)) - g.mean(0)
    weights, proposals = np.full(len(g), 1 / len(g)), []
    modes, heights, settled = np.empty((0, density.dim)), np.empty(0), np.empty(0, bool)
    for _ in range(2 * MOST_TRIES):
        proposals.append(Proposal.of(rng.choice(g, _AT_ONCE, p=weights)))
        found = laplace(proposals[-1].sample(_AT_ONCE, rng))
        heights = np.append(heights, _log_marginal(laplace, found))
        modes, settled = np.vstack([modes, found.modes]), np.append(settled, found.settled)
        if settled.mean() < 0.5:
            return None
        g, good = modes[:, given], settled & (heights > heights.max() - NEGLIGIBLE_NATS)
        if good.sum() > BATCH:
            laplace = laplace._replace(known=modes[good][-LEAST_SAMPLE:])
        # Every draw so far counts, as one from the mixture of all the proposals.
        log_weights = heights - np.logaddexp.reduce([each.log_prob(g) for each in proposals])
        for power in 0.7 ** np.arange(2 * MOST_TRIES):  # tempered, while few of them count
            weights = np.exp(power * (log_weights - log_weights.max()))
            weights /= weights.sum()
            if (ess := 1 / (weights @ weights)) > BATCH + 2 * len(given):
                break

        if (power == 1 and ess > 2 * _AT_ONCE) or density.gradients > limit:
            break
    if power < 1 or weights @ ~settled > MOST_CUT:
        return None
    return laplace.known, rng.choice(g, 2 * _AT_ONCE, p=weights)


def _log_marginal(laplace: Laplace, found: Conditionals) -> Values:
    return laplace.curvature.density(found.modes)[0] - [each.log_det for each in found.factors]


def _peak(laplace: Laplace, start: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """By differences. A funnel can hold both the guide and short chains far from it."""
    steps = np.vstack([0 * start, np.eye(len(sd)), -np.eye(len(sd))])

    def fall(t: np.ndarray) -> tuple[float, np.ndarray]:
        heights = _log_marginal(laplace, laplace(start + sd * (t + steps / 2)))
        return -heights[0], np.nan_to_num(np.subtract(*np.split(heights[1:], 2)[::-1]))

    options = {"maxfun": 2 * MOST_TRIES, "maxls": MOST_TRIES // 2, "gtol": 0.1}
    return start + sd * minimize(fall, 0 * start, jac=True, method="L-BFGS-B", options=options).x
