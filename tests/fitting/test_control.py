"""Time limits, Ctrl-C and ``resume``, on a clock that ticks each time it is read."""

import itertools
import pickle
import re
import signal
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import vibook
from vibook import storage
from vibook.core import control, pacing, thresholds
from vibook.datasets import surveys
from vibook.fitting.auto import hmc_schedule, pipeline, strategy
from vibook.fitting.saving import unfinished
from vibook.models.hierarchical import eight_schools, eight_schools_exact
from vibook.targets.density.evaluator import Evaluator

pytestmark = pytest.mark.filterwarnings("ignore::vibook.UnreliableFitWarning")

SCHOOLS = surveys.eight_schools()
EXACT = eight_schools_exact(**SCHOOLS)
TRUTH = {name: (EXACT.mean[name], sd) for name, sd in EXACT.sd.items()}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(control, "now", itertools.count().__next__)


@pytest.fixture
def interrupts(monkeypatch):
    """Press Ctrl-C so many times, once a fit has taken so many gradients."""
    count, before = Evaluator.count, signal.signal(signal.SIGINT, signal.default_int_handler)

    def arrange(after, times):
        presses = iter(range(times))

        def counted(density, gradients):
            if density.gradients >= after:
                for _ in presses:
                    signal.raise_signal(signal.SIGINT)
            count(density, gradients)

        monkeypatch.setattr(Evaluator, "count", counted)

    yield arrange
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def two_modes():
    x = numpyro.sample("x", dist.ImproperUniform(dist.constraints.real, (), ()))
    left, right = dist.Laplace(-6, 0.3).log_prob(x), dist.Normal(6, 0.5).log_prob(x)
    numpyro.factor("mixture", jnp.logaddexp(left, jnp.log(3) + right))


def staircase():
    x = numpyro.sample("x", dist.Uniform(0, 1).expand([2]))
    numpyro.factor("steps", -jnp.floor(40 * x).sum() / 10)


def double_wells():
    """Tilted and tied together, so that neither a symmetry nor independence helps."""
    x = numpyro.sample("x", dist.Normal(0.05).expand([60]))
    numpyro.factor("wells", -2 * jnp.sum((x**2 - 2) ** 2) - x.mean() ** 2)


def in_pieces(model, pieces, carry=lambda fit: fit, **options):
    """An uninterrupted fit, and every fit of a chain that has a share of its time for each."""
    began = control.now()
    whole = vibook.fit(model, time_limit=1e9, **options)
    limit = (control.now() - began) / pieces
    fits = [vibook.fit(model, time_limit=limit, **options)]
    while not fits[-1].reliable:
        assert len(fits) < 4 * pieces
        fits.append(carry(fits[-1]).resume(limit))
    assert len(fits) > pieces / 2
    return whole, fits


def through_a_file(model, folder):
    def carry(fit):
        fit.save(folder / "fit")
        return vibook.load(folder / "fit", model=model)

    return carry


def assert_same_draws(one, other):
    for name, values in one.draws.items():
        np.testing.assert_array_equal(values, other.draws[name])


def test_a_stopped_fit_says_where_it_was_and_what_it_has():
    began = control.now()
    with pytest.warns(vibook.UnreliableFitWarning, match=r"fit\.resume\(\)"):
        fit = vibook.fit(eight_schools, **SCHOOLS, time_limit=800)
    assert 0.95 * 800 < control.now() - began < 1.05 * 800
    (fault,) = fit.verdict.faults
    assert "time limit of 800 s while sampling by HMC" in fault.problem
    effective = int(fault.problem.split("about ")[1].split()[0].replace(",", ""))
    assert 20 < effective < fit.count and fit.chains == 16 and fit.log_evidence is None
    for name, (mean, sd) in TRUTH.items():
        assert np.abs((fit.draws[name].mean(0) - mean) / sd).max() < 4 / effective**0.5


@pytest.mark.parametrize("limit", [1e-9, 60])
def test_a_fit_stopped_at_once_can_still_be_read(limit):
    fit = vibook.fit(eight_schools, **SCHOOLS, time_limit=limit)
    assert not fit.reliable and "fitting the Gaussian, with 0 effective draws" in str(
        fit.verdict.faults[0]
    )
    assert np.isfinite(fit.summary().to_numpy()).all() and fit.count == 2048
    assert fit.guide.dim == 10 and fit.predict() and "NOT RELIABLE" in fit._repr_html_()


@pytest.mark.parametrize("saved", [False, True])
def test_pieces_add_up_to_the_whole_fit(saved, tmp_path, matches):
    carry = through_a_file(eight_schools, tmp_path) if saved else lambda fit: fit
    whole, fits = in_pieces(eight_schools, 6, carry, **SCHOOLS)
    matches(fits[-1], **TRUTH)
    assert_same_draws(fits[-1], whole)
    assert fits[-1].verdict == whole.verdict
    assert whole.gradients <= sum(fit.gradients for fit in fits) < 1.6 * whole.gradients


def test_resuming_comes_to_an_end_however_short_the_limit(tmp_path, monkeypatch):
    """Even if a file cannot hold some step, here the learning of a transport."""
    monkeypatch.delitem(unfinished._KINDS, "vibook.transports.base.Compose")
    fit = vibook.fit(eight_schools, **SCHOOLS, time_limit=1e-9)
    for _ in range(400):
        if "warming up HMC" in str(fit.verdict.faults):
            fit = through_a_file(eight_schools, tmp_path)(fit)
        if (fit := fit.resume(1e-9)).reliable:
            break
    assert_same_draws(fit, vibook.fit(eight_schools, **SCHOOLS))


def test_resuming_leaves_the_stopped_fit_as_it_was():
    for limit in 40, 800:
        fit = vibook.fit(eight_schools, **SCHOOLS, time_limit=limit)
        before = pickle.dumps((fit.draws, fit.unfinished))
        assert fit.resume().reliable
        assert pickle.dumps((fit.draws, fit.unfinished)) == before


def test_modes_are_sampled_and_weighed_in_pieces(tmp_path):
    whole, fits = in_pieces(two_modes, 8, through_a_file(two_modes, tmp_path))
    assert_same_draws(fits[-1], whole)
    assert np.mean(fits[-1].draws["x"] > 0) == pytest.approx(0.75, abs=0.03)
    for fit in fits[len(fits) // 2 :]:  # once both are known, the best so far holds both
        assert np.mean(fit.draws["x"] > 0) == pytest.approx(0.75, abs=0.1)


def test_tempering_goes_on_in_pieces(tmp_path, matches, on_grid):
    whole, fits = in_pieces(staircase, 8, through_a_file(staircase, tmp_path))
    assert any("while tempering" in str(fit.verdict.faults) for fit in fits)
    grid = np.linspace(0, 1, 8001)[:-1]
    matches(fits[-1], x=on_grid(-np.floor(40 * grid) / 10, grid))
    assert_same_draws(fits[-1], whole)


def test_nuts_goes_on_in_pieces_whatever_its_chunks(tmp_path, monkeypatch, matches):
    whole = vibook.fit(eight_schools, **SCHOOLS, method="nuts")
    monkeypatch.setattr(pacing, "CHUNK_SECONDS", 0)
    carry = through_a_file(eight_schools, tmp_path)
    _, fits = in_pieces(eight_schools, 5, carry, **SCHOOLS, method="nuts")
    assert "sampling by NUTS" in str(fits[-3].verdict.faults) and fits[-3].chains == 4
    matches(fits[-1], **TRUTH)
    assert_same_draws(fits[-1], whole)


def test_params_are_fitted_in_pieces():
    def model(y):
        scale = numpyro.param("scale", 1.0, constraint=dist.constraints.positive)
        effects = numpyro.sample("effects", dist.Normal(0, scale).expand([len(y)]))
        numpyro.sample("y", dist.Normal(effects, 1), obs=y)

    y = np.random.default_rng(0).normal(0, 3, 20)
    _, fits = in_pieces(model, 20, y=y)
    assert any("fitting the params" in str(fit.verdict.faults) for fit in fits)
    assert fits[-1].params["scale"] == pytest.approx(np.sqrt(np.mean(y**2) - 1), rel=0.02)


def test_compiled_loops_go_on_in_pieces(matches):
    with vibook.on_devices(jax.devices()[:1]):
        matches(in_pieces(eight_schools, 4, **SCHOOLS)[1][-1], **TRUTH)


def test_a_fit_resumed_on_other_devices_starts_again(matches):
    fit = vibook.fit(eight_schools, **SCHOOLS, time_limit=800)
    with vibook.on_devices(jax.devices()[:1]):
        matches(fit.resume(), **TRUTH)


def test_checked_draws_stand_if_only_extra_ones_are_cut_short(monkeypatch, matches):
    def growth(*_):
        control.current().deadline = 0
        return 2

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "growth", growth)
        fit = vibook.fit(eight_schools, **SCHOOLS, time_limit=1e9)
    matches(fit, **TRUTH)
    assert_same_draws(fit, vibook.fit(eight_schools, **SCHOOLS))


def test_a_finished_fit_needs_nothing_more():
    fit = vibook.fit(eight_schools, **SCHOOLS)
    again = fit.resume()
    assert again is not fit and again.reliable and again.draws is fit.draws


def test_a_refit_has_a_limit_and_goes_on_with_its_own_data(tmp_path, matches):
    other = {name: 2 * np.asarray(values) for name, values in SCHOOLS.items()}
    stopped = vibook.fit(eight_schools, **other, time_limit=800).refit(**SCHOOLS, time_limit=300)
    assert not stopped.reliable
    matches(through_a_file(eight_schools, tmp_path)(stopped).resume(), **TRUTH)


def test_a_file_without_data_holds_no_journal_and_says_what_resume_needs(tmp_path):
    vibook.fit(eight_schools, **SCHOOLS, time_limit=800).save(tmp_path / "fit", data=False)
    loaded = vibook.load(tmp_path / "fit", model=eight_schools)
    assert loaded.unfinished is None
    with pytest.raises(ValueError, match="resume needs the data"):
        loaded.resume()


@pytest.mark.parametrize("changed", ["libraries", "classes"])
def test_after_an_upgrade_a_fit_goes_on_from_its_gaussian(changed, tmp_path, monkeypatch, matches):
    vibook.fit(eight_schools, **SCHOOLS, time_limit=800).save(tmp_path / "fit")
    if changed == "libraries":
        monkeypatch.setattr(storage.archive, "library_versions", lambda: {"vibook": "99"})
    else:
        monkeypatch.delitem(unfinished._KINDS, "vibook.transports.base.Compose")
    loaded = vibook.load(tmp_path / "fit", model=eight_schools)
    assert loaded.unfinished is None
    matches(loaded.resume(), **TRUTH)


@pytest.mark.parametrize("limit", [0, -1, np.nan, "10", True, [1]])
def test_a_limit_must_be_a_positive_number(limit):
    with pytest.raises(ValueError, match="time_limit must be a positive number of seconds"):
        vibook.fit(two_modes, time_limit=limit)


def test_a_model_that_names_time_limit_gets_it(matches):
    def model(time_limit=5.0):
        numpyro.sample("x", dist.Normal(time_limit or 0.0, 1))

    matches(fit := vibook.fit(model, time_limit=-3.0), x=(-3, 1))
    matches(fit.refit(time_limit=2.0), x=(2, 1))
    matches(vibook.fit(model), x=(5, 1))
    matches(vibook.fit(model, time_limit=None), x=(0, 1))
    assert not vibook.fit(model, 7.0, time_limit=1e-9).reliable


def test_ctrl_c_returns_the_best_so_far(interrupts, matches, capsys):
    interrupts(after=vibook.fit(eight_schools, **SCHOOLS).gradients * 3 // 4, times=1)
    fit = vibook.fit(eight_schools, **SCHOOLS)
    assert "stopped by Ctrl-C while sampling by HMC" in fit.verdict.faults[0].problem
    assert "Ctrl-C again aborts" in capsys.readouterr().err
    matches(fit.resume(), **TRUTH)


def test_a_second_ctrl_c_aborts(interrupts):
    interrupts(after=4000, times=2)
    with pytest.raises(KeyboardInterrupt):
        vibook.fit(eight_schools, **SCHOOLS)


def test_ctrl_c_aborts_a_fit_that_shows_no_progress(interrupts, monkeypatch):
    monkeypatch.setattr(control, "now", lambda: 0)
    interrupts(after=4000, times=1)
    with pytest.raises(KeyboardInterrupt):
        vibook.fit(eight_schools, **SCHOOLS)


def test_ctrl_c_aborts_a_whole_comparison(interrupts):
    interrupts(after=4000, times=1)
    with pytest.raises(KeyboardInterrupt):
        vibook.compare(eight_schools, **SCHOOLS, methods=["auto"])


def test_a_handler_of_the_users_is_left_alone(interrupts):
    heard = []
    interrupts(after=4000, times=1)
    signal.signal(signal.SIGINT, lambda *_: heard.append(1))
    assert vibook.fit(eight_schools, **SCHOOLS).reliable and heard == [1]
    signal.signal(signal.SIGINT, signal.default_int_handler)


def test_a_limit_holds_in_another_thread():
    fits = []
    thread = threading.Thread(target=lambda: fits.append(vibook.fit(two_modes, time_limit=50)))
    thread.start()
    thread.join()
    assert "time limit" in fits[0].verdict.faults[0].problem


def test_progress_is_a_few_plain_lines(capsys):
    vibook.fit(eight_schools, **SCHOOLS, time_limit=1e5)
    shown = capsys.readouterr().err
    assert "\r" not in shown and 2 < len(lines := shown.splitlines()) < 10
    assert "fitting the Gaussian, at most" in lines[1]


def test_a_terminal_has_one_line_with_the_stage_the_draws_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    vibook.fit(eight_schools, **SCHOOLS)
    shown = capsys.readouterr().err
    assert "\n" not in shown and not shown.split("\r")[-2].strip()
    assert re.search(r"sampling by HMC, [\d,]+ effective draws, about [\d:]+ left", shown)


@pytest.fixture
def only_hmc(monkeypatch):
    """The one-block sampler would take over from failing chains, with a budget of its own."""
    monkeypatch.setattr(hmc_schedule, "least_cost", lambda density, draws: np.inf)


def test_hopeless_chains_give_up_early_and_can_be_told_to_go_on(monkeypatch):
    monkeypatch.setattr(hmc_schedule, "budget", lambda density: 200_000)
    early = vibook.fit(double_wells)
    assert "did not mix" in str(early.verdict) and "gave up early" in str(early.verdict)
    monkeypatch.setattr(thresholds, "HOPELESS", 0)
    late = vibook.fit(double_wells)
    assert not late.reliable and "gave up early" not in str(late.verdict)
    assert early.gradients < 0.6 * late.gradients and early.count >= 2048
    again = early.resume()
    assert not again.reliable and early.gradients + again.gradients > 1.5 * late.gradients


@pytest.mark.usefixtures("only_hmc")
def test_chains_that_spent_their_budget_go_on_with_another(monkeypatch, tmp_path, matches):
    monkeypatch.setattr(thresholds, "PATH_LENGTH", (0.1,))  # so that they mix slowly
    monkeypatch.setattr(strategy, "can_temper", lambda density: False)
    monkeypatch.setattr(hmc_schedule, "budget", lambda density: 20_000)
    fits = [vibook.fit(eight_schools, **SCHOOLS)]
    while not fits[-1].reliable:
        assert "did not mix" in str(fits[-1].verdict) and len(fits) < 12
        fits.append(through_a_file(eight_schools, tmp_path)(fits[-1]).resume())
    monkeypatch.setattr(hmc_schedule, "budget", lambda density: 10**7)
    at_once = vibook.fit(eight_schools, **SCHOOLS).gradients
    assert len(fits) > 2 and sum(fit.gradients for fit in fits) < 1.1 * at_once  # none starts again
    matches(fits[-1], **TRUTH)


@pytest.mark.parametrize(
    "method",
    ["meanfield", "lowrank", "natural", "flow", "iwae", "svgd", "laplace", "pathfinder", "dadvi"],
)
def test_a_pure_method_stops_wherever_it_is_and_goes_on(method, tmp_path):
    def model():
        numpyro.sample("x", dist.Normal(np.array([3.0, -40.0]), np.array([0.1, 5.0])))

    with pytest.warns(vibook.UnreliableFitWarning):
        fit = vibook.fit(model, method=method, time_limit=1)
        assert fit.verdict.unchecked and "resume" in str(fit) and np.isfinite(fit.draws["x"]).all()
        fit = fit.resume(time_limit=150)
        fit.save(tmp_path / "fit")
    fit = vibook.load(tmp_path / "fit", model=model).resume().check()
    assert fit.reliable and fit.resume().draws is fit.draws
    np.testing.assert_allclose(fit.draws["x"].mean(0) / [0.1, 5], [30, -8], atol=0.15)
