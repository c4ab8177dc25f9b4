"""The first tier: fit many data sets side by side, and pass only those that raise no doubt at all.

It flags nothing. Whatever the default fit would look into, such as a second peak, a step, a heavy
tail or slow chains, sends that data set to the default fit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vibook.core.devices import Placement
from vibook.core.normal import Normal
from vibook.core.thresholds import BATCH, DISTANCES, LEAST_SAMPLE, MOST_CUT
from vibook.diagnostics.importance import bridge_evidence
from vibook.fitting.auto.assembly import assembled
from vibook.fitting.auto.precision import growth, too_noisy, width_errors_by_site
from vibook.fitting.checks.multimodality import has_steps, other_starts
from vibook.fitting.checks.scan import scan
from vibook.fitting.checks.tails import improper_tails, missed_tails
from vibook.fitting.checks.undefined import undefined_nearby
from vibook.fitting.many.chains import by_hmc
from vibook.fitting.many.peaks import has_other_peak, laplace
from vibook.fitting.many.weights import adapt, by_weights
from vibook.fitting.outcome import Outcome
from vibook.fitting.posterior import STUDENT, Posterior
from vibook.fitting.verdict import Verdict
from vibook.fitting.warm_start import leave
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.density.prior import scattered
from vibook.targets.density.stack import Stack
from vibook.targets.density.tail_probe import probe_tails
from vibook.targets.model.structure import ModelStructure

_STARTS = 2 * BATCH


class Member(NamedTuple):
    structure: ModelStructure
    density: Evaluator
    rng: np.random.Generator


class Candidate(NamedTuple):
    """Draws that weights or chains vouch for, of a posterior with no second peak in sight."""

    guide: Normal
    posterior: Posterior


@np.errstate(all="ignore")
def side_by_side(members: Sequence[Member], placement: Placement) -> list[Candidate | None]:
    """The work that is vectorised. It runs no model, so several threads may do it at once."""
    stack = Stack([member.density.target for member in members], placement)
    structures, densities, rngs = (np.fromiter(each, object) for each in zip(*members, strict=True))
    q, passed = laplace(stack, np.array([scattered(s, BATCH, rng) for s, _, rng in members]))
    if len(left := np.flatnonzero(passed)):
        starts = np.array([other_starts(structures[i], q.one(i), _STARTS, rngs[i]) for i in left])
        left = left[~has_other_peak(stack[left], q.some(left), starts)]
    found: list[Candidate | None] = [None] * len(members)
    if not len(left):
        return found

    own, q, rngs = stack[left], q.some(left), rngs[left]
    posteriors = np.full(len(left), None)
    if (even := adapt(own, q, rngs)).any():
        posteriors[even] = by_weights(own[even], q.some(even), rngs[even])
    if (rest := ~posteriors.astype(bool)).any():
        matched = q.some(rest)
        posteriors[rest] = by_hmc(own[rest], matched, structures[0].layout, rngs[rest])
        q.mean[rest], q.root[rest] = matched

    noise = np.array([rng.standard_normal((LEAST_SAMPLE, stack.dim)) for rng in rngs])
    for row, (posterior, values) in enumerate(zip(posteriors, own.values(q(noise)), strict=True)):
        if posterior:
            posterior.guide_weights = values - (guide := q.one(row)).log_prob_of(noise[row])
            found[left[row]] = Candidate(guide, posterior)
    for density, count in zip(densities, stack.gradients, strict=True):
        density.gradients += int(count)
    return found


@np.errstate(all="ignore")
def judged(member: Member, candidate: Candidate, evidence: Sequence[str]) -> Outcome | None:
    """The default fit's remaining checks, on one data set. None unless it passes them all."""
    (structure, density, rng), (guide, posterior) = member, candidate
    peaks, scanned, rugged, _ = scan(structure, density, density.work, guide)
    if len(peaks.at) or rugged or scanned < guide.dim or has_steps(density, guide, rng):
        return None
    tails, offsets = probe_tails(density, guide, rng), posterior.offsets
    # Student's t has no draws so far out.
    unreached = posterior.source == STUDENT and tails.variance_beyond(DISTANCES[1]).max() > MOST_CUT
    at_guide: Any = posterior.guide_weights
    density.undefined = int(np.isinf(at_guide).sum())  # a wall, or NaN?
    if (
        unreached
        or tails.polynomial
        or improper_tails(tails, structure.layout)
        or missed_tails(density, guide, tails, offsets, rng)
        or undefined_nearby(structure, density, guide.mean, offsets)
    ):
        return None
    sites = density.constrain(offsets, rng, guide.mean)
    errors = width_errors_by_site(density, posterior, sites)
    if growth(density, sites, errors, density.gradients) > 1 or too_noisy(errors):
        return None
    if (at_chains := posterior.log_weights) is not None:
        posterior.log_evidence = bridge_evidence(at_guide, at_chains, posterior.chains)
    searched = f"Other modes were sought from {_STARTS} starts, and along every coordinate."
    verdict, history = Verdict((searched, *evidence)), at_guide.mean(keepdims=True)
    return assembled(posterior, sites, errors, verdict, guide, history, leave(density, guide))
