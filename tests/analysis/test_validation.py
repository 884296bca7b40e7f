from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from sklearn import metrics

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.loo import leave_one_out
from pyrogrove.analysis.report import verdict
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.models import Gaussian, Poisson
from pyrogrove.models.likelihoods.outcome import Outcome


def result(y, predictions, *, classes=None, interval=None, clusters=None):
    rows = np.arange(len(y))
    clusters = rows if clusters is None else clusters
    return CrossValidation(rows, rows % 5, y, predictions, interval, 0.9, classes, rows, clusters, "a test")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_scores_are_scikit_learns(rng):
    y, predicted = rng.normal(size=(2, 50))
    scores = result(y, {"model": predicted}, interval=np.tile([0, 9], (50, 1))).scores().loc["model"]
    expected = [metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error]
    np.testing.assert_allclose(scores, [*(measure(y, predicted) for measure in expected), (y > 0).mean()])
    labels, shares = rng.integers(3, size=50), rng.dirichlet(np.ones(3), 50)
    scores = result(labels, {"model": shares}, classes=np.arange(3)).scores().loc["model"]
    expected = [
        f(labels, shares.argmax(1)) for f in (metrics.accuracy_score, metrics.balanced_accuracy_score)
    ]
    np.testing.assert_allclose(scores, [*expected, metrics.d2_brier_score(labels, shares)])


def test_only_methods_that_predict_the_familys_distribution_get_its_further_scores(rng):
    y, rate = rng.poisson(3, 50).astype(float), np.full(50, 3.0)
    counts = result(y, {"model": rate, "ridge regression": rate - 4})
    scores = replace(counts, log_scores={"model": stats.poisson.logpmf(y, 3)}, _family=Poisson()).scores()
    assert list(scores) == ["r2", "rmse", "mae", "log_score", "deviance"]
    assert scores.loc["model", "deviance"] == pytest.approx(metrics.mean_poisson_deviance(y, rate))
    assert np.isnan(scores.loc["ridge regression", "deviance"])


def test_the_comparison_is_a_widened_paired_t_interval(rng):
    y, a, b = rng.normal(size=(3, 60))
    row = result(y, {"model": a, "other": b}).compare().loc["other"]
    paired = stats.ttest_rel((b - y) ** 2 / y.var(), (a - y) ** 2 / y.var()).confidence_interval(0.9)
    assert row["gain"] == pytest.approx(metrics.r2_score(y, a) - metrics.r2_score(y, b))
    assert row["high"] - row["low"] == pytest.approx(1.5 * (paired.high - paired.low))


def test_repeating_a_groups_rows_adds_no_evidence(rng):
    y, a, b = rng.normal(size=(3, 20))
    once = result(y, {"model": a, "other": b}).compare()
    many = {"model": a.repeat(9), "other": b.repeat(9)}
    assert result(y.repeat(9), many, clusters=np.arange(20).repeat(9)).compare()[
        "low"
    ].item() == pytest.approx(once["low"].item())


def test_the_verdict_tells_skill_from_added_skill(rng):
    signal, noise, jitter = rng.normal(size=(3, 300))
    y, flat = signal + noise, np.zeros(300)
    rivals = {"no predictors": flat, "covariates alone": signal + 0.05 * jitter}
    findings = verdict.held_out_skill(result(y, {"model": signal, **rivals}))
    assert [finding.answer for finding in findings] == ["Yes.", "Not shown."]
    assert "Do not report" in verdict.selection(9, "9 voxels.", [], findings).details[-1]
    assert verdict.selection(9, "9 voxels.", [], findings[:1]).tone == "good"
    assert [f.answer for f in verdict.held_out_skill(result(y, {"model": jitter, **rivals}))] == [
        "No.",
        "No.",
    ]


def test_a_tie_with_a_rival_method_casts_no_doubt_whatever_it_is_called(rng):
    signal, noise, jitter = rng.normal(size=(3, 300))
    predictions = {"model": signal, "no predictors": np.zeros(300), "boosting": signal + 0.05 * jitter}
    tied = result(signal + noise, predictions)
    for rivals, kind, tone in ((("boosting",), "rival", "good"), ((), "explanation", "warning")):
        verdicts = verdict.held_out_skill(replace(tied, rivals=rivals))
        assert (verdicts[1].kind, verdicts[1].answer) == (kind, "Not shown.")
        assert verdict.selection(9, "9 voxels.", [], verdicts).tone == tone


def test_beating_a_bad_baseline_is_not_prediction(rng):
    y = rng.normal(size=300)
    findings = verdict.held_out_skill(result(y, {"model": y * 0 + 0.3, "no predictors": y * 0 + 3}))
    assert findings[0].answer == "No."


def test_a_p_value_counts_the_real_run_and_ties():
    assert PermutationTest(0.5, np.array([0.1, 0.5, 0.7, 0.2]), "").p_value == 3 / 5


def exact_fit(X, y, rng):
    """Draws from a linear model's exact posterior, with unit noise and a standard normal prior."""
    covariance = np.linalg.inv(X.T @ X + np.eye(X.shape[1]))
    weights = rng.multivariate_normal(covariance @ X.T @ y, covariance, (2, 1000))
    variables = {
        "fitted": (("chain", "draw", "observation"), weights @ X.T),
        "noise": (("chain", "draw"), np.ones((2, 1000))),
    }
    coords = {"chain": [0, 1], "draw": np.arange(1000), "observation": np.arange(len(y))}
    return Fit(Outcome(Gaussian(), y), xr.Dataset(variables, coords), xr.Dataset(), "exact")


@pytest.mark.arviz
def test_leave_one_out_matches_refitting(rng):
    X = rng.normal(size=(60, 2))
    y, gain = X[:, 0] * 2 + rng.normal(size=60), 0.0
    for row in range(60):
        others, rest = np.delete(X, row, 0), np.delete(y, row)
        covariance = np.linalg.inv(others.T @ others + np.eye(2))
        gain += stats.norm.logpdf(
            y[row], X[row] @ covariance @ others.T @ rest, np.sqrt(1 + X[row] @ covariance @ X[row])
        )
        gain -= stats.t.logpdf(y[row], 58, rest.mean(), rest.std(ddof=1) * np.sqrt(1 + 1 / 59))
    assert leave_one_out(exact_fit(X, y, rng)).gain == pytest.approx(gain, abs=0.3)


@pytest.mark.arviz
@pytest.mark.parametrize(
    ("columns", "effect", "answer"), [(2, 2, "Probably."), (2, 0, "Not shown."), (200, 0, "Not tested.")]
)
def test_a_close_fit_is_never_passed_off_as_prediction(rng, columns, effect, answer):
    X = rng.normal(size=(60, columns))
    fit = exact_fit(X, X[:, 0] * effect + rng.normal(size=60), rng)
    assert verdict.estimated_skill(fit, converged=True, covariates=False)[0].answer == answer
    assert verdict.estimated_skill(fit, converged=False, covariates=False)[0].answer == "Not tested."


def test_an_undefined_score_has_no_p_value():
    assert np.isnan(PermutationTest(np.nan, np.zeros(99), "").p_value)
