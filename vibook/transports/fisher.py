"""The one rule by which a layer is kept: it lowers the Fisher divergence on held-out draws.

The Fisher divergence of a density from N(0, I) is E|u + ∇log p(u)|². It needs no normalising
constant, and is zero draw by draw when the two agree. Its residual is the force that HMC's
integrator does not solve exactly.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from vibook.core.arrowhead import Points
from vibook.core.normal import Normal
from vibook.core.protocols import BatchDensity
from vibook.core.thresholds import LEAST_GAIN
from vibook.targets.density.evaluator import Evaluator
from vibook.transports.base import Compose, Pulled, Transport


class Sample(NamedTuple):
    """Draws and their scores. They come chain by chain, so the last are independent of the rest."""

    points: Points
    scores: Points

    @property
    def training(self) -> "Sample":
        """The first two thirds. The others are held out."""
        return Sample(*(rows[: -(len(rows) // 3)] for rows in self))

    def beneath(self, transport: Transport) -> "Sample":
        """The same draws in the coordinates u, where z = transport(u)."""
        u = transport.inverse(self.points)
        return Sample(u, transport.forward(u)[2](self.scores))

    def residuals(self) -> Points:
        """u + ∇log p(u), once each coordinate is shifted and scaled as well as it can be."""
        points, scores = (rows - rows.mean(0) for rows in self)
        scale = np.sqrt(points.std(0) / scores.std(0)).clip(1e-6, 1e6)
        return points / scale + scores * scale


class Problem(NamedTuple):
    """What a layer is learned from, in the coordinates that the layers before it leave."""

    model: Evaluator
    density: BatchDensity
    gaussian: Normal  # which roughly whitens these coordinates
    sample: Sample
    rng: np.random.Generator

    @property
    def misfit(self) -> float:
        return divergence(self.sample.beneath(self.gaussian).residuals())

    @property
    def global_count(self) -> int:
        """How many of the first coordinates are globals, of the model and of the Gaussian."""
        return min(self.model.target.layout.global_count, self.gaussian.root.pattern.shared)


type Learner = Callable[[Problem], tuple[Transport, Normal] | None]
"""Proposes a layer, with a Gaussian that roughly whitens what lies beneath it; or nothing."""


def divergence(residuals: Points) -> float:
    """The root of the Fisher divergence on the held-out rows.

    It is a mean of log(30 + square), so that the tails count in full but no wild draw rules.
    """
    squares = np.vecdot(residuals, residuals)[-(len(residuals) // 3) :]
    mean_log = np.log1p(squares / 30).mean()
    typical = 30 * np.expm1(mean_log)
    return float(np.nan_to_num(typical, nan=np.inf) ** 0.5)


def improves(after: float, before: float) -> bool:
    return after < before - LEAST_GAIN


@np.errstate(all="ignore")
def learn_transport(learners: Iterable[Learner], problem: Problem) -> Compose:
    """Each learner's layer in turn, if it improves on those before it; then a Gaussian."""
    layers: list[Transport] = []
    best = problem.misfit
    for learn in learners:
        if proposal := learn(problem):
            layer, gaussian = proposal
            density, sample = Pulled(problem.density, layer), problem.sample.beneath(layer)
            beneath = problem._replace(density=density, gaussian=gaussian, sample=sample)
            if improves(found := beneath.misfit, best):
                layers, problem, best = [*layers, layer], beneath, found
    return Compose((*layers, problem.gaussian))
