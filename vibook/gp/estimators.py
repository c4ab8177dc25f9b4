"""Sparse Gaussian processes for a user's own arrays, in scikit-learn's style."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin
from sklearn.utils.multiclass import check_classification_targets

from vibook import storage
from vibook.core.randomness import generator
from vibook.deep.bayesian.predictive import normal_log_density
from vibook.deep.inputs import as_rows, require_amounts, require_counts
from vibook.deep.labels import Classifier, one_each
from vibook.deep.units import Units
from vibook.gp.base import SparseGP
from vibook.gp.likelihoods import Gaussian, Probit


@dataclass(eq=False, repr=False)
class SparseGPRegressor(RegressorMixin, SparseGP):
    """y = f(x) + Gaussian noise, where f has a Gaussian process prior about the mean of y.

    Up to 16,384 rows it climbs Titsias's collapsed bound by L-BFGS. With more it runs SVGP on
    minibatches, and ends with an exact pass over all the rows.

    Args:
        inducing: the number of inducing points, whose places are learned; or an array of places,
            which stay. With no more distinct rows than this, the fit is the exact GP's.
        kernel: ``"rbf"``, ``"matern52"`` or ``"matern32"``, from the smoothest to the roughest.
        lengthscale: one number, or one for each column, in X's units. Learned by default.
        amplitude: the prior sd of f, in y's units. Learned by default.
        noise: the sd of y about f, in y's units. Learned by default.
        batch_size: the rows of each step. If it is all of them, the fit is by L-BFGS.
        tol: the gain, in nats a row, below which the bound counts as level.
        max_iter: the most steps, of either kind.
        random_state: a seed, a NumPy generator, or None for NumPy's global state.

    Attributes:
        elbo_: the lower bound on log p(y | X), with all constants.
        trace_term_: the nats that the bound pays for what the inducing points cannot represent.
    """

    noise: float | None = field(default=None, kw_only=True)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from ``X``, of shape (rows, columns), and one number for each row."""
        X, y = self._training_rows(X, y, y_numeric=True)
        values = as_rows(y[:, None], "y").astype(float)
        self._f_units = shift, scale = Units.of(values, shared=False, name="y")
        self._learn(X, ((values - shift) / scale).T, Gaussian(), self.noise)
        return self

    @property
    def noise_(self) -> float:
        """The sd of y about the function."""
        return float(self._fitted.noise * self._f_units.scale[0])

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, if asked, its standard deviation with the noise included."""
        mean, sd = self.predict_latent(X)
        return (mean, np.hypot(sd, self.noise_)) if return_std else mean

    def log_likelihood(self, X: Any, y: Any) -> np.ndarray:
        """The predictive log density of each row's ``y``, in y's own units."""
        mean, sd = self.predict(X, return_std=True)
        return normal_log_density(one_each(y, len(mean)).astype(float), mean, sd)

    def sample_functions(self, X: Any, count: int = 1, random_state: Any = 0) -> np.ndarray:
        """Joint draws of f at the rows, of shape (count, rows). The cost is cubic in the rows."""
        require_counts(count=count)
        x, process, q = self._standard(X), self._process, self._q
        features = process.features(x)[0]
        prior = process.amplitude**2 * process.correlation(x, x)[0]
        covariance = prior - features.T @ q.explained[0] @ features
        draws = generator(random_state).multivariate_normal(
            q.mean[0] @ features, covariance, count, check_valid="ignore", method="eigh"
        )
        return self._f_units.original(draws)

    def _check_settings(self) -> None:
        super()._check_settings()
        require_amounts(noise=1 if self.noise is None else self.noise)


@dataclass(eq=False, repr=False)
class SparseGPClassifier(Classifier, SparseGP):
    """p(second class | x) = Φ(f(x)), with the settings of ``SparseGPRegressor`` but ``noise``.

    The prior's mean is the probit of the class's frequency. With more than two classes, each has a
    function that sets it against the rest. These share the kernel and the inducing points, and
    ``elbo_`` is the sum of their bounds.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from ``X``, of shape (rows, columns), and a number or string for each row."""
        X, y = self._training_rows(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only the class {y[0]}, and a fit needs at least two.")
        chosen = codes == np.arange(len(self.classes_))[-self._functions() :, None]
        offset = special.ndtri(chosen.mean(1))
        self._f_units = Units(offset, np.ones_like(offset))
        self._learn(X, np.where(chosen, np.int8(1), np.int8(-1)), Probit(offset))
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of ``predict_proba``, finite even where that underflows."""
        mean, sd = self._marginals(X)
        margin = mean / np.hypot(1, sd)  # E[Φ(f)] = Φ(margin)
        if self._functions() == 1:
            margin = np.hstack([-margin, margin])
        return special.log_softmax(special.log_ndtr(margin), axis=1)

    def _functions(self) -> int:
        storage.require(np.ndim(self.classes_) == 1, "the classes are not a list")
        return len(self.classes_) if len(self.classes_) > 2 else 1
