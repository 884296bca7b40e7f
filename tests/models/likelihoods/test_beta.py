"""The beta family, which is one module and one line, in every estimator and every tool."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pyrogrove
from pyrogrove import BayesianTreeRegressor, BNNRegressor, BNTRegressor, STGPRegressor, SVNNRegressor
from pyrogrove.cli.app import main
from pyrogrove.models.likelihoods.beta import Beta
from pyrogrove.models.likelihoods.outcome import Outcome

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PRECISION = 20.0
COMMON = {"family": "beta", "random_state": 0, "progress": False}
CHAINS = {"chains": 2, "warmup": 300, "draws": 50, "thin": 6}
VOXELS = {"length_scale": 0.5, "threshold": 0.0}  # the voxels are independent
ESTIMATORS = {
    SVNNRegressor: CHAINS | VOXELS | {"hidden_units": 2},
    STGPRegressor: CHAINS | VOXELS,
    BNNRegressor: {"hidden_units": 2, "draws": 100},
    BayesianTreeRegressor: CHAINS | {"n_trees": 50, "selection_sweeps": 0},
    BNTRegressor: {"sweeps": 150, "folds": 3, "n_trees": 30, "selection_sweeps": 0},
}


def study(rows, site_sd=0.0):
    """Six features, a site for each row, and proportions whose mean is nearer to 1 than to 0."""
    rng = np.random.default_rng(0)
    x, site = rng.standard_normal((rows, 6)), np.arange(rows) % 12
    mean = special.expit(
        1 + 0.8 * x[:, 2] - 0.4 * x[:, 3] + site_sd * stats.zscore(rng.standard_normal(12))[site]
    )
    return (
        x,
        pd.DataFrame({"site": site.astype(str)}),
        rng.beta(PRECISION * mean, PRECISION * (1 - mean)),
        mean,
    )


@pytest.mark.parametrize("site_sd", [0.0, 0.6], ids=["independent", "sites"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_finds_the_mean_and_covers_new_rows(estimator, site_sd, tmp_path):
    x, sites, y, mean = study(700, site_sd)
    model = estimator(**COMMON, **ESTIMATORS[estimator], random_effects=["site"] if site_sd else [])
    train, test = slice(300), slice(300, None)

    def inputs(rows):
        if not site_sd:
            return {"X": x[rows]}
        if estimator in (SVNNRegressor, STGPRegressor):
            return {"X": x[rows], "covariates": sites[rows]}
        return {"X": pd.DataFrame(x).add_prefix("x").join(sites)[rows]}

    model.fit(y=y[train], **inputs(train))
    predicted, (low, high) = model.predict(**inputs(test)), model.predict_interval(**inputs(test)).T
    assert np.std(predicted - mean[test]) < 0.4 * mean.std()
    assert low.min() > 0 and high.max() < 1
    assert np.mean((low < y[test]) & (y[test] < high)) == pytest.approx(0.9, abs=0.06)
    assert 0.6 < float(model.to_arviz().posterior["precision"].mean()) / PRECISION < 1.5
    again = pyrogrove.load(model.save(tmp_path / "model.nc"))
    np.testing.assert_array_equal(again.predict(**inputs(test)), predicted)


def test_effects_are_log_odds_in_the_report_and_planted_outcomes_are_found(tmp_path):
    x, _, y, _ = study(300)
    model = STGPRegressor(**COMMON, **ESTIMATORS[STGPRegressor]).fit(x, y)
    np.testing.assert_allclose(model.effect_, [0, 0, 0.8, -0.4, 0, 0], atol=0.1)
    validation = pyrogrove.cross_validate(model, x, y, cv=2)
    assert validation.scores().loc["model", "coverage"] == pytest.approx(0.9, abs=0.06)
    assert "beta regression on voxels" in validation.scores().index
    page = model.report(tmp_path / "report.html", validation=validation).read_text(encoding="utf-8")
    assert "log odds" in page and "precision" in page
    planted = pyrogrove.check_calibration(model, x, region=np.arange(6) == 5, r2=0.8, repeats=1)
    assert planted.query("method == 'model'")["power"].item() == 1


def test_the_command_line_fits_validates_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, _, y, _ = study(150)
    pd.DataFrame({"age": x[:, 2], "dose": x[:, 3], "share": y}).to_csv("study.csv", index=False)
    fit = "fit study.csv --outcome share --covariates age dose --family beta --model bnn --cv 2 --out out"
    assert main(fit.split()) == 0
    assert main(["predict", "out/model.nc", "study.csv", "--out", "new.csv"]) == 0
    found = pd.read_csv("new.csv")
    assert found["lower"].min() > 0 and found["upper"].max() < 1
    assert found["prediction"].corr(pd.Series(y)) > 0.8
    assert "precision" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.2, 0.0, 1.0], "2 of the 3 rows hold such a value, first row 1. Use family='auto'"),
        ([0.2, 0.5, 1 - 1e-10], "exactly 0 or 1"),
        ([0.5, 35, 100], "row 1 holds 35. If these are percentages, divide them by 100"),
        ([0.5, -0.1, 0.3], r"row 1 holds -0\.1\. Use family='auto'"),
    ],
)
def test_an_outcome_outside_the_open_interval_is_told_the_remedy(y, message):
    with pytest.raises(ValueError, match=message):
        Outcome.of_numbers(y, 3, "beta")


def test_planted_noise_has_the_familys_own_distribution():
    rng = np.random.default_rng(0)
    planted = Beta().plant(np.append(rng.standard_normal(2000), [-50, 50]), rng)
    assert planted.min() > 0 and planted.max() < 1 and stats.kstest(planted, "beta", (2, 2)).pvalue > 0.01
