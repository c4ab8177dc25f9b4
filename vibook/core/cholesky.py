"""Factors F of a precision matrix Q = F Fᵀ: dense, sparse, or either with a term of low rank.

Where Q is not positive definite, F is that of a nearby matrix which is.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from vibook.core.arrowhead import map_eigenvalues

type Vector = np.ndarray


class Factor(Protocol):
    @property
    def log_det(self) -> float:
        """Of F."""

    def spread(self, u: Vector, /) -> Vector:
        """F⁻ᵀ u, which has the precision Q if u is standard normal."""

    def whiten(self, x: Vector, /) -> Vector:
        """Fᵀ x, which undoes that."""

    def pull_back(self, gradient: Vector, /) -> Vector:
        """F⁻¹ g: from a gradient in x to one in u."""


class DenseFactor:
    def __init__(self, precision: np.ndarray) -> None:
        self._lower, failed = lapack.dpotrf(precision, lower=True)
        if failed:
            sizes = np.sqrt(np.abs(precision.diagonal()) + 1e-15 * np.abs(precision).max() + 1e-100)
            scale = np.outer(sizes, sizes)
            mended = scale * map_eigenvalues(precision / scale, lambda w: np.abs(w) + 1e-9)
            self._lower = lapack.dpotrf(mended, lower=True)[0]
        self.log_det = float(np.log(self._lower.diagonal()).sum())

    def spread(self, u: Vector) -> Vector:
        return blas.dtrsv(self._lower, u, lower=True, trans=1)

    def whiten(self, x: Vector) -> Vector:
        return x @ self._lower

    def pull_back(self, gradient: Vector) -> Vector:
        return blas.dtrsv(self._lower, gradient, lower=True)


class SparseFactor:
    """Of a matrix already in a good order. Without pivoting, Q = Uᵀ D⁻¹ U, where D = diag(U)."""

    def __init__(self, precision: csc_array) -> None:
        lu = splu(precision, "NATURAL", 0, 1, 1, {"SymmetricMode": True})
        self._solve, self._upper = lu.solve, lu.U
        self._lower, pivots = self._upper.T, self._upper.diagonal()
        self._scale, self._signs = np.abs(pivots) ** -0.5, np.sign(pivots)
        self.log_det = -float(np.log(self._scale).sum())

    def spread(self, u: Vector) -> Vector:
        return self._solve(self._lower @ (self._scale * u))

    def whiten(self, x: Vector) -> Vector:
        return self._signs * self._scale * (self._upper @ x)

    def pull_back(self, gradient: Vector) -> Vector:
        return self._scale * (self._upper @ self._solve(gradient))


class UpdatedFactor(NamedTuple):
    """F (I + Wᵀ diag(scales − 1) W), for orthonormal rows W."""

    factor: Factor
    directions: np.ndarray
    scales: Vector

    @classmethod
    def of(cls, factor: Factor, rows: np.ndarray, middle: np.ndarray) -> "UpdatedFactor":
        """The factor of F Fᵀ + rowsᵀ middle rows."""
        basis, triangle = np.linalg.qr(np.transpose([*map(factor.pull_back, rows)]))
        values, vectors = np.linalg.eigh(triangle @ middle @ triangle.T)
        return cls(factor, (basis @ vectors).T, np.abs(1 + values) ** 0.5)

    @property
    def log_det(self) -> float:
        return self.factor.log_det + float(np.log(self.scales).sum())

    def spread(self, u: Vector) -> Vector:
        return self.factor.spread(self._scaled(u, -1))

    def whiten(self, x: Vector) -> Vector:
        return self._scaled(self.factor.whiten(x), 1)

    def pull_back(self, gradient: Vector) -> Vector:
        return self._scaled(self.factor.pull_back(gradient), -1)

    def _scaled(self, x: Vector, power: int) -> Vector:
        return x + (self.directions @ x * (self.scales**power - 1)) @ self.directions
