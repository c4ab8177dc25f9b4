"""Fit a model to most of its data by moving the draws of its fit to all of them.

Let T be the affine map from the whole fit's Gaussian to the new one's. Draws z of the whole
posterior p become T(z), which keeps the skew and tails that HMC found, with weights in proportion
to p′(T(z)) / p(z). That is one evaluation for each draw, where new chains would take five or more.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from vibook.core.arrowhead import Points
from vibook.core.normal import Normal, Values
from vibook.core.precision import in_float64
from vibook.core.process import single_threaded_blas
from vibook.core.thresholds import LEAST_RELATIVE_ESS, LEAST_SAMPLE, MOST_CUT
from vibook.diagnostics.importance import effective_share, normalise, resample
from vibook.fitting import warm_start
from vibook.fitting.outcome import FitRecord
from vibook.fitting.posterior import CARRIED, CORRECTED, Posterior
from vibook.fitting.reuse import spaced
from vibook.fitting.run import fit_call
from vibook.fitting.verdict import Fault
from vibook.targets.data.arguments import Call
from vibook.targets.density.build import build_target
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.density.locate import locator
from vibook.targets.density.map_draws import some_draws
from vibook.targets.errors import ModelError
from vibook.targets.model.structure import read_structure
from vibook.targets.model.supports import is_direction
from vibook.targets.validation.memory import DRAWS, SINGLE_PRECISION_ABOVE


class _Uneven(Exception):
    """The new posterior has another shape, and needs chains of its own."""


def can_carry(fit: FitRecord) -> bool:
    """Only chains are worth sparing, and one map suits only one mode, with no params."""
    return (
        fit.method == "auto"
        and fit.source == CORRECTED
        and fit.reliable
        and not fit.params
        and fit.warm is not None
        and not len(fit.warm.get("modes", ()))
        and fit.count >= DRAWS
        and fit.count * len(fit.warm["mean"]) < SINGLE_PRECISION_ABOVE
    )


@dataclass(frozen=True)
class Carrier:
    """A fit, its draws in the whitened coordinates of its Gaussian, and their log densities."""

    fit: FitRecord
    whitened: Points
    log_p: Values

    @classmethod
    @in_float64
    def of(cls, fit: FitRecord, whole: Call) -> "Carrier | None":
        """``whole`` has the fit's density, in a form that shares the new fits' compilation.

        None if the draws do not give their free points back, or if the posterior has a wall: moved
        draws could stop short of the new one's, unseen.
        """
        structure = read_structure(whole)
        if any(
            n in structure.varying or is_direction(structure.sites[n]) for n in structure.ranges
        ):
            return None
        density = Evaluator(build_target(structure, structure.hierarchical))
        draws = some_draws(fit.draws, spaced(fit, fit.count - fit.count % DRAWS))
        with single_threaded_blas():
            if (guide := warm_start.resume(density, fit.warm)) is None:
                return None
            wide = guide(2 * np.random.default_rng(0).standard_normal((LEAST_SAMPLE, guide.dim)))
            if not np.isfinite(density(wide)[0]).all():
                return None
            points = locator(structure, density, draws)(draws)
            log_p = density(points)[0]
            return cls(fit, guide.inverse(points), log_p) if np.isfinite(log_p).all() else None

    def fitted(self, call: Call, seed: int) -> FitRecord | None:
        """The default fit, with all its checks. None unless the weights and those checks pass."""
        with suppress(_Uneven, ModelError):
            fit = fit_call(call, "auto", seed, start=self.fit.warm, sampler=self._sample)
            return fit if fit.reliable else None
        return None

    def _sample(
        self, density: Evaluator, guide: Normal, rng: np.random.Generator, draws: int
    ) -> Posterior:
        offsets = guide.root(self.whitened)
        if draws > len(offsets):  # the fit asks for narrower errors than the whole one has
            return Posterior(CARRIED, offsets, [], [Fault((), "There are no more draws.", "")])
        values = density(guide.mean + offsets)[0]
        share = effective_share(log_weights := values - self.log_p)
        # The largest weight stands for the mass that lies beyond the draws' reach.
        if share < LEAST_RELATIVE_ESS or normalise(log_weights).max() > MOST_CUT:
            raise _Uneven
        chosen = np.sort(resample(log_weights, len(offsets), rng))  # so still chain by chain
        evidence = f"Importance weights: an effective sample size of {share:.1%} of those draws."
        at_guide = values[chosen] - guide.log_prob_of(self.whitened[chosen])
        return Posterior(CARRIED, offsets[chosen], [evidence], [], self.fit.chains, at_guide)
