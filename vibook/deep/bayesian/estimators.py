"""Bayesian networks for a user's own arrays, in scikit-learn's style."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import special
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from vibook import storage
from vibook.deep.bayesian.base import BayesianNetwork
from vibook.deep.bayesian.predictive import Predictive
from vibook.deep.inputs import as_rows, require_amounts
from vibook.deep.labels import Classifier
from vibook.deep.units import Units
from vibook.diagnostics.importance import log_mean_exp


@dataclass(eq=False, repr=False)
class BayesianRegressor(RegressorMixin, BayesianNetwork):
    """Regression with a predictive distribution. The data are standardised for you.

    Args:
        hidden: the width of each hidden layer; ``()`` for a linear model.
        method: ``"svgd"``, ``"backprop"``, ``"dropout"``, ``"vogn"`` or ``"nuts"``.
        activation: ``"relu"`` or ``"tanh"``.
        gain: the prior sd of each bias, and of each weight times √fan-in. Learnt by default.
        noise: the sd of y about the function, in y's units. Learnt by default.
        dropout: the chance that ``"dropout"`` drops a hidden unit.
        draws: how many networks make a prediction; for ``"svgd"``, the particles.
        chains: for ``"nuts"``.
        steps: of training; an upper limit where cross-validation chooses. Like ``batch_size``,
            it grows with the data by default.
        random_state: a seed, a NumPy generator, or None for NumPy's global state.
        seed: an integer that, if given, is used in place of ``random_state``.
    """

    noise: float | None = field(default=None, kw_only=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, x: Any, y: Any) -> Self:
        """Learn from ``x``, of shape (rows, columns), and ``y``, (rows,) or (rows, outputs)."""
        if y is None:
            raise ValueError("BayesianRegressor requires y to be passed, but the target y is None.")
        y = y.toarray() if issparse(y) else np.asanyarray(y)
        if y.ndim not in (1, 2):
            raise ValueError(f"y must be (rows,) or (rows, outputs), not of shape {y.shape}.")
        rows, values = self._table(x, y), as_rows(y[:, None] if y.ndim == 1 else y, "y")
        units = Units.of(values, shared=False, name="y")
        require_amounts(noise=1 if self.noise is None else self.noise)
        noise = None if self.noise is None else self.noise / units.scale
        self._learn(x, rows, units.standard(values), values.shape[1], noise=noise)
        self.y_units_ = Units(*(part.reshape(y.shape[1:]) for part in units))
        return self

    @property
    def noise_(self) -> np.ndarray:
        """Each draw's standard deviation of y about its function."""
        check_is_fitted(self, "draws_")
        noise, scale = self.network_.noise(self.network_.scales(self.draws_)), self.y_units_.scale
        return noise.reshape(-1, *scale.shape) * scale

    def predictive(self, x: Any) -> Predictive:
        """The distribution of y at each row: its mean, spread, intervals, density and draws."""
        functions = np.concatenate([self._functions(block) for block in self._outputs(x)], axis=1)
        return Predictive(functions, self.noise_[:, None])

    def predict(self, x: Any) -> np.ndarray:
        """The predictive mean."""
        return np.concatenate([self._functions(block).mean(0) for block in self._outputs(x)])

    def log_likelihood(self, x: Any, y: Any) -> np.ndarray:
        """The predictive log density of each row's ``y``, in y's own units."""
        return self.predictive(x).log_prob(y)

    def _check_learned(self) -> None:
        super()._check_learned()
        storage.require_types(vars(self), {"y_units_": Units})
        shape, outputs = self.y_units_.shift.shape, self.network_.sizes[-1]
        storage.require_shape(
            "y_units_", (outputs,) if shape or outputs > 1 else (), *self.y_units_
        )
        storage.require(not self.network_.classifies, "the network is a classifier's")

    def _functions(self, outputs: np.ndarray) -> np.ndarray:
        return self.y_units_.original(outputs if self.y_units_.shift.ndim else outputs[..., 0])


@dataclass(eq=False, repr=False)
class BayesianClassifier(Classifier, BayesianNetwork):
    """Classification, with the settings of ``BayesianRegressor`` other than ``noise``."""

    def fit(self, x: Any, y: Any) -> Self:
        """Learn from ``x``, of shape (rows, columns), and a number or string for each row."""
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        rows = self._table(x, codes)
        if len(classes) < 2:
            raise ValueError(f"y has only the class {classes[0]}, and a fit needs at least two.")
        self._learn(x, rows, codes.astype(np.int32), len(classes), classifies=True)
        self.classes_ = classes
        return self

    def probability_draws(self, x: Any) -> np.ndarray:
        """Each draw's probabilities, (draws, rows, classes), whose spread is epistemic."""
        return special.softmax(np.concatenate(list(self._outputs(x)), axis=1), axis=2)

    def predict_log_proba(self, x: Any) -> np.ndarray:
        """The logarithm of ``predict_proba``, finite even where that underflows."""
        logs = (special.log_softmax(block, axis=2) for block in self._outputs(x))
        return np.concatenate([log_mean_exp(block) for block in logs])

    def _check_learned(self) -> None:
        super()._check_learned()
        suits = self.network_.classifies and self.classes_.shape == self.network_.sizes[-1:]
        storage.require(suits, "the network does not give a probability for each class")
