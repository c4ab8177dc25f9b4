"""Draws by tempering from the prior, for a small model with steps or with very many peaks."""

from collections.abc import Sequence

import numpy as np

from vibook.algorithms.mcmc.smc import Histograms, Population
from vibook.core.arrowhead import Points
from vibook.core.checkpoints import Checkpoint, checkpointed
from vibook.core.normal import Normal
from vibook.core.progress import stage
from vibook.core.thresholds import (
    BATCH,
    BULK,
    ELBO_NOISE,
    GRADIENT_BUDGET,
    LEAST_ESS,
    LEAST_SAMPLE,
    NEGLIGIBLE_MASS,
)
from vibook.diagnostics.chains import rank_scores
from vibook.diagnostics.importance import (
    bridge_evidence,
    importance_evidence,
    most_precise,
    normalise,
    resample,
)
from vibook.fitting.auto.folding import Folding
from vibook.fitting.posterior import TEMPERED, Posterior
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.density.prior import prior_points
from vibook.targets.model.structure import ModelStructure
from vibook.targets.validation.memory import DRAWS

_ISLANDS = 16
_SWEEPS = (2, 6, 18)  # at each stage, in each attempt


def _affordable(density: Evaluator) -> float:
    """Sweeps in the budget. A value is half a gradient; the host adds 100 numbers a coordinate."""
    each = 2 * density.dim * 2 * DRAWS * (density.work / 2 + 100 * density.dim)
    return BATCH * GRADIENT_BUDGET / each


def can_temper(density: Evaluator) -> bool:
    """The stages that it takes grow as the root of the dimension."""
    return _affordable(density) > _SWEEPS[0] * 8 * density.dim**0.5


@np.errstate(all="ignore")
def sample_by_tempering(
    structure: ModelStructure,
    density: Evaluator,
    modes: Sequence[Normal],
    folding: Folding | None,
    rng: np.random.Generator,
    draws: int,
) -> Posterior | None:
    """None if the budget runs out first. Offsets are from the first of the ``modes``.

    The particles are not told of those modes, so finding them again is a check.
    """
    guide, shape = modes[0], (_ISLANDS, -(-2 * draws // _ISLANDS))
    broad, left, stages = _broad(structure, density, modes, rng), _affordable(density), 0
    for sweeps in _SWEEPS:
        if left < stages * sweeps:
            break
        population = Population(density.values, broad, shape, rng)
        stages = _temper(population, sweeps, int(left // sweeps), "tempering from the prior")
        if population.beta < 1:
            return None
        left -= stages * sweeps
        if posterior := _concluded(population, guide, folding, rng, draws):
            return posterior if _covers(density, posterior, modes, rng) else None
    return None


@checkpointed
@np.errstate(all="ignore")
def tempered_peaks(
    structure: ModelStructure, density: Evaluator, guide: Normal, rng: np.random.Generator
) -> Points:
    """The best particle of each of the heavier islands: places to look for modes."""
    broad, shape = _broad(structure, density, [guide], rng), (_ISLANDS, 2 * DRAWS // _ISLANDS)
    population = Population(density.values, broad, shape, rng)
    most = int(_affordable(density) / _SWEEPS[0])
    _temper(population, _SWEEPS[0], most, "searching for other modes")
    best = np.arange(_ISLANDS) * shape[1] + population.log_p.reshape(shape).argmax(1)
    return population.points[best[np.argsort(-population.log_evidence)[: _ISLANDS // 2]]]


def _temper(population: Population, sweeps: int, most: int, name: str) -> int:
    """Raise β to 1, in at most so many stages. Returns how many it took."""
    stage(name, lambda: (f"temperature {1 / max(population.beta, 1e-99):.3g}", None))
    checkpoint = Checkpoint("temper")
    population.state, stages = checkpoint.restored((population.state, 0))
    while population.beta < 1 and stages < most:
        population.advance(sweeps)
        checkpoint.save((population.state, stages := stages + 1))
    stage(name)
    return stages


@checkpointed
def _broad(
    structure: ModelStructure, density: Evaluator, modes: Sequence[Normal], rng: np.random.Generator
) -> Points:
    """Draws of the prior. Where that is improper, of a Gaussian that spans the modes."""
    reach = np.max([np.abs(mode.mean) + BULK * mode.sd for mode in modes], axis=0)
    points = prior_points(structure, density, rng.normal(0, reach, (DRAWS, density.dim)), rng)
    return np.nan_to_num(points).clip(-1e100, 1e100)


def _concluded(
    population: Population,
    guide: Normal,
    folding: Folding | None,
    rng: np.random.Generator,
    draws: int,
) -> Posterior | None:
    """None unless the islands agree on the evidence, and on every location and spread."""
    points, weights = population.points, normalise(population.log_evidence)
    log_evidence = importance_evidence(population.log_evidence)
    scores = rank_scores(folding.aligned(points)[0] if folding else points)
    features = np.hstack([scores, np.abs(scores)])
    means = features.reshape(*population.shape, -1).mean(1)
    error = weights**2 @ (means - weights @ means) ** 2 / (1 - weights @ weights)
    ess = min((features.var(0) / error).min(), draws)
    if not (ess > LEAST_ESS and log_evidence[1] < ELBO_NOISE / 2):
        return None
    chosen = resample(np.repeat(population.log_evidence, population.shape[1]), draws, rng)
    evidence = (
        f"Tempered SMC, {len(points):,} particles: its {_ISLANDS} islands agree to at least "
        f"{ess:,.0f} effective draws of each coordinate's location and spread."
    )
    posterior = Posterior(TEMPERED, points[chosen] - guide.mean, [evidence], effective=ess / draws)
    posterior.log_evidence = most_precise(log_evidence, _bridged(population, chosen, rng))
    if folding:
        folding.unfold(posterior, guide, rng)
    return posterior


def _bridged(
    population: Population, chosen: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """The evidence by a bridge from the ``chosen`` particles to their marginals' product.

    The islands' own estimates have a long upper tail, so their mean is mostly too low, and by more
    than their spread shows. A histogram flatters its own sample, so other islands supply it.
    """
    islands = chosen // population.shape[1]
    q = Histograms(population.points[chosen[islands % 2 == 0]])
    drawn, held = q.sample(len(population.points), rng), chosen[islands % 2 == 1]
    at_q = population.log_density(drawn) - q.log_prob(drawn)
    at_p = population.log_p[held] - q.log_prob(population.points[held])
    return bridge_evidence(at_q, at_p, held // population.shape[1])


def _covers(
    density: Evaluator, posterior: Posterior, modes: Sequence[Normal], rng: np.random.Generator
) -> bool:
    """Each Gaussian's ELBO bounds the mass near it from below. Have the draws that much there?"""
    points: Points = modes[0].mean + posterior.offsets
    log_evidence, error = posterior.log_evidence
    for mode in modes:
        drawn, log_q = mode.sample(LEAST_SAMPLE, rng)
        least = np.exp(np.mean(density(drawn)[0] - log_q) - log_evidence - 3 * error)
        near = np.mean(np.abs(mode.inverse(points)).max(1) < BULK + 1)
        if least > 10 * NEGLIGIBLE_MASS + np.exp(ELBO_NOISE) * near:
            return False
    return True
