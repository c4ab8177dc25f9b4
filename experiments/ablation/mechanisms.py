"""Each mechanism of the default fit: how to tell that a fit used it, and how to switch it off."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from vibook.algorithms.mcmc import hmc
from vibook.fitting import fallbacks
from vibook.fitting.auto import correction, gaussian, hmc_schedule, latent_gaussian, noncentring
from vibook.targets.density.build import build_target
from vibook.transports import conditional_affine_fit


class Mechanism(NamedTuple):
    """A function of the package, and its stand-in. It is in use if it ever answers otherwise."""

    module: Any
    name: str
    stand_in: Callable[..., Any]
    acts: Callable[..., Any] = lambda result, *_: result is not None

    def patched(self, change: Callable[[Any], Any]) -> AbstractContextManager[Any]:
        if self.module is hmc_schedule and self.name.startswith("learn_"):
            new = [change(f) if self.name == _name(f) else f for f in hmc_schedule.LEARNERS]
            return mock.patch.object(hmc_schedule, "LEARNERS", new)
        return mock.patch.object(self.module, self.name, change(getattr(self.module, self.name)))

    def off(self) -> AbstractContextManager[Any]:
        return self.patched(lambda _: self.stand_in)

    def watched(self, report: Callable[[], Any]) -> AbstractContextManager[Any]:
        def watch(function: Any) -> Any:
            def watching(*given: Any, **named: Any) -> Any:
                result = function(*given, **named)
                if self.acts(result, *given):
                    report()
                return result

            return watching

        return self.patched(watch)


def _name(function: Any) -> str:
    return getattr(function, "__name__", "")


def _nothing(*_: Any) -> None:
    return None


MECHANISMS = {
    "Non-centring": Mechanism(
        fallbacks,
        "build_target",
        lambda structure, _: build_target(structure),
        lambda target, *_: target.noncentred_slots,
    ),
    "Non-centring that follows the prior's location": Mechanism(
        noncentring, "_follow", lambda pulls, *_: 0 * pulls[0], lambda slopes, *_: np.any(slopes)
    ),
    "Deduplicating rows": Mechanism(
        fallbacks, "deduplicated", lambda _, target: target, lambda new, _, old: new is not old
    ),
    "Minibatch with a control variate": Mechanism(gaussian, "minibatch", _nothing),
    "Importance weights in place of HMC": Mechanism(correction, "reweight", _nothing),
    "Group-mean layer": Mechanism(hmc_schedule, "learn_group_mean", _nothing),
    "Marginal layer": Mechanism(hmc_schedule, "learn_marginals", _nothing),
    "Tail layer": Mechanism(hmc_schedule, "learn_tails", _nothing),
    "Conditional affine layer": Mechanism(hmc_schedule, "learn_conditional_affine", _nothing),
    "Refining that layer in the tails": Mechanism(
        conditional_affine_fit, "_refined", lambda _, fit, *__: fit
    ),
    "Low-rank layer": Mechanism(hmc_schedule, "learn_low_rank", _nothing),
    "One block for a latent Gaussian field": Mechanism(
        latent_gaussian,
        "sample_in_one_block",
        lambda density, *_: (None, np.inf, np.empty((0, density.dim))),
        lambda found, *_: found[0],
    ),
    "Delayed rejection": Mechanism(hmc, "when", lambda *given: given[2], lambda _, due, *__: due),
}
