"""What every estimator for tables promises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import pyrogrove as pg

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TREES = {"chains": 2, "warmup": 100, "draws": 20, "thin": 2, "selection_sweeps": 60, "random_state": 0}
NEURAL = {"n_trees": 6, "sweeps": 60, "folds": 2, "selection_sweeps": 60, "random_state": 0}
REGRESSORS = [
    pg.BNTRegressor(**NEURAL),
    pg.BNT1Regressor(selection_sweeps=60, random_state=0),
    pg.BNT2Regressor(permutations=5, chains=3, sweeps=60, selection_sweeps=60, random_state=0),
    pg.BayesianTreeRegressor(10, **TREES),
    pg.BayesianTreeRegressor(1, noise="leaf", **TREES),
    pg.BNNRegressor(2, draws=20, random_state=0),
]
CLASSIFIERS = [
    pg.BNTClassifier(**NEURAL),
    pg.BayesianTreeClassifier(10, **TREES),
    pg.BNNClassifier(2, draws=20, random_state=0),
]


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda e: type(e).__name__)


def study(estimator, rows=150):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": rng.uniform(-2, 2, rows),
            "site": rng.choice(["north", "south", "west"], rows),
            "smoker": rng.random(rows) < 0.4,
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(50, 10, rows)),
            "constant": 1.0,
        }
    )
    y = 2 * frame["dose"] + 4 * (frame["site"] == "west") + 0.3 * rng.normal(size=rows)
    return frame, pd.cut(y, [-99, 0, 3, 99], labels=["low", "mid", "high"]) if is_classifier(estimator) else y


def answers(model, table):
    if is_classifier(model):
        return model.predict_proba(table)
    return np.column_stack([model.predict(table), model.predict_interval(table)])


@pytest.fixture(scope="module", params=REGRESSORS + CLASSIFIERS, ids=lambda e: type(e).__name__)
def fitted(request):
    frame, y = study(request.param)
    return clone(request.param).fit(frame, y), frame, y


def test_it_learns_a_mixed_table(fitted):
    model, frame, y = fitted
    assert model.score(frame, y) > 0.8
    assert list(model.feature_names_in_) == list(frame.columns)
    if is_classifier(model):
        assert_allclose(model.predict_proba(frame).sum(1), 1)
    else:
        low, high = model.predict_interval(frame, level=0.8).T
        assert 0.7 < np.mean((low < y) & (y < high)) < 0.98


def test_a_row_is_predicted_alone_and_columns_by_name(fitted):
    model, frame, _ = fitted
    assert_allclose(answers(model, frame.iloc[[7], ::-1]), answers(model, frame)[[7]], atol=1e-7)
    with pytest.raises(ValueError, match="'dose'"):
        model.predict(frame.drop(columns="dose"))


def test_an_unseen_level_gets_the_average_effect(fitted):
    model, frame, _ = fitted
    mean = model.predict_proba if is_classifier(model) else model.predict
    shares, rows = frame["site"].value_counts(normalize=True), frame.head(3)
    expected = sum(share * mean(rows.assign(site=level)) for level, share in shares.items())
    with pytest.warns(UserWarning, match="'east'"):
        found = answers(model, pd.concat([rows.assign(site="east"), rows]))
    assert_allclose(found[3:], answers(model, rows), atol=1e-7)
    assert_allclose(found[:3] if is_classifier(model) else found[:3, 0], expected, atol=1e-7)
    if not is_classifier(model):  # not knowing the site must widen the interval
        assert np.diff(found[:3, 1:]).mean() > np.diff(found[3:, 1:]).mean()


@pytest.mark.arviz
def test_arviz_groups(fitted):
    model, frame, _ = fitted
    data = model.to_arviz(log_likelihood=True, posterior_predictive=True, prior=True)
    assert data["posterior"]["fitted"].sizes["observation"] == len(frame)
    assert set(data["prior"].data_vars) == set(data["posterior"].data_vars)
    assert np.isfinite(data["log_likelihood"]["y"]).all()
    assert data["prior"]["fitted"].std("draw").mean() > data["posterior"]["fitted"].std("draw").mean()


@each(REGRESSORS)
def test_units_change_nothing_else(estimator):
    frame, y = study(estimator, 80)
    other = frame.assign(dose=frame["dose"] * 1e-3 + 7)
    scaled = answers(clone(estimator).fit(other, y * 1e6 + 1e9), other)
    assert_allclose((scaled - 1e9) / 1e6, answers(clone(estimator).fit(frame, y), frame), atol=1e-4)


@pytest.mark.slow
@each([REGRESSORS[0], REGRESSORS[2], CLASSIFIERS[1]])
def test_the_number_of_jobs_changes_nothing(estimator):
    frame, y = study(estimator)
    serial, parallel = (clone(estimator).set_params(n_jobs=jobs).fit(frame, y) for jobs in (1, 2))
    assert_array_equal(answers(serial, frame), answers(parallel, frame))
    assert_array_equal(serial.inclusion_probability_, parallel.inclusion_probability_)


@pytest.mark.parametrize("shape", [(2, 1), (12, 60), (20, 0)], ids=["two rows", "wide", "all constant"])
@each(REGRESSORS + CLASSIFIERS)
def test_degenerate_tables_get_a_fit(estimator, shape):
    rows, columns = shape
    x = np.random.default_rng(0).normal(size=shape) if columns else np.ones((rows, 2))
    model = clone(estimator).fit(np.hstack([x, x]), np.arange(rows) % 2)
    assert np.isfinite(answers(model, np.hstack([x, x]))).all()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (pg.BNTRegressor(folds=1), "folds"),
        (pg.BNT1Regressor(p=0, selection_sweeps=0), "p must"),
        (pg.BNT2Regressor("global", selection_sweeps=0), "rule"),
        (pg.BayesianTreeRegressor(2, noise="leaf"), "n_trees=1"),
        (pg.BayesianTreeRegressor(thin=0.5), "thin"),
        (pg.BNNRegressor("wide"), "hidden_units"),
    ],
)
def test_bad_settings_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*study(estimator, 30))


def test_a_fit_too_large_for_memory_is_refused_at_once():
    estimator = pg.BayesianTreeRegressor(draws=10**11)
    with pytest.raises(MemoryError, match="GB.*draws"):
        estimator.fit(*study(estimator, 30))


def test_a_saved_model_predicts_the_same(fitted, tmp_path):
    model, frame, _ = fitted
    assert_array_equal(answers(pg.load(model.save(tmp_path / "model.nc")), frame), answers(model, frame))
