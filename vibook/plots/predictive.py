"""Prior and posterior predictive checks: the data among replicates of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from vibook.core.precision import in_float64
from vibook.fitting import Fit
from vibook.fitting.reuse import fitted, generator, model_call, spaced
from vibook.plots.layout import grid, one_fit, styled, with_legend, within_bulk
from vibook.plots.selection import Sites, choose_sites
from vibook.plots.style import BLUE, TRUTH, literal
from vibook.targets.data.containers import column_names
from vibook.targets.predictive.log_likelihood import Likelihood
from vibook.targets.predictive.predict import Predictive

type Statistic = Callable[[np.ndarray], Any]

STATISTICS: Mapping[str, Statistic] = {"standard deviation": np.std, "maximum": np.max}
MOST_SITES = 4
REPLICATES = (40, 200)  # the fewest and the most
NUMBERS = 4_000_000  # in all the replicates, between those limits
BINS = 30
SHADE = 0.35


@styled()
def plot_predictive(
    fit: Fit,
    *,
    sites: Sites = None,
    statistics: Mapping[str, Statistic] = STATISTICS,
    seed: int = 0,
) -> Figure:
    """The data against replicates from the fit, with a row for each observed site.

    The first panel has their histograms: the band holds 90% of the replicates in each bin. Each of
    ``statistics``, a function of a site's values as one flat array, gets a further panel. Masked
    values are left out. Without ``sites``, the four largest are shown.
    """
    _check_statistics(statistics)
    return _figure(_data_and_replicates(one_fit(fit), sites, seed), statistics, "replicates")


@styled()
def plot_prior_predictive(
    prior: Mapping[str, np.ndarray],
    data: Mapping[str, Any] | None = None,
    *,
    sites: Sites = None,
    statistics: Mapping[str, Statistic] = {"mean": np.mean, "standard deviation": np.std},
) -> Figure:
    """The data sets that a prior expects, drawn as ``plot_predictive`` draws a fit's.

    Args:
        prior: what ``vibook.prior_predictive`` returned.
        data: a dictionary or table of observations, drawn in black if named as a site is.
        sites: which to show. By default those in ``data``, or else the model's last.
        statistics: functions of a site's values, each of which gets a panel.
    """
    _check_statistics(statistics)
    if data is not None and (columns := column_names(data)) is not None:
        data = {name: data[name] for name in columns}
    if not isinstance(prior, Mapping) or not isinstance(data, Mapping | None):
        raise TypeError('Pass the result of prior_predictive, and any data as {"site": values}.')
    known = {name: np.asarray(x, float) for name, x in (data or {}).items() if name in prior}
    if data and not known:
        raise ValueError(f"data names {list(data)}, but the sites are {list(prior)}.")
    default = [*known][:MOST_SITES] or [*prior][-1:]
    pairs = {}
    for name in default if sites is None else choose_sites(sites, prior):
        replicates = prior[name].reshape(len(prior[name]), -1)
        observed = known.get(name, np.full(prior[name].shape[1:], np.nan))
        if observed.size != replicates.shape[1]:
            raise ValueError(
                f"data[{name!r}] has shape {observed.shape}, but the site has shape "
                f"{prior[name].shape[1:]}."
            )
        seen = np.isfinite(observed.ravel())
        some = replicates[: max(NUMBERS // replicates.shape[1], REPLICATES[0])]
        pairs[name] = observed.ravel()[seen], some[:, seen] if seen.any() else some
    return _figure(pairs, statistics, "prior replicates")


def _check_statistics(statistics: Any) -> None:
    if not isinstance(statistics, Mapping) or not all(map(callable, statistics.values())):
        raise TypeError('statistics must name functions, as in {"median": np.median}.')


def _figure(
    pairs: Mapping[str, tuple[Any, Any]], statistics: Mapping[str, Statistic], label: str
) -> Figure:
    """Each site has its data, which may be empty, and rows of replicates."""
    columns = 1 + len(statistics)
    figure, panels = grid(len(pairs) * columns, 2.0, min(columns, 4))
    free = iter(panels)
    for site, (data, replicates) in pairs.items():
        _histograms(panel := next(free), data, replicates)
        panel.set(xlabel=literal(site), ylabel="count")
        for name, statistic in statistics.items():
            with np.errstate(all="ignore"):
                values = np.array([statistic(each) for each in replicates], float)
                observed = statistic(data) if len(data) else None
            if values.ndim != 1:
                raise ValueError(f"Statistic {name!r} must return one number.")
            _statistic(panel := next(free), observed, values)
            panel.set_xlabel(literal(str(name)))
    legend = {"data": Line2D([], [], color=TRUTH), label: Patch(fc=BLUE, alpha=SHADE)}
    if not any(len(data) for data, _ in pairs.values()):
        del legend["data"]
    return with_legend(figure, legend)


@in_float64
def _data_and_replicates(fit: Fit, sites: Sites, seed: int) -> dict[str, tuple[Any, Any]]:
    call = model_call(fit, "plot_predictive")
    likelihood = Likelihood(call, fitted(fit))
    if not (observed := likelihood.observed):
        raise ValueError("The model observes no data, so there is nothing to replicate.")
    names = choose_sites(sites, observed)
    if sites is None:
        names = sorted(names, key=lambda name: -observed[name].size)[:MOST_SITES]
    count = np.clip(NUMBERS // sum(observed[name].size for name in names), *REPLICATES)
    predict = Predictive(call, fitted(fit), only=names)
    drawn = predict(spaced(fit, min(count, fit.count)), generator(seed))
    pairs = {}
    for name in names:
        kept = likelihood.counted[name]
        replicates = drawn[name] if kept.all() else drawn[name][:, kept]
        pairs[name] = observed[name][kept].ravel(), replicates.reshape(len(replicates), -1)
    return pairs


def _histograms(panel: Axes, data: np.ndarray, replicates: np.ndarray) -> None:
    some = replicates.ravel()[:: -(-replicates.size // 50_000)].astype(float)
    bulks = [x[within_bulk(x)] for x in (data.astype(float), some[np.isfinite(some)]) if len(x)]
    bins = int(np.clip(2 * np.sqrt(replicates.shape[1]), 8, BINS))
    edges = _edges(panel, np.concatenate(bulks), bins)
    counts, *others = (np.histogram(each.astype(float), edges)[0] for each in (data, *replicates))
    bottom, top = np.quantile(others, [0.05, 0.95], axis=0)
    panel.stairs(top, edges, baseline=bottom, fill=True, color=BLUE, alpha=SHADE, linewidth=0)
    if len(data):
        panel.stairs(counts, edges, color=TRUTH, linewidth=1.4)
    panel.set_ylim(bottom=0)


def _statistic(panel: Axes, observed: float | None, replicated: np.ndarray) -> None:
    if len(finite := replicated[np.isfinite(replicated)]):
        bulk = finite[within_bulk(finite)]
        # Rounding alone must not be spread over a histogram.
        bulk = bulk if np.ptp(bulk) > 1e-9 * np.abs(bulk).max() else np.full_like(bulk, bulk[0])
        edges = _edges(panel, bulk, 15)
        panel.stairs(*np.histogram(bulk, edges), fill=True, color=BLUE, alpha=SHADE)
    if observed is not None:
        above = np.mean(replicated > observed) + np.mean(replicated == observed) / 2
        panel.axvline(observed, color=TRUTH)
        panel.set_title(f"{above:.0%} of replicates above")
    panel.set_yticks([])
    panel.title.set_fontsize(9)
    panel.spines["left"].set_visible(False)


def _edges(panel: Axes, values: np.ndarray, bins: int) -> np.ndarray:
    """Bins that span the values, with ticks to suit. Counts get equally many numbers in each."""
    whole = bool((values == values.round()).all() and np.abs(values).max() < 1e15)
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=whole, steps=[1, 2, 2.5, 5, 10]))
    if not whole:
        return np.histogram_bin_edges(values, bins)
    width = np.ceil((np.ptp(values) + 1) / bins)
    return np.arange(values.min() - 0.5, values.max() + width, width)
