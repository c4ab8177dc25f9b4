"""Free signs and rotations, as a factor model's loadings have: find them, apply them, undo them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vibook.core.arrays import namespace
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.density.reference import Reference
from vibook.targets.density.symmetry import MOST_LABELS, Draws, Invariance, subsets
from vibook.targets.model.structure import ModelStructure

type Place = tuple[str, int | None]  # a site's axis, or with None the whole site as one column

_NEAR = 1e-6


class Orientation(NamedTuple):
    """The density is the same if any of ``count`` columns changes sign in all these places.

    If it ``rotates``, that holds for every orthogonal map of the columns.
    """

    count: int  # type: ignore[assignment]
    places: tuple[Place, ...]
    rotates: bool = False

    def __str__(self) -> str:
        kind = "rotation" if self.rotates else "signs" if self.count > 1 else "sign"
        return f"the {kind} of {', '.join(name for name, _ in self.places)}"

    def columns(self, values: Any, axis: int | None) -> Any:
        """Some draws of one site, each as a matrix with these columns."""
        moved = values if axis is None else namespace(values).moveaxis(values, axis + 1, -1)
        return moved.reshape(len(values), -1, self.count)

    def turned(self, draws: Draws, turns: np.ndarray) -> dict[str, np.ndarray]:
        """Each draw times its own orthogonal matrix, or its own row of signs."""
        result = dict(draws)
        for name, axis in self.places:
            x = result[name]
            matrices = self._times(self.columns(x, axis), turns).astype(x.dtype)
            if axis is None:
                result[name] = matrices.reshape(x.shape)
            else:
                last = matrices.reshape(np.moveaxis(x, axis + 1, -1).shape)
                result[name] = np.ascontiguousarray(np.moveaxis(last, -1, axis + 1))
        return result

    def shuffled(self, draws: Draws, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Each draw in an orientation drawn uniformly."""
        shape = len(draws[self.places[0][0]]), *[self.count] * (1 + self.rotates)
        return self.turned(draws, self._nearest(rng.standard_normal(shape)))

    def aligned(self, draws: Draws) -> dict[str, np.ndarray]:
        """Each draw turned towards their mean, by generalised Procrustes analysis.

        The smallest site's columns end up as its principal axes, if they may rotate, and the
        largest entry of each is positive.
        """
        features = self._features(draws)
        pivot, product = features[0], "nik,il->nkl" if self.rotates else "nik,ik->nk"
        for _ in range(4):
            turns = self._nearest(np.einsum(product, features, pivot))
            pivot = self._times(features, turns).mean(0)
        name, axis = min(self.places, key=lambda place: draws[place[0]].size)
        mean = self._times(self.columns(draws[name], axis), turns).mean(0)
        if self.rotates:
            axes = np.linalg.svd(mean.T @ mean).U
            turns, mean = turns @ axes, mean @ axes
        signs = np.copysign(1, mean[np.abs(mean).argmax(0), range(self.count)])
        return self.turned(draws, turns * signs)

    def signs_matched(self, draws: Draws) -> dict[str, np.ndarray]:
        """For columns in any order: each signed as the first draw's column that is most like it."""
        features = self._features(draws)
        likeness = features.mT @ (features[0] / np.linalg.norm(features[0], axis=0))
        closest = np.take_along_axis(likeness, np.abs(likeness).argmax(2)[..., None], 2)
        return self.turned(draws, self._nearest(closest[..., 0]))

    def _features(self, draws: Draws) -> np.ndarray:
        """Every place's rows, each site in units that owe nothing to the orientation."""
        parts = (self.columns(draws[name], axis) for name, axis in self.places)
        scaled = [x / np.sqrt((x**2).mean()) for x in parts]
        return np.concatenate(scaled, axis=1)

    def _times(self, matrices: np.ndarray, turns: np.ndarray) -> np.ndarray:
        return matrices @ turns if self.rotates else matrices * turns[:, None]

    def _nearest(self, products: np.ndarray) -> np.ndarray:
        """The orthogonal matrices, or the signs, that are nearest these."""
        if not self.rotates:
            return np.copysign(1, products)
        left, _, right = np.linalg.svd(products)
        return left @ right


@np.errstate(all="ignore")
def level_at_origin(density: Evaluator) -> set[str]:
    """The sites whose sign may be free: a density that is even in them has no slope there at 0.

    It is the mean of the slopes just either side, since an even density may have a kink there.
    """
    target, point = density.target, np.random.default_rng(0).normal(0, _NEAR**2, density.dim)
    try:  # with no data in the non-centring, a score of 0 is the prior's centre
        density.update(factor=np.zeros(target.settings[1].shape))
        _, (one, other) = density.raw(np.array([point, -point]))
    finally:
        density.target = target
    sloped = np.abs(one + other) > _NEAR * (1 + np.abs(one))
    return {slot.name for slot in target.layout.slots if not sloped[slot.span].any()}


def find_orientations(
    reference: Reference, draws: Draws, params: Any, names: set[str]
) -> list[Orientation]:
    """The smallest disjoint sets of these sites whose signs the density at ``draws`` ignores."""
    keeps, rng = Invariance(reference, draws, params), np.random.default_rng(0)
    found: list[Orientation] = []
    for signs in _candidates(reference.structure, draws, names) if keeps.applies else ():
        taken = {name for each in found for name, _ in each.places}
        if any(name in taken for name, _ in signs.places):
            continue
        # One column alone changes sign in the first draw, so that no test is of the identity.
        turns = rng.choice([-1.0, 1.0], (keeps.rows, signs.count))
        turns[:2] = np.where(np.arange(signs.count), 1, -1), np.full(signs.count, -1)
        if keeps(signs.turned(draws, turns)):
            rotation = signs._replace(rotates=True)
            rotates = 1 < signs.count <= MOST_LABELS and keeps(rotation.shuffled(draws, rng))
            found.append(rotation if rotates else signs)
    return found


def _candidates(structure: ModelStructure, draws: Draws, names: set[str]) -> Iterator[Orientation]:
    """Columns before whole sites. A site that no other reads has nothing to be oriented by."""
    read = {
        parent
        for name, site in structure.sites.items()
        for parent in structure.parents[name] - {name}
        if site["type"] == "sample"
    }
    shapes = {
        slot.name: slot.shape
        for slot in structure.layout.slots
        if slot.name in read & names and slot.shape == draws[slot.name].shape[1:]
    }
    for count in sorted({length for shape in shapes.values() for length in shape if length > 1}):
        places: list[Place] = [
            (name, axis)
            for name, shape in shapes.items()
            for axis, length in enumerate(shape)
            if length == count
        ]
        for subset in subsets(places, range(1, len(shapes) + 1)):
            if len(dict(subset)) == len(subset):
                yield Orientation(count, subset)
    for subset in subsets([(name, None) for name in shapes], range(1, len(shapes) + 1)):
        yield Orientation(1, subset)
