"""Match the outcomes that a user hands over with an estimator's predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from vibook.core.masks import require_unmasked


def one_each(y: Any, rows: int) -> np.ndarray:
    """``y`` as a vector with an entry for each row."""
    require_unmasked(y=y)
    values = column_or_1d(y)
    if len(values) != rows:
        raise ValueError(f"x has {rows} rows and y has {len(values)}: they must match.")
    return values


class Classifier(ClassifierMixin):
    """What follows from ``predict_log_proba``, which has a column for each of ``classes_``."""

    classes_: np.ndarray
    predict_log_proba: Callable[..., np.ndarray]

    def predict_proba(self, x: Any) -> np.ndarray:
        """The predictive probability of each of ``classes_``, for each row."""
        return np.exp(self.predict_log_proba(x))

    def predict(self, x: Any) -> np.ndarray:
        """The most probable class."""
        best = self.predict_log_proba(x).argmax(1)
        return self.classes_[best]

    def log_likelihood(self, x: Any, y: Any) -> np.ndarray:
        """The predictive log probability of each row's label."""
        log_p = self.predict_log_proba(x)
        labels = one_each(y, len(log_p))
        if unseen := set(labels.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"y has the class {unseen.pop()!r}, which the fit never saw.")
        return log_p[np.arange(len(labels)), np.searchsorted(self.classes_, labels)]
