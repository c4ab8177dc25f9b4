"""Draws from the prior, against closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from scipy import stats

import vibook
from vibook.plots import plot_prior_predictive

EXPOSURE = np.array([0.5, 1.0, 4.0])


def counts(exposure, y=None):
    rate = sample("rate", dist.Gamma(3.0, 2.0))
    numpyro.deterministic("wait", 1 / rate)
    with numpyro.plate("row", len(exposure)):
        sample("y", dist.Poisson(rate * exposure), obs=y)


def follows(draws, exact):
    """The gap between the two distribution functions, at the draws, is that of chance."""
    values, seen = np.unique(draws, return_counts=True)
    return np.abs(seen.cumsum() / len(draws) - exact.cdf(values)).max() < 1.95 / len(draws) ** 0.5


def check_counts(drawn):
    assert list(drawn) == ["rate", "wait", "y"] and drawn["y"].dtype.kind == "i"
    assert follows(drawn["rate"], stats.gamma(3, scale=0.5))
    for row, exposure in enumerate(EXPOSURE):
        assert follows(drawn["y"][:, row], stats.nbinom(3, 2 / (2 + exposure)))
    np.testing.assert_allclose(drawn["wait"], 1 / drawn["rate"])
    assert np.cov(drawn["rate"], drawn["y"][:, 2])[0, 1] == pytest.approx(4 * 3 / 4, rel=0.15)


@pytest.mark.parametrize("y", [None, np.array([90, 90, 90])])
def test_counts_are_negative_binomial_whether_or_not_data_are_given(y):
    check_counts(vibook.prior_predictive(counts, pd.Series(EXPOSURE), y))


def test_a_hierarchy_and_a_series_have_their_exact_covariances():
    def model(y):
        start = sample("start", dist.Normal(0, 2))

        def step(level, y):
            level = sample("level", dist.Normal(level, 1))
            return level, sample("y", dist.Normal(level, 0.5), obs=y)

        scan(step, sample("first", dist.Normal(start, 1)), y)

    drawn = vibook.prior_predictive(model, np.full(3, 50.0), draws=20_000)
    steps = np.arange(1, 4)
    exact = 5 + np.minimum.outer(steps, steps) + 0.25 * np.eye(3)
    np.testing.assert_allclose(np.cov(drawn["y"].T), exact, rtol=0.04)


def test_a_seed_gives_its_own_draws_and_many_rows_give_fewer():
    first, again, other = (
        vibook.prior_predictive(counts, EXPOSURE, draws=9, seed=seed)["y"] for seed in (1, 1, 2)
    )
    assert first.shape == (9, 3) and (first == again).all() and (first != other).any()
    assert vibook.prior_predictive(counts, np.ones(100_000))["y"].shape == (256, 100_000)
    with pytest.raises(ValueError, match="draws must be"):
        vibook.prior_predictive(counts, EXPOSURE, draws=0)


def penalised():
    numpyro.factor("penalty", -(sample("a", dist.Normal()) ** 2))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (penalised, "'penalty' adds a term"),
        (lambda: sample("c", dist.Normal(), obs=sample("a", dist.Normal())), "'c' adds a term"),
        (lambda: sample("a", dist.ImproperUniform(dist.constraints.real, (), ())), "proper prior"),
        (lambda: sample("a", dist.Normal().mask(False)), "'a' has a scaled or masked prior"),
        (handlers.scale(lambda: sample("a", dist.Normal()), 2.0), "'a' has a scaled"),
        (lambda: sample("a", dist.Normal(0, -1.0)), "'a' cannot be drawn: its scale"),
        (lambda: sample("b", dist.Normal(sample("a", dist.Normal(jnp.zeros(2)))[5])), "bounds"),
        (lambda: None, "nothing to draw"),
    ],
)
def test_what_direct_draws_would_get_wrong_is_refused(model, message):
    with pytest.raises(vibook.ModelError, match=message):
        vibook.prior_predictive(model)


def test_a_factor_can_be_left_out_as_the_refusal_says():
    drawn = vibook.prior_predictive(handlers.block(penalised, hide=["penalty"]))
    assert follows(drawn["a"], stats.norm())


def test_a_fit_with_no_observations_is_direct_and_serves_as_any_other(tmp_path):
    fit = vibook.fit(counts, EXPOSURE)
    assert fit.reliable and fit.gradients == 0 and fit.log_evidence == 0
    check_counts(fit.draws)
    check_counts(fit.resample(3000).draws)
    fit.save(tmp_path / "prior.vibook")
    loaded = vibook.load(tmp_path / "prior.vibook", counts)
    assert loaded.to_arviz()["posterior"]["y"].shape == (1, 2048, 3)
    assert follows(
        loaded.refit(EXPOSURE, np.array([1, 2, 3])).draws["rate"], stats.gamma(9, 0, 2 / 15)
    )
    with pytest.raises(vibook.ModelError, match="'y' is a discrete latent"):
        vibook.fit(counts, EXPOSURE, method="meanfield")


def test_binomials_of_unequal_trials_are_drawn_directly():
    def model(trials):
        sample("y", dist.Binomial(trials, sample("chance", dist.Beta(2, 3))))

    drawn = vibook.fit(model, np.array([3, 20])).draws["y"]
    assert follows(drawn[:, 1], stats.betabinom(20, 2, 3))


def test_a_direct_fit_still_gives_a_guide_and_a_masked_prior_is_still_fitted():
    def model(prior, y=None):
        sample("y", dist.Normal(sample("a", prior), 1), obs=y)

    fit = vibook.fit(model, dist.Normal(3.0, 1))
    assert fit.gradients == 0
    np.testing.assert_allclose(fit.guide.loc, 3, atol=0.05)
    tempered = vibook.fit(handlers.scale(model, 4.0), dist.Normal(3.0, 1), None)
    assert tempered.draws["a"].std() == pytest.approx(0.5, rel=0.06)


def test_the_plot_places_the_data_among_the_replicates():
    prior, y = vibook.prior_predictive(counts, EXPOSURE), np.array([1, 2, 6])
    figure = plot_prior_predictive(prior, {"y": y, "exposure": EXPOSURE})
    total = stats.nbinom(3, 2 / (2 + EXPOSURE.sum()))
    above = float(figure.axes[1].get_title().partition("%")[0]) / 100
    assert above == pytest.approx(total.sf(9) + total.pmf(9) / 2, abs=0.03)
    from_table = plot_prior_predictive(prior, pd.DataFrame({"y": y}))
    assert from_table.axes[1].get_title() == figure.axes[1].get_title()
    assert plot_prior_predictive(prior).axes[0].get_xlabel() == "y"
    with pytest.raises(ValueError, match=r"data\['y'\] has shape \(2,\)"):
        plot_prior_predictive(prior, {"y": y[:2]})
