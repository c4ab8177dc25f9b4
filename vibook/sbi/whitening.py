"""The fixed maps that bring simulations near N(0, I), so that a network learns only the rest."""

from typing import NamedTuple

import numpy as np

from vibook.core.outliers import SAMPLED_ROWS
from vibook.deep.units import Units

LEAST_GAIN = 0.15  # nats a row, for which a column is worth warping
LEAST_VARIANCE = 1e-8  # in any direction, of standardised columns
FARTHEST = 50.0  # sds, at which an input is cut off, so that one row cannot swamp a held-out score
_SHARES = (0.05, 0.2, 0.5, 0.8)  # of the distances from a centre that lie within a warp's width


class Warp(NamedTuple):
    """Standardises each column, after asinh((x − centre) / width) if its tails are heavy."""

    centre: np.ndarray
    width: np.ndarray  # zero where a column is left straight
    units: Units

    @classmethod
    def of(cls, rows: np.ndarray, name: str, one_sided: bool = False) -> "Warp":
        """If ``one_sided``, the centre may be an extreme, which makes the warp a logarithm."""
        # With the extremes, since one wild value that the sample missed would set the scale.
        sample = np.vstack([rows[:SAMPLED_ROWS], rows.min(0), rows.max(0)])
        found = np.transpose([_best_warp(column, one_sided) for column in sample.T])
        bent = cls(found[0], found[1], Units.none(rows.shape[1:])).standard(rows)
        return cls(found[0], found[1], Units.of(bent, shared=False, name=name, screened=True))

    def standard(self, rows: np.ndarray) -> np.ndarray:
        bent, at = np.array(rows, float), self.width > 0
        bent[:, at] = np.arcsinh((bent[:, at] - self.centre[at]) / self.width[at])
        return (bent - self.units.shift) / self.units.scale

    def original(self, standard: np.ndarray) -> np.ndarray:
        rows, at = self.units.original(standard), self.width > 0
        rows[:, at] = self.centre[at] + self.width[at] * np.sinh(rows[:, at])
        return rows

    def log_det(self, rows: np.ndarray) -> np.ndarray:
        """Of ``standard``, at each row."""
        at = self.width > 0
        offsets, width = rows[:, at] - self.centre[at], self.width[at]
        slopes = np.hypot(offsets, width)
        return -np.log(slopes).sum(1) - self.units.log_volume


@np.errstate(over="ignore", divide="ignore")
def _best_warp(column: np.ndarray, one_sided: bool) -> tuple[float, float]:
    """The centre and width under which a Gaussian gives the column the highest likelihood."""
    best, least = (0.0, 0.0), np.log(column.std()) - LEAST_GAIN
    for centre in np.quantile(column, [0.5, 0, 1] if one_sided else [0.5]):
        offsets = column - centre
        if len(distances := np.abs(offsets[offsets != 0])):
            for width in np.quantile(distances, _SHARES):
                stretch = np.arcsinh(offsets / width).std() * np.hypot(offsets, width)
                loss = np.log(stretch).mean()
                if loss < least:
                    best, least = (centre, width), loss
    return best


def whitener(centred: np.ndarray, least: float = LEAST_VARIANCE) -> np.ndarray:
    """The symmetric matrix that gives these rows unit covariance, and moves them least."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return axes / np.sqrt(np.maximum(variances, least)) @ axes.T


class Whitening(NamedTuple):
    """The data whitened, and the parameters as the whitened residuals of a regression on them.

    So an untrained flow is the linear Gaussian posterior, which is exact for such a model.
    """

    parameters: Warp
    data: Warp
    data_root: np.ndarray  # from standardised data to whitened
    slopes: np.ndarray  # from whitened data to standardised parameters
    root: np.ndarray  # upper triangular, from whitened residuals to residuals

    @classmethod
    def of(cls, z: np.ndarray, x: np.ndarray) -> "Whitening":
        parameters, data = Warp.of(z, "the parameters"), Warp.of(x, "the data", one_sided=True)
        z, x = parameters.standard(z), data.standard(x)
        data_root = whitener(x)
        x = x @ data_root
        slopes = np.linalg.lstsq(x.T @ x, x.T @ z, rcond=1e-3)[0]
        residuals = z - x @ slopes
        covariance = residuals.T @ residuals / (len(z) - x.shape[1] - 1)
        root = np.linalg.cholesky(covariance + 1e-14 * np.eye(z.shape[1]), upper=True)
        return cls(parameters, data, data_root, slopes, root)

    def white(self, x: np.ndarray) -> np.ndarray:
        return self.data.standard(x) @ self.data_root

    def inputs(self, x: np.ndarray) -> np.ndarray:
        """What the encoder reads: the regression's predictions, then the whitened data."""
        white = self.white(x).clip(-FARTHEST, FARTHEST)
        return np.hstack([white @ self.slopes, white])

    def residuals(self, z: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.root.T, (self.parameters.standard(z) - predictions).T).T

    def original(self, residuals: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.parameters.original(predictions + residuals @ self.root)

    def log_det(self, z: np.ndarray) -> np.ndarray:
        """Of ``residuals``, at each row."""
        return self.parameters.log_det(z) - np.log(self.root.diagonal()).sum()
