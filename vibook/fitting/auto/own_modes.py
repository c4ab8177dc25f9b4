"""Groups with modes of their own: M of them make 2^M modes, which are summed at the cost of M + 1.

Each other peak of a coordinate is laid over its main one by a shift and a scale, and holds its
responsibility's share of the density. Given the rest, the groups are independent, so the sum over
every choice of peaks is a product of sums. That is a density with one mode and the same evidence.
Each of its draws then picks its peaks by their exact odds.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vibook.algorithms.natural import ascend, average, draw_noise
from vibook.core.arrowhead import Points
from vibook.core.normal import Normal, Values
from vibook.core.thresholds import BATCH, CHUNK, MOST_TRIES
from vibook.fitting.auto.correction import correct
from vibook.fitting.checks.multimodality import Search, find_modes
from vibook.fitting.checks.scan import Peaks
from vibook.fitting.posterior import STRATIFIED, Posterior
from vibook.targets.density.evaluator import Derived, Evaluator
from vibook.targets.density.parts import Rows
from vibook.targets.model.structure import ModelStructure
from vibook.targets.validation.memory import DRAWS


class Overlaid(Derived):
    """A model's density, with these peaks laid over the guide's."""

    def __init__(self, density: Evaluator, guide: Normal, peaks: Peaks) -> None:
        super().__init__(density)
        self.at, self.budgets = peaks.coordinates, density.budgets * min(len(peaks.at), MOST_TRIES)
        self.varied, self.owner = np.unique(self.at, return_inverse=True)
        self._stretch = peaks.widths / guide.conditional_sd[self.at]
        self._shift = peaks.at - self._stretch * guide.mean[self.at]
        # A Gaussian kernel for each varied coordinate's main peak, and then for each other peak.
        self._centre = np.r_[guide.mean[self.varied], peaks.at]
        self._sd = np.r_[guide.sd[self.varied], self._stretch * guide.sd[self.at]]
        self._log_height = np.r_[0 * self.varied, peaks.log_masses] - np.log(self._sd)
        self._column = np.r_[: len(self.varied), self.owner]
        self._groups = self._column == np.arange(len(self.varied))[:, None]

    def __call__(self, points: Points, rows: Sequence[Rows] = ()) -> tuple[Values, Points]:
        parts = [self._summed(chunk, rows)[:2] for chunk in self._chunks(points)]
        values, gradients = map(np.concatenate, zip(*parts, strict=True))
        return np.fmax(values, -np.inf), np.nan_to_num(gradients)

    def unfolded(self, points: Points, rng: np.random.Generator) -> Points:
        """Draws of the model's own density, from draws of this one."""
        chances = np.vstack([self._summed(chunk)[2] for chunk in self._chunks(points)])
        scores = np.log(chances) + rng.gumbel(size=chances.shape)
        return self._moved(points, self._images(points), scores)[0]

    def folded(self, points: Points) -> Points:
        """Where these points of the model's density lie in this one."""
        places = points[:, self.varied[self._column]]
        back = (points[:, self.at] - self._shift) / self._stretch
        return self._moved(points, back, self._responsibilities(places)[0])[0]

    def is_exact(self, points: Points, rng: np.random.Generator) -> bool:
        """Whether moving many coordinates changes the density by the sum of each move's change."""
        scores = rng.random((len(points), len(self._column)))
        moved, chosen = self._moved(points, self._images(points), scores)
        values = self._each_moved(points)[0]
        changes = values[:, 1:] - values[:, :1]
        rises = np.where(chosen, changes, 0).sum(1)
        return np.allclose(self.whole(moved)[0], values[:, 0] + rises, rtol=1e-9, atol=1e-3)

    def _chunks(self, points: Points) -> list[Points]:
        return np.array_split(points, min(-(-points.size * len(self.at) // CHUNK), len(points)))

    def _images(self, points: Points) -> Points:
        return self._shift + self._stretch * points[:, self.at]

    def _moved(self, points: Points, images: Points, scores: Points) -> tuple[Points, np.ndarray]:
        """Each coordinate at its image for the peak of highest score; and which peaks those are."""
        best = np.where(self._groups, scores[:, None], -np.inf).argmax(2)
        moved = points.copy()
        places = np.hstack([points[:, self.varied], images])
        moved[:, self.varied] = np.take_along_axis(places, best, 1)
        return moved, (best[:, self._column] == np.arange(scores.shape[1]))[:, len(self.varied) :]

    def _each_moved(self, points: Points, rows: Sequence[Rows] = ()) -> tuple[Values, Points]:
        """The density at each point, and then with one coordinate at a time at another peak."""
        copies = np.repeat(points[:, None], len(self.at) + 1, 1)
        copies[:, np.arange(len(self.at)) + 1, self.at] = self._images(points)
        values, gradients = self.whole(copies.reshape(-1, self.dim), rows)
        return values.reshape(copies.shape[:2]), gradients.reshape(copies.shape).copy()

    def _summed(self, points: Points, rows: Sequence[Rows] = ()) -> tuple[Values, Points, Points]:
        """The log density, its gradient, and each peak's chance."""
        (values, gradients), mains = self._each_moved(points, rows), len(self.varied)
        gradients[:, np.arange(len(self.at)) + 1, self.at] *= self._stretch
        logs, slopes = self._responsibilities(
            np.hstack([points[:, self.varied], self._images(points)])
        )
        logs[:, mains:] += values[:, 1:] - values[:, :1] + np.log(self._stretch)
        slopes[:, mains:] *= self._stretch
        grouped = np.where(self._groups, logs[:, None], -np.inf)
        totals = np.logaddexp.reduce(grouped, 2)
        log_chances: np.ndarray = logs - totals[:, self._column]
        chances = np.exp(log_chances)
        changes = gradients[:, 1:] - gradients[:, :1]
        gradient = gradients[:, 0] + np.einsum("nm,nmd->nd", chances[:, mains:], changes)
        gradient[:, self.varied] += (chances * slopes) @ self._groups.T
        return values[:, 0] + totals.sum(1), gradient, chances

    def _responsibilities(self, places: Points) -> tuple[Points, Points]:
        """For each peak, the log of its share at its own column of ``places``, and that slope."""
        scores = (places[..., None] - self._centre) / self._sd
        logs = np.where(self._groups[self._column], self._log_height - scores**2 / 2, -np.inf)
        logs -= np.logaddexp.reduce(logs, 2, keepdims=True)
        slopes = -scores / self._sd
        own_log, own_slope = (np.diagonal(x, axis1=1, axis2=2).copy() for x in (logs, slopes))
        return own_log, own_slope - np.vecdot(np.exp(logs), slopes)


@np.errstate(all="ignore")
def sample_own_modes(
    structure: ModelStructure,
    density: Evaluator,
    guide: Normal,
    search: Search,
    rng: np.random.Generator,
    draws: int,
) -> Posterior | None:
    """None unless the scan's peaks are independent, and are all the modes that there are."""
    overlaid, noise = Overlaid(density, guide, search.peaks), draw_noise(guide.root.pattern, rng)
    if not overlaid.is_exact(guide.sample(BATCH, rng)[0], rng):
        return None
    ascent = ascend(overlaid, guide, noise)
    hints = [*overlaid.folded(np.array([mode.guide.mean for mode in search.modes]))]
    left = find_modes(structure, overlaid, ascent, noise, rng, hints=hints)
    if left.modes or left.faults:
        return None
    fitted = average(overlaid, ascent, rng, steps=4).guide
    posterior = correct(overlaid, fitted, rng, draws, precision=DRAWS)
    posterior.offsets = overlaid.unfolded(fitted.mean + posterior.offsets, rng) - guide.mean
    sites = ", ".join(density.target.layout.sites_at(overlaid.varied))
    posterior.evidence.append(
        f"{len(overlaid.varied)} coordinates of {sites} have modes of their own. Those were summed "
        "out for the checks above, and then drawn by their exact odds."
    )
    return replace(posterior, source=STRATIFIED, guide_weights=None, tuned=None)
