"""Put checked draws, their guide and their verdict together."""

import numpy as np
from numpy.typing import ArrayLike

from vibook.core.normal import Normal
from vibook.core.thresholds import ELBO_NOISE
from vibook.diagnostics.importance import pareto_khat
from vibook.fitting.auto.precision import Arrays, imprecise, too_noisy
from vibook.fitting.outcome import Outcome
from vibook.fitting.posterior import Posterior
from vibook.fitting.verdict import Verdict
from vibook.fitting.warm_start import Warm


def assembled(
    posterior: Posterior,
    sites: Arrays,
    errors: Arrays,
    so_far: Verdict,
    guide: Normal,
    history: ArrayLike,
    warm: Warm,
) -> Outcome:
    """The verdict ``so_far`` gains the sampler's evidence, and what the widths' ``errors`` say."""
    (log_evidence, error), log_weights = posterior.log_evidence, posterior.guide_weights
    assert log_weights is not None
    known = not so_far.faults and error < ELBO_NOISE
    lines = *posterior.evidence, *so_far.evidence, *imprecise(sites, errors)
    return Outcome(
        draws=sites,
        source=posterior.source,
        verdict=Verdict(lines, (*so_far.faults, *too_noisy(errors))),
        guide=guide,
        history=np.array(history),
        elbo=float(log_weights.mean()),
        khat=pareto_khat(log_weights),
        log_evidence=log_evidence if known else None,
        log_evidence_error=error if known else None,
        chains=posterior.chains,
        warm=warm,
    )
