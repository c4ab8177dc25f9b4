"""The default method, in order: a Gaussian, and then the correction that its checks call for."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from vibook.core.arrowhead import Points
from vibook.core.checkpoints import checkpointed
from vibook.core.control import uninterrupted
from vibook.core.normal import Normal
from vibook.core.progress import stage
from vibook.fitting.auto.assembly import assembled
from vibook.fitting.auto.correction import Sampler
from vibook.fitting.auto.empirical_bayes import maximise_evidence, unsettled
from vibook.fitting.auto.enumerated import enumerated_posterior
from vibook.fitting.auto.gauge_fixing import Oriented, fix_gauge
from vibook.fitting.auto.gaussian import fit_gaussian
from vibook.fitting.auto.guesses import Guess
from vibook.fitting.auto.importance import ImportanceSample
from vibook.fitting.auto.precision import (
    Arrays,
    growth,
    pooled,
    width_errors_by_site,
)
from vibook.fitting.auto.strategy import attempt, first_to_pass, ways
from vibook.fitting.best_so_far import (
    offer_checked,
    offer_guide,
    offer_nothing,
    stop_unless_time_for,
)
from vibook.fitting.checks.density import check_density, density_suspected
from vibook.fitting.checks.undefined import check_failures, undefined_nearby
from vibook.fitting.outcome import Outcome, Unfinished
from vibook.fitting.posterior import OWN, Posterior
from vibook.fitting.resumption import stoppable
from vibook.fitting.verdict import Fault, Verdict
from vibook.fitting.warm_start import Warm, leave
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.density.reference import Reference
from vibook.targets.density.symmetry import FalseSymmetry
from vibook.targets.validation.memory import DRAWS


def checked_posterior(
    reference: Reference,
    density: Evaluator,
    rng: np.random.Generator,
    sampler: Sampler | None = None,
    *,
    start: Warm | None = None,
    draws: int = DRAWS,
    init: Sequence[Guess] = (),
    unfinished: Unfinished | None = None,
) -> Outcome:
    """At least ``draws`` draws. With a ``sampler`` they are its own, however good the guide is.

    ``start`` is an earlier outcome's ``warm``. It saves steps, and is ignored if it does not fit.
    With an earlier outcome's ``unfinished``, and its seed, this goes on with that run instead.
    A fit that is stopped returns its best so far.
    """
    draws, earlier = max(draws, DRAWS), unfinished or Unfinished(start, init)
    if not density.dim:
        with uninterrupted():
            return enumerated_posterior(reference, density, rng, draws)
    stages = partial(_stages, reference, density, rng, sampler, earlier.start, draws, earlier.init)

    def run() -> Outcome:
        target = density.target
        with suppress(FalseSymmetry):
            return stages(symmetries=sampler is None)
        offer_nothing()
        density.retarget(target)
        return stages(symmetries=False)

    return stoppable(run, reference.structure.call, density, rng, earlier)


def _stages(
    reference: Reference,
    density: Evaluator,
    rng: np.random.Generator,
    sampler: Sampler | None,
    start: Warm | None,
    draws: int,
    init: Sequence[Guess],
    symmetries: bool,
) -> Outcome:
    # 1. Fit a Gaussian by natural gradient, at the heaviest mode that starts and scans find. If
    # that has copies by a sign or a rotation, weigh the density towards it and fit again.
    with density_suspected(reference, density, rng):
        fitted = fit_gaussian(reference.structure, density, rng, start=start, init=init)
    oriented = Oriented(reference, reference)
    if symmetries:
        oriented = fix_gauge(reference, density, fitted.guide)
    reference, structure = oriented.reference, oriented.reference.structure
    if oriented.orientations:
        offer_guide(fitted.guide)
        start = leave(density, fitted.guide, [mode.guide for mode in fitted.search.modes])
        fitted = fit_gaussian(structure, density, rng, start=start, init=init)
    guide, history, converged, search = fitted

    # 2. Correct it: by importance weights, by HMC, mode by mode, or by tempering. A model's params
    # then move from the ELBO's maximum to the evidence's, which calls for new draws.
    density.undefined = 0  # the search has been where no draw will go
    for tries_left in (3, 2, 1, 0):
        offer_guide(guide, history, search.modes)
        stage("checking the Gaussian")
        choices = ways(reference, density, guide, search, rng, sampler, symmetries)
        posterior, way, spent = first_to_pass(density, choices, draws)
        if posterior.faults and posterior.source == OWN:  # it is improper
            break
        if not (tries_left and (moved := maximise_evidence(density, guide, posterior, rng))):
            break
        guide = moved

    # 3. Judge the draws: is the density NumPyro's own, and defined wherever they lean?
    stage("checking the draws")
    evidence, faults = _judged(reference, density, guide, posterior.offsets)
    evidence = [*oriented.evidence, search.evidence, *evidence]
    faults = faults + unsettled(structure, converged) + posterior.faults

    def outcome(posterior: Posterior, sites: Arrays, errors: Arrays) -> Outcome:
        if posterior.guide_weights is None:
            with uninterrupted():
                posterior.guide_weights = ImportanceSample(density, guide, rng).log_weights
        verdict = Verdict(tuple(evidence), tuple(faults))
        warm = leave(density, guide, [mode.guide for mode in search.modes])
        return assembled(posterior, sites, errors, verdict, guide, history, warm)

    # 4. Map them to the model's sites, and draw more if heavy tails leave an interval too noisy.
    stop_unless_time_for(len(posterior.offsets), density, guide)

    def sites_of(posterior: Posterior) -> Arrays:
        sites = density.constrain(posterior.offsets, rng, guide.mean)
        with uninterrupted():
            return dict(oriented.unfolded(density, sites, rng))

    sites = sites_of(posterior)
    errors = {} if faults else width_errors_by_site(density, posterior, sites)
    while (times := growth(density, sites, errors, spent)) > 1:
        offer_checked(partial(outcome, posterior, sites, errors))
        if not (more := attempt(way, (times - 1) * draws, posterior.tuned)) or more.faults:
            break
        sites = pooled(posterior, sites, more, sites_of(more))
        posterior, draws, spent = more, times * draws, times * spent
        errors = width_errors_by_site(density, posterior, sites)
    return outcome(posterior, sites, errors)


@checkpointed
def _judged(
    reference: Reference, density: Evaluator, guide: Normal, offsets: Points
) -> tuple[list[str], list[Fault]]:
    evidence = check_density(reference, density, guide.mean, offsets)
    evidence += check_failures(density, guide.mean, offsets)
    return evidence, undefined_nearby(reference.structure, density, guide.mean, offsets)
