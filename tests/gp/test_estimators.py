"""scikit-learn's conventions, saving, awkward data, errors and cost."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import vibook
from vibook.gp import SparseGPClassifier, SparseGPRegressor, process

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = np.sin(2 * X[:, 0]) + 0.1 * RNG.normal(size=60)
KINDS = {SparseGPRegressor: Y, SparseGPClassifier: np.where(Y > 0, "up", "down")}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learn_accepts(kind):
    check_estimator(kind(6, tol=0.05))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_estimator_predicts_the_same(kind, tmp_path):
    table = pd.DataFrame(X, columns=["a", "b"])
    model = kind(table[:9], "matern52", random_state=np.random.default_rng(1))
    model.fit(table, KINDS[kind]).save(tmp_path / "gp")
    loaded = vibook.load(tmp_path / "gp")
    assert type(loaded) is kind and loaded.elbo_ == model.elbo_
    np.testing.assert_array_equal(*(m.log_likelihood(table, KINDS[kind]) for m in (model, loaded)))
    np.testing.assert_allclose(loaded.inducing_points_, X[:9])
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(table[["b", "a"]])
    with pytest.raises(vibook.LoadError, match="takes no model"):
        vibook.load(tmp_path / "gp", model)


def test_units_do_not_change_the_fit():
    plain = SparseGPRegressor(10, tol=1e-6).fit(X, Y)
    other = SparseGPRegressor(10, tol=1e-6).fit(X * [1e6, 1e-6] + [1e9, 0], 1e3 * Y - 5)
    assert other.elbo_ + len(Y) * np.log(1e3) == pytest.approx(plain.elbo_, abs=0.01)
    assert other.lengthscale_[0] == pytest.approx(1e6 * plain.lengthscale_[0], rel=0.02)
    assert plain.lengthscale_[1] > 10 * plain.lengthscale_[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch_size", [None, 30])
@pytest.mark.parametrize(
    ("x", "y"),
    [(X, np.full(60, 3.0)), (X, X @ [1, 2]), (X * [1, 0], np.sin(X[:, 0])), (X > 0, X[:, 0] > 0)],
    ids=["constant y", "a plane", "a constant column", "repeated rows"],
)
def test_data_with_no_noise_are_interpolated(x, y, batch_size):
    mean, sd = SparseGPRegressor(20, batch_size=batch_size).fit(x, y).predict(x, return_std=True)
    assert np.abs(mean - y).max() < 0.02 and np.all((sd > 0) & (sd < 0.05))


@pytest.mark.filterwarnings("error")
def test_separable_classes_leave_doubt_only_at_the_boundary():
    model = SparseGPClassifier(20).fit(X, X[:, 0] > 0)
    low, middle, high = model.predict_proba([[-1, 0], [0, 0], [1, 0]])[:, 1]
    assert low < 0.02 and 0.1 < middle < 0.9 and high > 0.98


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("inducing", each) for each in (0, 2.5, None, np.ones((4, 3)), [[np.nan, 1]])),
        *(("lengthscale", each) for each in (-1, [1, 2, 3], "long")),
        ("kernel", "cubic"),
        ("amplitude", 0),
        ("noise", np.inf),
        ("noise", 1e-30),
        ("batch_size", 0),
        ("tol", -1),
        ("max_iter", 0),
        ("random_state", -1),
    ],
)
def test_a_bad_setting_is_named_and_leaves_no_fit(name, value):
    model = SparseGPRegressor(5).fit(X, Y)
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_bad_outcomes_are_named():
    with pytest.raises(ValueError, match="only the class"):
        SparseGPClassifier().fit(X, np.ones(60))
    with pytest.raises(ValueError, match="row 7 holds"):
        SparseGPRegressor().fit(X, np.where(np.arange(60) == 7, 999_999, Y))
    with pytest.raises(ValueError, match="60 rows and y has 1"):
        SparseGPRegressor(5).fit(X, Y).log_likelihood(X, [0.0])


@pytest.mark.parametrize("batch_size", [None, 20])
def test_stopping_early_is_reported(batch_size):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = SparseGPRegressor(5, max_iter=3, batch_size=batch_size).fit(X, Y)
    assert (model.converged_, model.n_iter_) == (False, 3)


def test_ten_times_the_rows_take_no_more_than_their_share(monkeypatch):
    seen, features = [], process.Process.features
    monkeypatch.setattr(
        process.Process, "features", lambda self, x: seen.append(len(x)) or features(self, x)
    )
    costs = []
    for rows in (20_000, 200_000):
        x = np.random.default_rng(0).normal(size=(rows, 2))
        y = np.sin(x[:, 0]) + x[:, 1]
        seen.clear()
        tracemalloc.start()
        SparseGPRegressor(32).fit(x[:, :1], y).predict(x[:, :1])
        costs.append((sum(seen), tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    assert costs[1][0] < 4 * costs[0][0]
    assert costs[1][1] < 200_000 * 32 * 8 / 3  # a third of what all the features would take


@pytest.mark.parametrize("kind", KINDS)
def test_masked_values_are_not_read_as_data(kind):
    y, model = KINDS[kind], kind(inducing=4).fit(X, KINDS[kind])
    hidden_x, hidden_y = np.ma.masked_equal(X, X[3, 1]), np.ma.array(y, mask=np.arange(60) == 5)
    for call in (model.log_likelihood, kind().fit):
        with pytest.raises(ValueError, match=r"X holds masked values \(first: row 3"):
            call(hidden_x, y)
        with pytest.raises(ValueError, match=r"y holds masked values \(first: row 5"):
            call(X, hidden_y)


def test_inducing_points_need_the_columns_in_order():
    table = pd.DataFrame(X, columns=["a", "b"])
    model = SparseGPRegressor(inducing=table[:4]).fit(table, Y)
    np.testing.assert_allclose(model.inducing_points_, X[:4])
    with pytest.raises(ValueError, match="inducing has the columns"):
        SparseGPRegressor(inducing=table[["b", "a"]][:4]).fit(table, Y)
