"""Choose how far to non-centre each hierarchical coordinate: see ``model.noncentring``."""

import numpy as np

from vibook.core.arrowhead import Arrow, Points
from vibook.core.checkpoints import checkpointed
from vibook.core.normal import Normal
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.model.noncentring import Factor


@checkpointed
@np.errstate(all="ignore")
def refit_noncentring(density: Evaluator, guide: Normal, noise: Points) -> tuple[Normal, float]:
    """Refit each coordinate's data factor under the guide, and carry the guide over to match.

    Also returns how much the typical coordinate's scale changed, as a log ratio.
    """
    where = np.concatenate(
        [np.arange(s.start, s.start + s.size) for s in density.target.noncentred_slots]
    )
    points = guide(noise)
    gradients = density(points)[1][:, where]
    value, loc, scale = density.centred(points)
    _, sd = Factor(*np.asarray(density.target.settings[1])).condition(loc, scale)

    # What remains of the gradient once the prior's part is taken out, and by Stein its slope.
    data_score = gradients / sd + (value - loc) / scale**2
    weights = sd**2 / np.sum(sd**2, 0)
    stein = guide.inverse_root.transposed(noise)[:, where] / sd
    precision = np.maximum(-np.sum(weights * data_score * stein, 0), 0)
    # A factor with no curvature must not pull: it would run away as the prior widens.
    limit = 4 * (precision * np.mean(scale, 0) + np.sqrt(precision))
    pull = np.clip(np.sum(weights * data_score, 0), -limit, limit)
    pull += precision * np.sum(weights * value, 0)
    follow = _follow(data_score + precision * value, loc, precision, weights)
    factor = Factor(precision, pull - follow * np.sum(weights * loc, 0), follow)

    new_mean, new_sd = factor.condition(loc, scale)
    points[:, where] = (value - new_mean) / new_sd
    if not np.abs(points).max() < 1e100:
        return guide, 0.0
    mean = points.mean(0)
    moved = Normal(mean, Arrow.moment(guide.root.pattern, points - mean, noise))
    before = density.target
    density.update(factor=np.array(factor))
    if not np.isfinite(density(moved(noise))[0].sum() + moved.entropy):
        density.target = before
        return guide, 0.0
    change = np.log(new_sd / sd).mean(0)
    mean_square = np.mean(change**2)
    return moved, float(np.sqrt(mean_square))


def _follow(pulls: Points, loc: Points, precision: np.ndarray, weights: Points) -> np.ndarray:
    """The slope of each draw's pull in its prior location, where that explains most of it."""
    pulls, loc = (x - np.sum(weights * x, 0) for x in (pulls, loc))
    both, of_pull, of_loc = (np.sum(weights * x, 0) for x in (pulls * loc, pulls**2, loc**2))
    clear = both**2 > 0.5 * of_pull * of_loc + 1e-300
    return np.where(clear, np.clip(both / of_loc, 0, precision), 0)
