"""A trained estimator of the posterior, for any observation."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from vibook import storage
from vibook.core.counts import whole_number
from vibook.deep.held_out import Training
from vibook.deep.perceptron import Perceptron
from vibook.deep.units import Units
from vibook.diagnostics.calibration import Calibration
from vibook.families.splines import AutoregressiveSpline
from vibook.fitting.verdict import Fault, UnreliableFitWarning
from vibook.sbi.checks import findings
from vibook.sbi.columns import Columns, as_numbers
from vibook.sbi.flow import ConditionalFlow
from vibook.sbi.learning import JOINT, Learned, calibration_of
from vibook.sbi.network import Network
from vibook.sbi.posterior import Posterior
from vibook.sbi.supports import Space, Support
from vibook.sbi.typicality import FINDINGS, Typicality
from vibook.sbi.whitening import Warp, Whitening

KIND = "sbi.PosteriorEstimator"
_SAVED = (
    *(Learned, Space, Support, Columns, Typicality, Network, Training),
    *(Whitening, Warp, Units, ConditionalFlow, Perceptron, AutoregressiveSpline),
)


class PosteriorEstimator:
    """q(z | x) for every x that the simulator gives. ``from_simulator`` and its kin make it.

    Attributes:
        simulations: how many were run, with those held out and any that failed.
        disagreement: the mean KL divergence, in nats, to a network trained on half as many.
        training: the network's ``history``, its ``held_out`` scores, and whether it ``converged``.
    """

    def __init__(self, learned: Learned) -> None:
        self._learned, self.training = learned, learned.network.training
        self.simulations, self.disagreement = learned.simulations, learned.disagreement

    @property
    def calibration(self) -> Calibration:
        """Ranks of the true parameters, and of their joint ``log q``, on held-out simulations."""
        return calibration_of(self._learned.ranks)

    def posterior(self, observation: Any, draws: int = 4000, *, seed: int = 0) -> Posterior:
        """Draw from one observation's posterior, check it, and warn of any fault.

        ``observation`` is shaped as one simulation's data: an array, or a dictionary of them.
        """
        learned, x = self._learned, self._row(observation)
        rng = np.random.default_rng(whole_number("seed", seed, 0))
        noise = rng.standard_normal((whole_number("draws", draws, 2), learned.space.dim))
        with np.errstate(all="ignore"):  # a wild observation overflows, and is flagged
            z, _ = learned.network.push(noise, learned.network.encode(x).repeated(draws))
            found = list(findings(learned, x))
        faults = tuple(each for each in found if isinstance(each, Fault))
        if faults:
            warnings.warn("\n".join(map(str, faults)), UnreliableFitWarning, stacklevel=2)
        evidence = tuple(each for each in found if isinstance(each, str))
        return Posterior(learned.space.constrain(z), evidence, faults)

    def log_prob(self, parameters: Mapping[str, Any], observation: Any) -> np.ndarray:
        """log q of each row of ``parameters``, laid out as draws are. It makes no checks.

        It is a density of the parameters in their own units, and −∞ outside their support.
        """
        learned, x = self._learned, self._row(observation)
        z, log_det = learned.space.unconstrain(rows_of(parameters, learned.space))
        inside = np.isfinite(z).all(1)
        given = learned.network.encode(x).repeated(len(z))
        log_q = learned.network.log_prob(np.where(inside[:, None], z, 0), given)
        return np.where(inside, log_q + log_det, -np.inf)

    def save(self, path: storage.FilePath) -> None:
        """Write one file, for ``vibook.load``. It needs no simulator, and makes the same checks."""
        storage.write(path, KIND, {"learned": self._learned}, _SAVED)

    @classmethod
    def restore(cls, saved: storage.Saved, model: Any = None) -> Self:
        """What ``vibook.load`` calls."""
        contents = saved.contents(_SAVED)
        storage.require_types(contents, {"learned": Learned})
        learned = contents["learned"]
        count, width = learned.typicality.white.shape
        storage.require(learned.columns.size == width, "its data have another shape")
        storage.require_shape("a test", (count, len(FINDINGS)), learned.typicality.statistics)
        shapes = {name: each.shape for name, each in learned.space.supports.items()}
        storage.require([*learned.ranks] == [*shapes, JOINT], "its ranks are of other parameters")
        for name, support in learned.space.supports.items():
            storage.require_shape(name, support.shape, support.lower, support.upper)
            storage.require_shape(name, (count, *support.shape), learned.ranks[name])
        list(findings(learned, np.zeros((1, width))))  # which uses every array that is left
        return cls(learned)

    def _row(self, observation: Any) -> np.ndarray:
        columns = self._learned.columns
        x = columns.rows(observation, "observation")
        for column in np.flatnonzero(~np.isfinite(x[0])):
            raise ValueError(
                f"observation holds NaN, infinity or a masked value, at {columns.labels[column]}. "
                "Let the simulator leave that entry out too, and train again."
            )
        return x

    def __repr__(self) -> str:
        calibration = self.calibration
        return (
            f"A posterior estimator, from {self.simulations:,} simulations. One from half as many "
            f"differs by {self.disagreement:.3f} nats.\n"
            f"{'No fault found' if calibration.calibrated else 'NOT CALIBRATED'} on "
            f"{len(calibration.reliable):,} held-out simulations.\n"
            f"{calibration.table.to_string(float_format='{:.2g}'.format)}"
        )


def rows_of(parameters: Any, space: Space) -> dict[str, np.ndarray]:
    """The user's ``parameters``, once each is seen to have its shape after an axis of rows."""
    if not isinstance(parameters, Mapping) or not space.supports.keys() <= parameters.keys():
        raise ValueError(f"parameters must be a dictionary with the entries {[*space.supports]}.")
    values = {
        name: as_numbers(parameters[name], f"parameters[{name!r}]") for name in space.supports
    }
    rows = next(iter(values.values())).shape[:1]
    for name, each in values.items():
        if rows in ((), (0,)) or each.shape != (*rows, *space.supports[name].shape):
            raise ValueError(
                f"parameters[{name!r}] has shape {each.shape}. It needs as many rows as the "
                f"others, each of shape {space.supports[name].shape}. For one point, pass [value]."
            )
    return values
