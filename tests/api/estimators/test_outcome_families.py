"""Every family, in every estimator that takes one: from the fit to the saved file and the report."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import pyrogrove as pg
from pyrogrove.analysis.report.outcomes import family_verdict

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

QUIET = {"random_state": 0, "progress": False}
CHAINS = {"chains": 2, "warmup": 300, "draws": 40, "thin": 5, **QUIET}
ESTIMATORS = {
    "SVNN": pg.SVNNRegressor(hidden_units=2, length_scale=1.5, prior_inclusion=0.5, **CHAINS),
    "BNT": pg.BNTRegressor(20, sweeps=100, folds=3, selection_sweeps=200, **QUIET),
    "trees": pg.BayesianTreeRegressor(20, selection_sweeps=200, **CHAINS),
    "BNN": pg.BNNRegressor(2, draws=80, **QUIET),
}
FAMILIES = ["student_t", "ordinal", "poisson", "negative_binomial", "survival"]
WORDS, SEEN = ["none", "mild", "moderate", "severe"], 200

RNG = np.random.default_rng(0)
X = RNG.standard_normal((700, 3, 3))
SIGNAL = X[:, 0, :2].sum(1) / 2**0.5
LATENT, ENDS = SIGNAL + 0.6 * RNG.standard_normal(700), 0.7 + RNG.standard_normal(700)
OUTCOMES = {
    "student_t": pd.Series(SIGNAL + 0.4 * RNG.standard_t(2, 700)),
    "ordinal": pd.Series(pd.Categorical.from_codes(np.digitize(LATENT, [-1, 0, 0.7]), WORDS, ordered=True)),
    "poisson": pd.Series(RNG.poisson(np.exp(2.5 + SIGNAL / 2))),
    "negative_binomial": pd.Series(RNG.poisson(np.exp(2.5 + SIGNAL) * RNG.gamma(3, 1 / 3, 700))),
    "survival": pd.DataFrame({"time": 100 * np.exp(np.minimum(LATENT, ENDS)), "event": LATENT < ENDS}),
}


def inputs(name):
    return X if name == "SVNN" else X.reshape(700, -1)[:, :4]


@cache
def fitted(name, family):
    return clone(ESTIMATORS[name]).set_params(family=family).fit(inputs(name)[:SEEN], OUTCOMES[family][:SEEN])


every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


@pytest.mark.parametrize("family", FAMILIES)
@every_estimator
def test_it_learns_and_covers_and_is_saved(name, family, tmp_path):
    model, new = fitted(name, family), inputs(name)[SEEN:]
    predicted, interval = model.predict(new), model.predict_interval(new)
    assert pd.Series(predicted).corr(pd.Series(SIGNAL[SEEN:]), "spearman") > 0.85
    truth = 100 * np.exp(LATENT[SEEN:]) if family == "survival" else OUTCOMES[family][SEEN:].to_numpy()
    ends = interval
    if family == "ordinal":
        truth, ends = np.vectorize(WORDS.index)(truth), np.vectorize(WORDS.index)(interval)
    most = {"ordinal": 0.995, "poisson": 0.98, "negative_binomial": 0.98}.get(
        family, 0.96
    )  # whole numbers cover more
    assert 0.84 < np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) < most
    again = pg.load(model.save(tmp_path / "model.nc"))
    assert_array_equal(again.predict_interval(new[:9]), model.predict_interval(new[:9]))
    why = again.explain(new[:3])
    assert_allclose(why.baseline + why.maps.reshape(3, -1).sum(1) + why.covariates, predicted[:3], 1e-3, 1e-3)
    if name in ("BNT", "trees"):
        assert model.inclusion_probability_[:2].min() > 0.9


@every_estimator
def test_an_ordinal_outcome_has_its_levels_probabilities(name):
    model, new, y = fitted(name, "ordinal"), inputs(name)[SEEN:], OUTCOMES["ordinal"][SEEN:]
    probabilities = model.predict_proba(new)
    assert model.levels_.tolist() == WORDS
    assert_allclose(probabilities.sum(1), 1)
    assert_allclose(probabilities @ np.arange(4), model.predict(new), atol=1e-5)
    assert_allclose(probabilities.mean(0), y.value_counts(normalize=True, sort=False), atol=0.08)
    assert model.score(new, y) > 0.5 and not hasattr(model, "predict_survival")


@every_estimator
def test_survival_has_curves_that_pass_a_half_at_the_prediction(name):
    model, new = fitted(name, "survival"), inputs(name)[SEEN:]
    assert_allclose(model.predict_survival(new[:5], model.predict(new[:5])).diagonal(), 0.5, atol=1e-4)
    # Had censored times been taken for events, far fewer would be thought to outlast 200.
    assert_allclose(
        model.predict_survival(new, [0, 200]).mean(0), [1, np.mean(np.log(2) < LATENT)], atol=0.07
    )
    assert model.score(new, OUTCOMES["survival"][SEEN:]) > 0.75 and not hasattr(model, "predict_proba")


def test_scikit_survivals_array_is_the_same_outcome_and_the_unit_of_time_changes_nothing():
    frame, x = OUTCOMES["survival"][:SEEN], inputs("BNN")[:SEEN]
    array = np.array(
        list(zip(frame["event"], frame["time"] / 8, strict=True)), [("dead", bool), ("days", float)]
    )
    model = clone(ESTIMATORS["BNN"]).set_params(family="survival").fit(x, array)
    assert_allclose(8 * model.predict(x), fitted("BNN", "survival").predict(x), rtol=0.01)


def test_ordered_words_are_ordinal_unasked_and_a_classifier_says_that_it_ignores_their_order():
    x, y = inputs("BNN")[:SEEN], OUTCOMES["ordinal"][:SEEN]
    assert_array_equal(clone(ESTIMATORS["BNN"]).fit(x, y).predict(x), fitted("BNN", "ordinal").predict(x))
    with pytest.warns(UserWarning, match="none < mild < moderate < severe"):
        pg.BNNClassifier(1, **QUIET).fit(x, y)


@pytest.mark.parametrize(
    ("name", "family"), [*(("BNN", family) for family in FAMILIES), ("SVNN", "ordinal"), ("SVNN", "survival")]
)
def test_cross_validation_has_baselines_of_the_same_family_and_the_report_shows_them(name, family, tmp_path):
    model = fitted(name, family)
    result = pg.cross_validate(model, inputs(name)[:SEEN], OUTCOMES[family][:SEEN], cv=2)
    scores, known_as = result.scores(), model.posterior_.outcome.likelihood.known_as
    rival = next(method for method in scores.index if method.startswith(known_as))
    assert scores["log_score"][["model", rival]].min() > scores["log_score"]["no predictors"] + 0.2
    assert abs(scores["log_score"]["model"] - scores["log_score"][rival]) < 0.2  # the truth is linear
    assert result.compare()["verdict"]["no predictors"] == "better" and len(result.table()) == SEEN
    assert f"{known_as} likelihood" in model.report(tmp_path / "report.html", validation=result).read_text()


@pytest.mark.parametrize("family", ["ordinal", "negative_binomial", "survival"])
def test_an_outcome_of_the_family_is_planted_and_found(family):
    model, region = pg.STGPRegressor(family=family, length_scale=1.5, **CHAINS), np.indices((3, 3))[0] == 0
    table = pg.check_calibration(model, X[:SEEN], region=region, r2=0.8, repeats=1)
    assert table["found"].min() == 1


@pytest.mark.parametrize("name", ["BNT", "trees", "BNN"])
@pytest.mark.filterwarnings("ignore")
def test_gross_outliers_do_not_move_a_student_t(name):
    x, y = inputs(name), SIGNAL + 0.3 * np.random.default_rng(1).standard_normal(700)
    spoilt = y[:SEEN] + 25 * (np.arange(SEEN) % 20 == 0)
    model = clone(ESTIMATORS[name]).set_params(family="student_t").fit(x[:SEEN], spoilt)
    assert model.score(x[SEEN:], y[SEEN:]) > 0.8


@pytest.mark.parametrize(
    ("y", "advice"),
    [
        (LATENT, None),
        (np.round(170 + 9 * LATENT), None),
        (np.digitize(LATENT, [-1, 0, 0.7, 1.5]), "ordinal"),
        (np.random.default_rng(1).poisson(np.exp(LATENT)), "negative_binomial"),
        (50 + np.exp(SIGNAL / 3 + 0.7 * ENDS), "ordinal"),
        (SIGNAL + 0.5 * np.random.default_rng(1).standard_t(2.5, 700), "student_t"),
        (6 + LATENT + 30 * (np.arange(700) % 25 == 0), "student_t"),
    ],
    ids=["normal", "heights", "a scale", "counts", "skewed", "heavy tails", "positive with outliers"],
)
@pytest.mark.filterwarnings("ignore")
def test_a_gaussian_fits_verdict_names_the_family_that_suits(y, advice):
    verdicts = family_verdict(
        clone(ESTIMATORS["BNN"]).set_params(family="gaussian").fit(inputs("BNN"), y).posterior_.fit, 0.9
    )
    assert [f"(--family {advice})" in verdict.details[0] for verdict in verdicts] == [True] * bool(advice)


@pytest.mark.parametrize("name", ["BNT", "trees", "BNN"])
def test_intervals_follow_a_noise_that_depends_on_a_feature(name, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.random((3600, 3))
    y = 2 * x[:, 0] + (0.2 + 0.6 * x[:, 1]) * rng.standard_normal(3600)
    model = pg.load(clone(ESTIMATORS[name]).fit(x[:600], y[:600]).save(tmp_path / "model.nc"))
    low, high = model.predict_interval(x[600:]).T
    coverage = pd.Series((low <= y[600:]) & (y[600:] <= high)).groupby(x[600:, 1] // 0.25).mean()
    assert coverage.between(0.83, 0.96).all()
    assert model.to_arviz()["posterior"]["noise_factor"].std() > 0.2
    even = clone(ESTIMATORS[name]).fit(x[:600], 2 * x[:600, 0] + rng.standard_normal(600))
    assert "noise_factor" not in even.to_arviz()["posterior"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        pg.BNTClassifier(20, sweeps=100, selection_sweeps=0, **QUIET),
        pg.BayesianTreeClassifier(20, selection_sweeps=0, **CHAINS),
        pg.BNNClassifier(**QUIET),
        pg.SVNNClassifier(hidden_units=3, **CHAINS),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_one_class_in_fifty_keeps_its_rate(estimator, classes):
    x, y = inputs(type(estimator).__name__[:4]), np.arange(300) % (classes - 1)
    y[np.argsort(SIGNAL[:300] + 2 * ENDS[:300])[-6:]] = classes - 1
    assert clone(estimator).fit(x[:300], y).predict_proba(x[300:])[:, -1].mean() == pytest.approx(
        0.02, rel=0.3
    )


@pytest.mark.parametrize("name", ["BNT", "trees", "BNN"])
def test_counts_that_are_nearly_all_zero_keep_their_rate(name):
    x, y = inputs(name), 1 * (np.arange(SEEN) % 40 == 0)
    predicted = (
        clone(ESTIMATORS[name]).set_params(family="negative_binomial").fit(x[:SEEN], y).predict(x[SEEN:])
    )
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.5) and predicted.max() < 1


@pytest.mark.parametrize("name", ESTIMATORS)
def test_counts_in_the_millions_are_learnt(name):
    x, y = inputs(name), np.round(1e6 * np.exp(SIGNAL) * np.random.default_rng(1).gamma(20, 1 / 20, 700))
    model = clone(ESTIMATORS[name]).set_params(family="negative_binomial").fit(x[:SEEN], y[:SEEN])
    assert np.corrcoef(np.log(model.predict(x[SEEN:])), SIGNAL[SEEN:])[0, 1] > 0.9


@pytest.mark.filterwarnings("ignore")
def test_a_level_that_a_fold_lacks_is_not_scored_as_its_neighbour():
    y = np.minimum(OUTCOMES["ordinal"].cat.codes[:SEEN], 2).to_numpy(copy=True)
    y[top := SIGNAL[:SEEN].argmax()] = 3
    result = pg.cross_validate(fitted("BNN", "ordinal"), inputs("BNN")[:SEEN], y, cv=2)
    lacking = result.rows == top
    assert (
        np.exp(result.log_scores["model"][lacking]) < np.exp(result.log_scores["model"][~lacking]).max() / 2
    )


def test_categories_that_are_numbers_as_text_keep_their_scale():
    y = OUTCOMES["ordinal"].cat.rename_categories(["10", "20", "30", "50"])[:SEEN]
    model = clone(fitted("BNN", "ordinal")).fit(x := inputs("BNN")[:SEEN], y)
    assert_allclose(model.predict(x), model.predict_proba(x) @ [10, 20, 30, 50], rtol=1e-5)


def test_durations_and_pipelines_are_refused_for_survival():
    model, x = fitted("BNN", "survival"), inputs("BNN")
    with pytest.raises(ValueError, match="Give numbers"):
        model.predict_survival(x, pd.to_timedelta([20], unit="D"))
    with pytest.raises(ValueError, match="not a pipeline"):
        pg.cross_validate(make_pipeline(model), x, OUTCOMES["survival"])
