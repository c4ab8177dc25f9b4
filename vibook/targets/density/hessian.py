"""The curvature of a density in some of its coordinates, as a factor of minus its Hessian.

A large Hessian is taken to be sparse but for a term of low rank. That term comes from totals over
many coordinates, such as a field's sum that is held near zero: each makes every pair interact.
With the totals held fixed, the rest is sparse.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from vibook.core.arrowhead import Points
from vibook.core.cholesky import DenseFactor, Factor, SparseFactor, UpdatedFactor
from vibook.core.compiled import batches, even_size
from vibook.core.sparsity import Sparsity
from vibook.core.thresholds import CHEAP_DENSE, CHUNK, DENSE_LIMIT, MOST_TRIES
from vibook.targets.density.compiling import is_faster_in_turn
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.jaxpr.second_derivatives import curvature_products, moving_share

_PRODUCTS_IN_A_GRADIENT = 3  # they share the model's exponentials and logarithms, and one call
_WORK_A_COLUMN = 800  # of a sparse factor's bookkeeping
_FLOPS_IN_WORK = 30, 1.5  # dense and sparse: what is done in the time that a model reads a number


class Products:
    """Minus the Hessian in the coordinates ``free``, times vectors over all the coordinates."""

    def __init__(self, density: Evaluator, free: np.ndarray) -> None:
        self.density, self._program = density, density.target.density.placed.program
        self._held = frozenset(np.delete(range(density.dim), free).tolist())
        self._each = moving_share(self._program, self._held) / _PRODUCTS_IN_A_GRADIENT
        self._in_turn = is_faster_in_turn(density.target.density.placed)
        # One size, so one compilation: all that a dense Hessian needs, or what a sparse one may.
        most = len(free) if len(free) <= CHEAP_DENSE else MOST_TRIES
        self.at_once = even_size(most, max(4 * CHUNK // density.work, 1))

    def gradients(self, count: int) -> int:
        """As many as cost what so many products do."""
        return 1 + int(count * self._each)

    def __call__(self, point: np.ndarray, vectors: Points, totals: Any) -> Points:
        target, size = self.density.target, self.at_once
        self.density.count(self.gradients(len(vectors)))
        totals = np.full(len(vectors), totals, float)
        pairs = zip(batches(vectors, size), batches(totals, size), strict=True)
        at = partial(curvature_products, self._program, self._held, self._in_turn, point)
        parts = [at(*pair, *target.settings, *target.density.data) for pair in pairs]
        return np.concatenate([*map(np.asarray, parts)])[: len(vectors)]


class Curvature:
    """In the coordinates ``free``, in that order. As it stands, it is dense."""

    def __init__(self, products: Products, free: np.ndarray) -> None:
        self._set_up(products, free, np.eye(len(free)), 1, len(free) ** 3 / 3 / _FLOPS_IN_WORK[0])

    def _set_up(
        self, products: Products, free: np.ndarray, probes: Points, totals: Any, work: float
    ) -> None:
        self.density, self.free, self._products = products.density, free, products
        self._probes, self._totals = _spread(probes, free, self.density.dim), totals
        self._factorising = int(work / self.density.cost)
        self.gradients = products.gradients(len(probes)) + self._factorising  # a factor's cost

    def __call__(self, point: np.ndarray) -> Factor | None:
        """None where the Hessian is not finite, or is singular."""
        products = self._products(point, self._probes, self._totals)[:, self.free]
        self.density.count(self._factorising)
        factor = self._factor(products) if np.abs(products).max() < 1e150 else None
        return factor if factor and np.isfinite(factor.log_det) else None

    def _factor(self, products: Points) -> Factor | None:
        return DenseFactor(products)


class SparseCurvature(Curvature):
    def __init__(
        self, products: Products, free: np.ndarray, sparsity: Sparsity, left_out: Points
    ) -> None:
        """The orthonormal rows ``left_out`` span what the sparse part lacks."""
        self._sparsity, self._rows = sparsity, left_out
        probes = np.vstack([sparsity.probes, left_out])
        totals = np.arange(len(probes)) >= len(probes) - len(left_out) - sparsity.border
        work = sparsity.flops / _FLOPS_IN_WORK[1] + _WORK_A_COLUMN * len(free)
        self._set_up(products, free, probes, totals, work)

    def left_out(self, point: np.ndarray, rng: np.random.Generator) -> Points:
        """The Hessian less its sparse part, times some random vectors, in units of the whole."""
        vectors = rng.standard_normal((2 * MOST_TRIES, len(self.free)))
        probes = np.vstack([self._probes, _spread(vectors, self.free, len(point))])
        totals = np.append(self._totals, np.ones(len(vectors)))
        products = self._products(point, probes, totals)[:, self.free]
        whole = products[-len(vectors) :]
        return (whole - vectors @ self._sparsity.matrix(products)) / np.linalg.norm(whole)

    def _factor(self, products: Points) -> Factor | None:
        matrix, rows = self._sparsity.matrix(products), self._rows
        try:
            factor = SparseFactor(matrix)
        except RuntimeError:  # a pivot is zero
            return None
        if not len(rows):
            return factor
        middle = (products[-len(rows) :] - (matrix @ rows.T).T) @ rows.T
        return UpdatedFactor.of(factor, rows, middle) if np.isfinite(factor.log_det) else None


def find_curvature(
    density: Evaluator, point: np.ndarray, free: np.ndarray, rng: np.random.Generator
) -> Curvature | None:
    """In the cheaper form, by the pattern at a typical ``point``. None if neither is affordable."""
    products = Products(density, free)
    dense = Curvature(products, free) if len(free) <= DENSE_LIMIT else None
    if len(free) <= CHEAP_DENSE or (nonzero := _nonzero(products, point, free)) is None:
        return dense
    sparsity = Sparsity.of(nonzero)
    if sparsity.colours.max() * len(free) > CHUNK:
        return dense
    free = free[sparsity.order]
    sparse = SparseCurvature(products, free, sparsity, np.empty((0, len(free))))
    _, sizes, rows = np.linalg.svd(np.nan_to_num(sparse.left_out(point, rng)), full_matrices=False)
    if sizes[-1] > 1e-10:
        return dense
    sparse = SparseCurvature(products, free, sparsity, rows[sizes > 1e-10])
    return dense if dense and dense.gradients < sparse.gradients else sparse


def _nonzero(products: Products, point: np.ndarray, free: np.ndarray) -> csr_array | None:
    """With the totals held fixed. None if there are too many entries for it to be sparse."""
    parts, entries = [], 0
    for chosen in np.array_split(free, -(-len(free) // products.at_once)):
        units = _spread(np.eye(len(chosen)), chosen, len(point))
        parts.append(csr_array(products(point, units, 0)[:, free] != 0))
        if (entries := entries + parts[-1].nnz) > min(CHUNK, len(free) ** 2 / 4):
            return None
    return vstack(parts)


def _spread(rows: Points, at: np.ndarray, dim: int) -> Points:
    full = np.zeros((len(rows), dim))
    full[:, at] = rows
    return full
