"""Recover a sparse symmetric matrix from its products with a few vectors (Curtis et al., 1974).

Columns that share no row can be added together and told apart afterwards, so one vector serves
them all: they have one colour. The fullest columns, the border, have a colour each.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array, diags_array, eye_array
from scipy.sparse.linalg import splu

from vibook.core.thresholds import SEVERAL


class Sparsity(NamedTuple):
    """A pattern whose coordinates are reordered so that its Cholesky factor stays sparse."""

    order: np.ndarray  # the old coordinates, in their new order; the border is last
    border: int
    colours: np.ndarray
    sources: csc_array  # where each entry is to be found in the flattened products
    flops: float  # to factorise it

    @classmethod
    def of(cls, nonzero: csr_array) -> "Sparsity":
        size = nonzero.shape[0]
        links = csr_array((nonzero + nonzero.T + eye_array(size)) > 0, dtype=float)
        degrees = np.diff(links.indptr)
        by_degree = np.argsort(degrees, kind="stable")
        # The rest need about as many colours as the fullest of them has entries.
        border = int(np.argmin(np.arange(size) + degrees[by_degree][::-1].clip(SEVERAL)))
        inner = by_degree[: size - border]
        fewest_fill, heights = _minimum_degree(links[inner][:, inner])
        order = np.concatenate([inner[fewest_fill], by_degree[size - border :]])
        links = links[order][:, order]
        colours = _colours(links[: len(inner), : len(inner)])
        colours = np.concatenate([colours, colours.max() + 1 + np.arange(border)])

        rows, columns = links.nonzero()
        corner = np.mgrid[len(inner) : size, len(inner) : size].reshape(2, -1)
        outside = np.minimum(rows, columns) < len(inner)
        rows, columns = np.hstack([[rows[outside], columns[outside]], corner])
        at = colours[np.maximum(rows, columns)] * size + np.minimum(rows, columns)
        sources = coo_array((at + 1, (rows, columns))).tocsc()  # a zero would be dropped
        flops = np.sum((heights + border) ** 2.0) + border**3 / 3
        return cls(order, border, colours, sources, float(flops))

    @property
    def probes(self) -> np.ndarray:
        """A row for each colour, with the border's last."""
        return 1.0 * (self.colours == np.arange(self.colours.max() + 1)[:, None])

    def matrix(self, products: np.ndarray) -> csc_array:
        """From the matrix's product with each of the probes."""
        sources = self.sources
        entries = products.ravel()[sources.data - 1]
        return csc_array((entries, sources.indices, sources.indptr), sources.shape)


def _minimum_degree(links: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """An order of elimination, and the number of entries in each column of the factor."""
    dominant = csc_array(diags_array(links.sum(0) + 1) - links)
    lu = splu(dominant, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    return np.argsort(lu.perm_c), np.diff(lu.L.indptr)


def _colours(links: csr_array) -> np.ndarray:
    """Greedily: each column takes the first colour that no column sharing a row with it has."""
    sharing = links @ links
    colours = np.full(links.shape[0], -1)
    for column, others in enumerate(np.split(sharing.indices, sharing.indptr[1:-1])):
        taken = np.bincount(colours[others] + 1, minlength=len(others) + 2)[1:] > 0
        colours[column] = np.argmin(taken)
    return colours
