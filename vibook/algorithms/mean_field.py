"""Bring independent Gaussians near their optimum from afar, on one pair of draws at a time.

``natural`` needs more draws than a coordinate has neighbours, which a large model cannot afford.
Here each round fixes one antithetic pair of signs. The ELBO is then a plain function of the means,
which L-BFGS climbs in units of the sds, as a natural gradient would. Its memory outlasts the round,
and learns the few directions in which coordinates can only move together. The pair's gradients
also give each coordinate's curvature (Hutchinson's estimate), and so its next sd.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vibook.algorithms.lbfgs import Pairs, two_loop
from vibook.core.arrowhead import Points
from vibook.core.normal import LOG_TWO_PI, Values
from vibook.core.stopping import Window
from vibook.core.thresholds import (
    BULK,
    FLATTEST,
    LBFGS_MEMORY,
    MOST_TRIES,
    SHORT_CLIMB,
    WANTED_ERROR,
)

STEPS = 3  # of L-BFGS in a round; more would only fit its noise
FIRST_SD = 1e-6  # so narrow that the first curvatures are right, whatever the model's units
TOLERANCE = 0.005  # nats for each coordinate: what a mean that is off by a tenth of an sd costs

type Joint = Callable[[Points, np.ndarray], tuple[Values, Points]]
"""From points and params to log densities, and gradients in the points and then the params."""


class _Estimate(NamedTuple):
    elbo: float
    slope: np.ndarray
    curvature: np.ndarray  # of each latent, in units of its sd, so 1 at the optimum


class MeanFieldClimb:
    """It climbs in the means, the params, and for each of the ``spans`` a log factor on its sds.

    A hierarchy's scale and its effects' sds can only move together, which that factor allows.
    """

    def __init__(
        self,
        density: Joint,
        mean: np.ndarray,
        params: np.ndarray,
        spans: Sequence[slice],
        sd: np.ndarray | None = None,
    ) -> None:
        self.history: list[float] = []
        self._density, self._spans, self._cold = density, spans, sd is None
        self._dim, self._free = len(mean), len(mean) + len(params)
        self._place = np.concatenate([mean, params, np.zeros(len(spans))])
        self._units = np.full(len(self._place), FIRST_SD)  # of the means, these are the sds
        self._units[: self._dim] = FIRST_SD if sd is None else sd
        self._units[self._free :] = [(2 * (span.stop - span.start)) ** -0.5 for span in spans]
        self._pairs: Pairs = ()
        self._size = 1.0

    @property
    def mean(self) -> np.ndarray:
        return self._place[: self._dim]

    @property
    def params(self) -> np.ndarray:
        return self._place[self._dim : self._free]

    @property
    def sd(self) -> np.ndarray:
        return self._units[: self._dim]

    def steps(self, rng: np.random.Generator, valleys: bool = True) -> Iterator[bool]:
        """After each step, whether it was the last. Without ``valleys`` it ends once level."""
        for _ in range(MOST_TRIES):  # first the units
            signs = _signs(self._dim, rng)
            settled = self._rescale(self._estimate(self._place, signs), signs, rng, FLATTEST**2)
            yield False
            if settled:
                break
        if self._cold:  # or a symmetry of the start would never be broken
            shaken = self._place + np.pad(
                self.sd * _signs(self._dim, rng), (0, len(self._place) - self._dim)
            )
            if np.isfinite(self._estimate(shaken, signs).elbo):
                self._place = shaken
        # Short rounds only chase their noise, which can hide a long, flat valley. So each time that
        # they level off, a long one looks for it.
        for _ in range(MOST_TRIES):
            before = yield from self._round(STEPS, rng)
            while True:
                move = yield from self._round(STEPS, rng)
                if (move * before).max(initial=0) < BULK**2 and self._is_level():
                    break
                before = move
            move = yield from self._round(SHORT_CLIMB * valleys, rng)
            if np.abs(move).max(initial=0) < BULK**2:
                break
        yield from self._round(STEPS, rng)
        yield True

    def _round(self, steps: int, rng: np.random.Generator) -> Generator[bool, None, np.ndarray]:
        """Returns how far each global moved, in its units. The ELBO shows what the locals gain."""
        start, signs = self._place, _signs(self._dim, rng)
        if np.isfinite((now := self._estimate(start, signs)).elbo):
            self.history.append(now.elbo)
            for _ in range(steps):
                if now is (now := self._step(now, signs)):
                    break
                yield False
        move = ((self._place - start) / self._units)[: self._free]
        for span in self._spans:
            move[span] = 0
        self._rescale(now, signs, rng, FLATTEST)
        yield False
        return move

    def _is_level(self) -> bool:
        length = max(len(self.history) // 6, 2)
        if len(self.history) < 2 * length:
            return False
        earlier, last = np.reshape(self.history[-2 * length :], (2, length))
        gain, error = Window(last, None, 1).gain_over(Window(earlier, None, 1))
        # Successive differences of a steep climb pass for noise, but true noise is no larger.
        return gain < max(min(error, self._dim**0.5), TOLERANCE * self._dim)

    def _sd_at(self, place: np.ndarray) -> np.ndarray:
        sd = self.sd.copy()
        for span, factor in zip(self._spans, np.exp(place[self._free :]), strict=True):
            sd[span] *= factor
        return sd

    @np.errstate(all="ignore")
    def _estimate(self, place: np.ndarray, signs: np.ndarray) -> _Estimate:
        sd, (mean, params, _) = self._sd_at(place), np.split(place, [self._dim, self._free])
        offset = sd * signs
        values, (up, down) = self._density(np.stack([mean + offset, mean - offset]), params)
        curvature = (down - up)[: self._dim] * offset / 2
        widening = [(1 - curvature[span]).sum() for span in self._spans]
        slope = np.concatenate([(up + down) / 2, widening])
        elbo = values.mean() + np.log(sd).sum() + self._dim * (1 + LOG_TWO_PI) / 2
        return _Estimate(
            float(elbo) if np.isfinite(elbo + slope.sum()) else -np.inf, slope, curvature
        )

    @np.errstate(all="ignore")
    def _step(self, now: _Estimate, signs: np.ndarray) -> _Estimate:
        metric = self._units**2
        if self._pairs:
            _, change, rho = self._pairs[-1]
            metric *= min(1 / (rho[0] * (metric @ change[0] ** 2)), 1 / FLATTEST)
        direction = two_loop(now.slope[None], self._pairs, metric)[0]
        promised = direction @ now.slope
        for _ in range(MOST_TRIES if promised > WANTED_ERROR**2 else 0):
            move = self._size * direction
            then = self._estimate(self._place + move, signs)
            if (gain := then.elbo - now.elbo) > 1e-4 * self._size * promised:
                change = now.slope - then.slope
                if (bend := move @ change) > 0:
                    pair = move[None], change[None], np.array([1 / bend])
                    self._pairs = (*self._pairs, pair)[-LBFGS_MEMORY:]
                self._place, self._size = self._place + move, min(4 * self._size, 1)
                return then
            # To the top of the parabola through what is known.
            self._size *= np.fmax(0.5 / (1 - gain / (self._size * promised)), 0.05)
        self._pairs, self._size = self._pairs if self._size > 1e-6 else (), max(self._size, 1e-6)
        return now

    @np.errstate(all="ignore")
    def _rescale(
        self, now: _Estimate, signs: np.ndarray, rng: np.random.Generator, floor: float
    ) -> bool:
        """Newton's step for a large error, and half for a small one. Says if most were small."""
        if not np.isfinite(now.elbo):  # a draw has crossed a wall
            self._units[: self._dim] /= 2
            return False
        curvature, params = now.curvature, slice(self._dim, self._free)
        if count := len(self.params):  # they have no sd, but need units all the same
            nudge = np.zeros(len(self._place))
            nudge[params] = _signs(count, rng) * self._units[params] / 10
            change = now.slope - self._estimate(self._place + nudge, signs).slope
            curvature = np.concatenate([curvature, (100 * change * nudge)[params]])
        magnitude = np.nan_to_num(np.abs(curvature), nan=1)
        error = np.log(np.maximum(magnitude, floor))
        large = (error > 2) | (error < np.log(FLATTEST))
        self._units[: self._dim] = self._sd_at(self._place)
        self._units[: self._free] *= np.exp(-np.minimum(error, 20) / np.where(large, 2, 4))
        self._place = np.concatenate([self._place[: self._free], np.zeros(len(self._spans))])
        return bool(large.mean() < 0.1)


def _signs(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2, size=count, dtype=np.int8) * 2 - 1
