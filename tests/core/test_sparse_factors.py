"""Sparse matrices from their products, and factors of them, against dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse

from vibook.core.cholesky import DenseFactor, SparseFactor, UpdatedFactor
from vibook.core.sparsity import Sparsity


def precision(rng, size, full_columns):
    links = rng.normal(size=(size, size)) * (rng.random((size, size)) < 1.5 / size)
    links[:, :full_columns] = rng.normal(size=(size, full_columns))
    links += links.T
    return links + np.diag(np.abs(links).sum(1) + 1)


def assert_factorises(factor, matrix):
    units = np.eye(len(matrix))
    spread, whiten, pull_back = (
        np.transpose([*map(each, units)])
        for each in (factor.spread, factor.whiten, factor.pull_back)
    )
    np.testing.assert_allclose(whiten.T @ whiten, matrix, atol=1e-8)
    np.testing.assert_allclose(whiten @ spread, units, atol=1e-8)
    np.testing.assert_allclose(pull_back, spread.T, atol=1e-8)
    assert 2 * factor.log_det == pytest.approx(np.linalg.slogdet(matrix).logabsdet)


@pytest.mark.parametrize("seed", range(6))
def test_a_sparse_matrix_is_recovered_from_few_products_and_factorised(seed):
    rng = np.random.default_rng(seed)
    matrix = precision(rng, 150, full_columns=seed % 3)
    sparsity = Sparsity.of(sparse.csr_array(matrix != 0))
    matrix = matrix[np.ix_(sparsity.order, sparsity.order)]
    recovered = sparsity.matrix(sparsity.probes @ matrix)
    np.testing.assert_allclose(recovered.toarray(), matrix)
    assert sparsity.border == seed % 3
    assert len(sparsity.probes) < 20

    rows, middle = rng.normal(size=(2, 150)), np.array([[3, 1], [1, 0.5]])
    for factor in DenseFactor(matrix), SparseFactor(recovered):
        assert_factorises(factor, matrix)
        assert_factorises(UpdatedFactor.of(factor, rows, middle), matrix + rows.T @ middle @ rows)


@pytest.mark.parametrize("kind", [DenseFactor, lambda x: SparseFactor(sparse.csc_array(x))])
def test_an_indefinite_matrix_still_gives_a_change_of_variables(kind):
    factor = kind(np.array([[2.0, 3, 0], [3, 1, 1], [0, 1, -4]]))
    whiten = np.transpose([*map(factor.whiten, np.eye(3))])
    assert_factorises(factor, whiten.T @ whiten)
