"""A default fit runs until it has converged, and any fit's chains can go on."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from pyrogrove import STGPClassifier, STGPRegressor, SVNNRegressor, load
from pyrogrove.fitting.images import ImageSampler
from pyrogrove.inference import NUTS, PSGLD, SGHMC, SGLD

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X, AGE = RNG.standard_normal((60, 10)), RNG.standard_normal((60, 1))
Y = X[:, 3:6].sum(1) + AGE[:, 0] + RNG.standard_normal(60)
SHORT = {"chains": 2, "warmup": 30, "draws": 6, "thin": 2, "progress": False, "random_state": 0}


@pytest.fixture
def early_looks(monkeypatch):
    """A first look after 16 draws 2 steps apart, and a budget of 200 steps beyond warm-up."""
    monkeypatch.setattr("pyrogrove.fitting.run_length._FIRST_SHARE", 32 / 6800)
    monkeypatch.setattr("pyrogrove.fitting.run_length._FIRST_DRAWS", 16)
    monkeypatch.setattr(SGHMC, "most_steps", 200)


def steps_of(model):
    return (
        model.posterior_.final_state.warmup + model.posterior_.final_state.thin * model.draws_.sizes["draw"]
    )


def test_a_default_fit_goes_on_until_it_has_converged_and_says_for_what(monkeypatch, capsys):
    monkeypatch.setattr("pyrogrove.fitting.run_length._FIRST_SHARE", 200 / 6800)
    monkeypatch.setattr("pyrogrove.utils.progress.SECONDS_BETWEEN_LINES", 0)
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        model = STGPRegressor(warmup=500, random_state=0).fit(X, Y, AGE)
    table = model.diagnostics()
    assert table["r_hat"].max() <= 1.05 and table["ess_bulk"].min() >= 100
    assert 500 + 200 < steps_of(model) < 20_000 and 200 < model.draws_.sizes["draw"] <= 400
    shown = capsys.readouterr().err
    assert "of 100); at most 120,500 steps" in shown and shown.endswith("; converged\n") and "\r" not in shown


@pytest.mark.parametrize("backend", [SGHMC(), SGLD(), PSGLD(), NUTS(max_tree_depth=1)], ids=lambda x: x.name)
def test_so_does_every_markov_back_end(backend, early_looks, monkeypatch):
    monkeypatch.setattr(ImageSampler, "waiting_for", lambda _, run: "more" * (run.draws.sizes["draw"] < 23))
    model = STGPRegressor(inference=backend, **SHORT | {"draws": None, "thin": None}).fit(X, Y, AGE)
    assert model.draws_.sizes["draw"] == 24


def test_it_gives_up_at_its_budget_and_warns(early_looks):
    with pytest.warns(ConvergenceWarning, match="extend"):
        model = SVNNRegressor(**SHORT | {"draws": None, "thin": None}).fit(X, Y)
    assert (model.posterior_.final_state.thin, model.draws_.sizes["draw"]) == (8, 24)


def test_the_earlier_half_counts_as_warm_up_if_the_later_would_do_alone(early_looks, monkeypatch):
    whole = STGPClassifier(**SHORT | {"draws": 16}).fit(X, Y > 0)
    monkeypatch.setattr(
        ImageSampler, "waiting_for", lambda _, run: "a late chain" * (run.draws.sizes["draw"] > 8)
    )
    model = STGPClassifier(**SHORT | {"draws": None, "thin": None}).fit(X, Y > 0)
    np.testing.assert_array_equal(model.draws_["coefficients"], whole.draws_["coefficients"][:, 8:])
    extended = model.extend(X, Y > 0).draws_["coefficients"]
    np.testing.assert_array_equal(extended, whole.extend(X, Y > 0, draws=8).draws_["coefficients"][:, 8:])


def test_dropping_draws_leaves_those_of_a_run_that_was_thinned_from_the_start(early_looks):
    grown = STGPClassifier(**SHORT | {"draws": None, "thin": None}).fit(X, Y > 0)
    fixed = STGPClassifier(**SHORT | {"draws": 24, "thin": 8}).fit(X, Y > 0)
    assert grown.draws_.equals(fixed.draws_)


@pytest.mark.parametrize(
    ("given", "steps"), [({"draws": 3}, 30 + 3 * 34), ({"thin": 1}, 230), ({"inference": "map"}, 31)], ids=str
)
def test_counts_that_are_given_are_obeyed(given, steps, capsys):
    STGPRegressor(chains=1, warmup=30, **given).fit(X, Y)
    assert f" {steps}/{steps} " in capsys.readouterr().err.splitlines()[-1]


def test_a_stopped_default_fit_resumes_to_the_same_draws(early_looks, monkeypatch, tmp_path):
    model = SVNNRegressor(**SHORT | {"draws": None, "thin": None})
    whole, looks, judge = model.fit(X, Y).draws_, [], ImageSampler.waiting_for

    def interrupted(*arguments):
        looks.append(1)
        if len(looks) == 13:
            raise KeyboardInterrupt
        return judge(*arguments)

    monkeypatch.setattr(ImageSampler, "waiting_for", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "run.pt").fit(X, Y)
    assert model.fit(X, Y).draws_.equals(whole) and len(looks) < 26


@pytest.mark.parametrize(
    "model",
    [
        SVNNRegressor(batch_size=1000, **SHORT),
        SVNNRegressor(batch_size=9, inference="psgld", **SHORT),
        STGPClassifier(inference=NUTS(max_tree_depth=2), **SHORT | {"warmup": 4}),
    ],
    ids=["default", "minibatches", "nuts"],
)
def test_extending_gives_the_draws_of_one_longer_run_also_after_loading(model, tmp_path):
    y = Y > 0 if isinstance(model, STGPClassifier) else Y
    saved = model.set_params(draws=6).fit(X, y, AGE).save(tmp_path / "model.nc")
    extended = load(saved).extend(X, y, AGE).extend(X, y, AGE, draws=3)
    assert model.extend(X, y, AGE, draws=9) is model and model.draws_.equals(extended.draws_)
    model.set_params(draws=15).fit(X, y, AGE)
    assert extended.draws_.equals(model.draws_) and extended.diagnostics().equals(model.diagnostics())
    assert extended.posterior_.fit.sample_stats.equals(model.posterior_.fit.sample_stats)
    np.testing.assert_array_equal(extended.inclusion_probability_, model.inclusion_probability_)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X[:50], Y[:50], AGE[:50]), "50 rows, and the fit had 60"),
        ((X, Y[::-1], AGE), "y is not"),
        ((X[::-1], Y, AGE), "images or covariates are not"),
        ((X, Y, AGE + 1), "images or covariates are not"),
    ],
)
def test_other_data_are_refused_and_the_fit_is_kept(data, message):
    model = SVNNRegressor(**SHORT).fit(X, Y, AGE)
    with pytest.raises(ValueError, match=message):
        model.extend(*data)
    assert model.draws_.sizes["draw"] == 6


def test_what_has_no_chains_cannot_be_extended():
    with pytest.raises(NotFittedError):
        SVNNRegressor().extend(X, Y)
    with pytest.raises(ValueError, match="an approximation"):
        STGPRegressor(inference="map", **SHORT).fit(X, Y).extend(X, Y)
    with pytest.raises(ValueError, match=r"version 0\.1\.0"):
        load(Path(__file__).parents[2] / "fixtures" / "format1" / "SVNNRegressor.nc").extend(X, Y)
