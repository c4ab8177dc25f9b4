from base64 import b64decode
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import vibook
from vibook.comparison import Comparison, api
from vibook.fitting import Fault, Verdict
from vibook.methods import DADVI

RHO = 0.9
ODD_NAME = "<script>a/$b^$</script>"
STUCK = Verdict((), (Fault(("z",), "The chains did not mix.", "Mend the model."),))


def correlated(centre):
    covariance = np.array([[1, RHO], [RHO, 1]])
    numpyro.sample("z", dist.MultivariateNormal(centre, covariance))


@pytest.fixture(scope="module")
def report():
    return vibook.compare(correlated, np.array([3.0, -1.0]), methods=["auto", "meanfield"])


def with_draws(fit, **draws):
    return replace(fit, draws=draws, latent_sites=tuple(draws))


def test_the_table_finds_mean_fields_known_shrinkage(report):
    table = report.table
    assert list(table.index) == ["auto", "meanfield", "NUTS (truth)"]
    assert list(table["accurate"][:2]) == [True, False]
    assert table.loc["meanfield", "width_ratio"] == pytest.approx(np.sqrt(1 - RHO**2), abs=0.05)
    assert table.loc["auto", "mean_error"] < 0.12
    assert table.loc["meanfield", "gradients"] == report.fits["meanfield"].gradients
    assert "meanfield is NOT accurate" in str(report)


@pytest.mark.parametrize("seed", range(3))
def test_one_planted_error_among_thousands_is_found_and_named(report, seed):
    rng = np.random.default_rng(seed)
    truth = {"wide": rng.normal(size=(200, 50, 40)), "other": rng.normal(size=200)}
    row, column = rng.integers(40, size=2)
    wrong = truth["wide"].copy()
    wrong[:, row, column] -= 0.7 * wrong[:, row, column].std()
    planted = Comparison(
        with_draws(report.truth, **truth),
        {"wrong": with_draws(report.truth, **truth | {"wide": wrong})},
    )
    assert planted.table.loc["wrong", "mean_error"] == pytest.approx(0.7)
    assert planted.table.loc["wrong", "worst_site"] == "wide"
    assert [*map(str, planted.worst(3))][:2] == [f"wide[{row}, {column}]", "other"]


def test_an_untrusted_truth_warns_and_judges_nothing(report, monkeypatch):
    fits = {"nuts": replace(report.truth, verdict=STUCK), "auto": report.fits["auto"]}
    monkeypatch.setattr(api, "fit", lambda *_, method, seed: fits[method])
    with pytest.warns(vibook.UnreliableFitWarning, match="CANNOT BE TRUSTED.*did not mix"):
        doubtful = vibook.compare(correlated, np.zeros(2), methods="auto")
    assert doubtful.table.loc["auto", "accurate"] is pd.NA
    assert str(doubtful).startswith("The ground truth CANNOT BE TRUSTED")


def test_the_page_is_small_and_whole_with_odd_names_and_a_broken_fit(report, tmp_path):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(300, 3000))
    truth = with_draws(report.truth, **{ODD_NAME: draws, "fixed": np.ones(300)})
    fits = {
        "<b>narrow": with_draws(truth, **truth.draws | {ODD_NAME: draws[:200] / 2}),
        "broken": with_draws(truth, **truth.draws | {ODD_NAME: draws * np.nan}),
    }
    comparison = Comparison(truth, fits, {"<b>lost": "<script>"})
    assert not comparison.table["accurate"].any()
    path = comparison.save_html(tmp_path / "new" / "page.html")
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
    assert page.p.get_text().startswith("<b>narrow is NOT accurate")
    assert ODD_NAME in page.get_text()
    assert not page.select("script, b, link")
    assert [image["src"][:5] for image in page.select("img")] == ["data:"] * 3
    marginals = ElementTree.fromstring(b64decode(page.select("img")[1]["src"].split(",")[1]))
    assert any(words.startswith("<script>a/$b") for words in marginals.itertext())
    assert path.stat().st_size < 600_000


def test_the_page_says_when_and_on_what_it_was_made_and_which_sites_fail(report, tmp_path):
    outline = replace(report.truth.outline, observed={"y": (600, 2), "penalty": (0,)})
    report = Comparison(replace(report.truth, outline=outline), report.fits)
    page = BeautifulSoup(report.save_html(tmp_path / "a.html").read_text("utf-8"), "html.parser")
    about = page.select_one(".about").get_text()
    assert str(report.date) in about and f"NumPyro {numpyro.__version__}" in about
    assert "1,200 values" in about and "penalty" not in about
    terms = {term.get_text(): term.find_next("dd").get_text() for term in page.select("dt")}
    assert {"Pareto k", "Mark", *report.fits} <= terms.keys()
    assert f"Seed {report.truth.seed}," in terms["The ground truth"]
    marked = [row.select("td")[1].get_text() for row in page.select("tbody")[1].select("tr")]
    assert marked == ["yes" if excess <= 1 else "no" for excess in report.sites["excess"][:12]]
    assert {"yes", "no"} == {*marked}


class Breaks:
    def approximate(self, target, start, seed, draws):
        raise MemoryError("<b>no room</b>")


def test_a_method_that_fails_is_reported_beside_the_others(report, monkeypatch):
    def fit(*args, method, seed):
        return report.truth if method == "nuts" else vibook.fit(*args, method=method, seed=seed)

    monkeypatch.setattr(api, "fit", fit)
    centre = np.array([3.0, -1.0])
    with pytest.warns(vibook.UnreliableFitWarning, match="Breaks FAILED.*MemoryError"):
        partial = vibook.compare(correlated, centre, methods=[Breaks(), "auto"])
    assert partial.table["accurate"][["auto", "Breaks"]].tolist() == [True, False]
    assert "<b>no room</b>" in str(partial)
    with pytest.raises(MemoryError):
        vibook.compare(correlated, centre, methods=[Breaks()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["auto", "mean-field"]}, "Unknown method 'mean-field'"),
        ({"methods": [DADVI]}, "not the class DADVI"),
        ({"methods": []}, "at least one method"),
        ({"method": "auto"}, r"takes methods=\[\.\.\.\]"),
    ],
)
def test_bad_options_fail_before_any_fit(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        vibook.compare(lambda: pytest.fail("The model ran."), **options)


def test_a_model_that_wants_methods_is_told_what_to_do():
    with pytest.raises(TypeError, match=r"functools\.partial"):
        vibook.compare(lambda methods: None, methods=["auto"])


def test_fits_of_different_data_are_refused(report):
    other = with_draws(report.truth, z=np.zeros((10, 3)))
    with pytest.raises(ValueError, match="site 'z' of shape"):
        Comparison(report.truth, {"other": other})
