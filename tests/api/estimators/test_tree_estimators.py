"""What is particular to each estimator for tables."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning

import pyrogrove as pg
from pyrogrove.inference.tables.published import fit_cart
from pyrogrove.models.trees.forest import Forest

SHORT = {"n_trees": 20, "sweeps": 300, "folds": 3, "random_state": 0}


def step(rows=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"idle": rng.random(rows), "dose": rng.integers(0, 10, rows)})
    high = frame["dose"] > 4
    return frame, 10 + 20 * high + np.where(high, 3, 0.5) * rng.normal(size=rows)


def test_one_tree_finds_a_step_and_each_sides_noise_and_shows_them():
    frame, y = step()
    model = pg.BayesianTreeRegressor(1, noise="leaf", selection_sweeps=0, random_state=0).fit(frame, y)
    widths = np.diff(model.predict_interval(pd.DataFrame({"idle": 0.5, "dose": [2, 8]})))[:, 0]
    assert_allclose(widths / (2 * 1.645), [0.5, 3], rtol=0.25)
    question, yes, no = model.format_tree().splitlines()
    assert question == "dose ≤ 4.5"
    assert_allclose([float(line.split()[2]) for line in (yes, no)], [10, 30], atol=0.6)
    assert question in [text.get_text() for text in model.plot_tree(ax=Figure().subplots()).texts]
    with pytest.raises(ValueError, match="1 trees"):
        model.format_tree(1)


def test_only_unmixed_chains_warn():
    x, y = make_friedman1(150, 5, noise=3, random_state=0)
    with pytest.warns(ConvergenceWarning, match="not converged"):
        pg.BayesianTreeRegressor(1, warmup=10, thin=1, selection_sweeps=0, random_state=0).fit(x, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        pg.BayesianTreeRegressor(20, selection_sweeps=0, random_state=0).fit(x, y)


@pytest.mark.parametrize(
    "model",
    [
        pg.BNTClassifier(**SHORT, selection_sweeps=0),
        pg.BayesianTreeClassifier(20, warmup=300, thin=10, selection_sweeps=0, random_state=0),
        pg.BNNClassifier(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_probabilities_are_near_the_truth(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1400, 3))
    truth = special.expit(2 * x[:, 0] - 1)
    model.fit(x[:400], (rng.random(1400) < truth)[:400])
    assert list(model.classes_) == [False, True]
    assert np.abs(model.predict_proba(x[400:])[:, 1] - truth[400:]).mean() < 0.08


def test_the_default_beats_a_forest_covers_and_selects():
    x, y = make_friedman1(1300, 20, noise=1, random_state=0)
    model = pg.BNTRegressor(**SHORT).fit(x[:300], y[:300])
    forest = RandomForestRegressor(30, random_state=0).fit(x[:300], y[:300])
    assert 1 - model.score(x[300:], y[300:]) < 0.5 * (1 - forest.score(x[300:], y[300:]))
    low, high = model.predict_interval(x[300:]).T
    assert 0.86 < np.mean((low < y[300:]) & (y[300:] < high)) < 0.97
    selection = model.select(fdr=0.1)
    assert_array_equal(np.flatnonzero(selection.mask), range(5))
    assert set(selection.table()["feature"]) == {"x0", "x1", "x2", "x3", "x4"}


def test_wide_noise_gives_no_selection_and_no_false_confidence():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(560, 200)), rng.normal(size=560)
    model = pg.BNTRegressor(**SHORT).fit(x[:60], y[:60])
    low, high = model.predict_interval(x[60:]).T
    assert np.mean((low < y[60:]) & (y[60:] < high)) > 0.8
    assert not model.select(fdr=0.2).mask.any()


def test_intervals_follow_noise_that_grows_with_the_outcome():
    rng = np.random.default_rng(0)
    x = rng.random((500, 1))
    y = 10 * x[:, 0] + np.exp(2 * x[:, 0] - 2) * rng.normal(size=500)
    model = pg.BNTRegressor(**SHORT, selection_sweeps=0).fit(x, y)
    narrow, wide = np.diff(model.predict_interval([[0.1], [0.9]]))[:, 0]
    assert wide > 2.5 * narrow
    with pytest.raises(ValueError, match="selection_sweeps=0"):
        model.select()


def test_a_factor_is_selected_as_one_column_for_any_class():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"site": rng.choice(list("abcd"), 200), "x": rng.random(200), "idle": rng.random(200)}
    )
    y = np.where(frame["site"] == "a", "A", np.where(frame["x"] > 0.5, "B", "C"))
    model = pg.BNTClassifier(**SHORT, selection_sweeps=900).fit(frame, y)
    assert_array_equal(model.select(fdr=0.05).mask, [True, True, False])
    frame = frame.assign(**{f"idle{j}": rng.random(200) for j in range(8)})
    found = pg.select_by_permutation(frame, y, rule="global_se", permutations=20, sweeps=150, random_state=0)
    assert set(found.table()["feature"]) == {"site", "x"}


@pytest.mark.parametrize("rule", ["local", "global_max", "global_se"])
def test_permutation_rules_keep_the_strong_features(rule):
    x, y = make_friedman1(200, 20, noise=1, random_state=1)
    mask = pg.select_by_permutation(x, y, rule=rule, permutations=30, sweeps=300, random_state=0).mask
    assert mask[:5].sum() >= 3 and not mask[5:].any()


def test_bnt1_passes_on_carts_features_and_draws_a_geometric_width():
    frame, y = step(100)
    fits = [pg.BNT1Regressor(0.6, selection_sweeps=0, random_state=seed).fit(frame, y) for seed in range(50)]
    widths = [fit.hidden_units_ for fit in fits]
    assert min(widths) == 1 and np.mean(widths) == pytest.approx(1 / 0.6, abs=0.45)
    assert_array_equal(fits[0].support_, [False, True])
    assert_array_equal(fits[0].predict(frame.assign(idle=9)), fits[0].predict(frame))


def test_bnt2_has_the_papers_width():
    frame, y = step()
    model = pg.BNT2Regressor(permutations=20, sweeps=150, selection_sweeps=0, random_state=0).fit(frame, y)
    assert_array_equal(model.support_, [False, True])
    assert model.hidden_units_ == round(np.sqrt(300 / (2 * np.log(300))))


def test_without_a_feature_the_published_trees_predict_the_mean():
    y = np.random.default_rng(0).normal(5, 1, 60)
    for model in (
        pg.BNT1Regressor(random_state=0),
        pg.BNT2Regressor(permutations=5, sweeps=30, random_state=0),
    ):
        model.set_params(selection_sweeps=0).fit(np.ones((60, 2)), y)
        assert not model.support_.any()
        assert_allclose(model.predict([[0, 9]]), y.mean(), atol=0.2)


def test_copied_trees_predict_as_scikit_learn_does():
    x, y = make_friedman1(200, 5, random_state=0)
    x = x.astype(np.float32)
    forest = RandomForestRegressor(5, random_state=0).fit(x[:100], np.column_stack([y, -y])[:100])
    assert_allclose(
        Forest.from_sklearn(forest.estimators_, 1 / len(forest)).predict(x)[0], forest.predict(x), rtol=1e-6
    )
    cart = fit_cart(x, y, 0.1, 0)
    assert_allclose(Forest.from_sklearn([cart]).predict(x)[0, :, 0], cart.predict(x), rtol=1e-6)
    tree = Forest.from_sklearn([cart])
    for child in tree.child * 0, tree.child + 1:
        with pytest.raises(ValueError, match="do not describe trees"):
            dataclasses.replace(tree, child=child)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_gradient_back_end_agrees_with_the_evidence_method():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 2))
    y = 3 * np.tanh(2 * x[:, 0]) + 0.5 * rng.normal(size=100)
    laplace = pg.BNNRegressor(random_state=0).fit(x, y)
    widths = np.unique(laplace.to_arviz()["posterior"]["hidden_units"])
    assert widths[0] == 1 and len(widths) > 1  # one unit suffices, and spare units cost little evidence
    # It keeps the default warm-up, since a chain may take 600 steps to leave the plateau where nothing is learnt.
    sampled = pg.BNNRegressor(2, inference="sghmc", chains=2, draws=100, thin=4, random_state=0)
    assert np.abs(sampled.fit(x, y).predict_interval(x) - laplace.predict_interval(x)).mean() < 0.2
    assert sampled.to_arviz()["posterior"].sizes["chain"] == 2
