"""Random intercepts: what they learn, what they protect from, and how splits respect them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import pyrogrove as pg
from pyrogrove.validation.permutation import _by_level

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GROUPED = {"random_effects": ["subject", "rater"], "random_state": 0, "progress": False}
CHAINS = {"chains": 2, "warmup": 400, "draws": 60, "thin": 6, **GROUPED}
NEURAL = {"n_trees": 20, "sweeps": 100, "folds": 3, "selection_sweeps": 600, **GROUPED}
REGRESSORS = {
    "STGP": pg.STGPRegressor(length_scale=1.5, **CHAINS),
    "BNT": pg.BNTRegressor(**NEURAL),
    "trees": pg.BayesianTreeRegressor(20, selection_sweeps=600, **CHAINS),
    "BNN": pg.BNNRegressor(2, draws=100, **GROUPED),
}

# Forty subjects are each seen by six raters. Their images and traits never change, and tell nothing.
RNG = np.random.default_rng(0)
SUBJECT, RATER = np.divmod(np.arange(240), 6)
SHIFTS, IMAGES = 20 * RNG.standard_normal(40), RNG.standard_normal((40, 5, 5))[SUBJECT]
TABLE = pd.DataFrame(
    {"subject": [f"s{k:02d}" for k in SUBJECT], "rater": RATER, "dose": RNG.normal(size=240)}
)
TRAITS = pd.DataFrame(IMAGES[:, 0]).add_prefix("trait ")
Y = 100 + 10 * TABLE["dose"].to_numpy() + SHIFTS[SUBJECT] + 4 * (RATER - 2.5) + 5 * RNG.standard_normal(240)


def inputs(estimator, table=TABLE):
    return table.assign(image=list(IMAGES)) if hasattr(estimator, "voxel_mm") else table.join(TRAITS)


@pytest.fixture(scope="module", params=REGRESSORS)
def model(request, tmp_path_factory):
    estimator = clone(REGRESSORS[request.param])
    return pg.load(estimator.fit(inputs(estimator), Y).save(tmp_path_factory.mktemp("saved") / "model.nc"))


def test_the_deviations_and_intercepts_are_learnt(model, tmp_path):
    posterior = model.to_arviz()["posterior"]
    means = {name: posterior[name].mean(("chain", "draw")) for name in ("group_deviation", "group_share")}
    assert means["group_deviation"].sel(grouping="subject") == pytest.approx(SHIFTS.std(), rel=0.3)
    assert 4 < means["group_deviation"].sel(grouping="rater") < 14
    assert 0.6 < means["group_share"].sel(grouping="subject") < 0.92
    intercepts = posterior["group_intercept"].mean(("chain", "draw")).to_series().filter(like="subject=")
    assert np.corrcoef(intercepts, SHIFTS)[0, 1] > 0.75
    assert "between levels of subject" in model.report(tmp_path / "report.html").read_text()


def test_a_known_level_has_its_intercept_and_a_new_one_a_wider_interval(model):
    known, new = inputs(model), inputs(model, TABLE.assign(subject="another"))
    assert model.score(known, Y) > 0.9 > 0.7 > model.score(new, Y)
    (low, high), narrow = model.predict_interval(new).T, np.diff(model.predict_interval(known))
    assert np.mean((low <= Y) & (high >= Y)) > 0.85 and np.mean(high - low) > 2 * narrow.mean()
    assert_array_equal(model.predict(inputs(model, TABLE.assign(subject=None))), model.predict(new))
    why = model.explain(known[:2])
    total = why.baseline + why.maps.reshape(2, -1).sum(1) + why.covariates
    assert_allclose(total, model.predict(known[:2]), rtol=1e-3)


@pytest.mark.parametrize("name", ["STGP", "trees"])
def test_what_is_constant_within_a_subject_is_selected_only_without_them(name):
    def false_discoveries(estimator, table):
        mask = estimator.fit(X := inputs(estimator, table), Y).select().mask
        return mask.sum() if name == "STGP" else mask[X.columns.str.startswith("trait")].sum()

    with warnings.catch_warnings(action="ignore"):
        # A diffuse effect would take up the subjects too.
        estimator = clone(REGRESSORS[name]).set_params(**{"diffuse": False} if name == "STGP" else {})
        assert false_discoveries(estimator, TABLE) == 0
        if name == "STGP":  # two short chains often disagree on where the false effect lies
            estimator.set_params(chains=4, warmup=None, draws=None, thin=None)
        assert false_discoveries(estimator.set_params(random_effects=None), TABLE[["dose"]]) > 0


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        pg.STGPClassifier(length_scale=1.5, **CHAINS),
        pg.BNTClassifier(**NEURAL | {"selection_sweeps": 0}),
        pg.BayesianTreeClassifier(20, selection_sweeps=0, **CHAINS),
        pg.BNNClassifier(2, **GROUPED),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_classifiers_take_them(estimator, classes):
    y, model = pd.qcut(Y, classes, labels=False), clone(estimator)
    known = model.fit(inputs(model), y).predict_proba(inputs(model))
    new = model.predict_proba(inputs(model, TABLE.assign(subject="another")))
    assert known[np.arange(240), y].mean() > new[np.arange(240), y].mean() + 0.04
    assert_allclose(new.sum(1), 1, rtol=1e-5)


def test_folds_keep_together_the_first_grouping_that_has_enough_levels():
    estimator = clone(REGRESSORS["BNN"]).set_params(random_effects=["rater", "subject"])
    result = pg.cross_validate(estimator, TABLE, Y, cv=7)
    assert (pd.Series(result.splits).groupby(SUBJECT[result.rows]).nunique() == 1).all()
    with pytest.warns(UserWarning, match="No random effect has 7 levels"):
        pg.cross_validate(estimator.set_params(random_effects="rater"), TABLE[["rater", "dose"]], Y, cv=7)


def test_permutations_move_what_is_constant_within_a_level():
    table, y = TABLE.assign(dose=TRAITS["trait 0"]), 40 * TRAITS["trait 0"] + Y
    test = pg.permutation_test(REGRESSORS["BNN"], table, y, permutations=4, cv=2)
    assert test.score > 0.4 > test.null_scores.max()


def test_a_permutation_gives_each_level_the_rows_of_one_level():
    levels = np.random.default_rng(0).permutation(np.repeat(np.arange(30), 1 + np.arange(30) % 3))
    order = _by_level(levels, np.random.default_rng(1))
    assert sorted(order) == list(range(60)) and np.mean(levels[order] != levels) > 0.5
    assert (pd.Series(levels[order]).groupby(levels).nunique() == 1).all()


def test_a_known_level_in_another_spelling_gets_its_own_intercept():
    model = clone(REGRESSORS["BNN"]).fit(TABLE.assign(subject=TABLE["subject"].str[1:]), Y)
    with pytest.warns(UserWarning, match="read '1' as '01'"):
        found = model.predict(TABLE[:1].assign(subject=1))
    np.testing.assert_array_equal(found, model.predict(TABLE[:1].assign(subject="01")))


@pytest.mark.parametrize("name", ["STGP", "BNN"])
def test_ids_that_repeat_without_them_are_pointed_out(name):
    estimator = clone(REGRESSORS[name]).set_params(random_effects=[])
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fit(inputs(estimator).set_index("subject"), Y)
    assert "repeated_ids" in [getattr(item.message.args[0], "kind", None) for item in caught]


@pytest.mark.parametrize(
    ("random_effects", "table", "message"),
    [
        (["site"], TABLE, "names 'site', which is not among the features"),
        (["rater", "rater"], TABLE, "twice"),
        ("dose", TABLE, "No level of 'dose' has two rows"),
        ("rater", TABLE.assign(rater=TABLE["rater"].mask(TABLE.index == 7)), "first in row 7"),
        (["subject", "rater"], TABLE[["subject", "rater"]], "No feature is left"),
    ],
)
def test_a_mistake_is_named(random_effects, table, message):
    with pytest.raises(ValueError, match=message):
        pg.BNNRegressor(1, random_effects=random_effects).fit(table, Y)


def test_an_idle_trait_is_not_selected_to_fit_each_subjects_own_slope():
    """The trait follows the slopes as closely as chance often has it among twelve subjects."""
    rng, (subject, day) = np.random.default_rng(0), np.divmod(np.arange(120), 10)
    slopes, trait = np.linspace(-1, 1, 12), np.array([0, 1, 8, 3, 10, 5, 7, 2, 11, 4, 6, 9])
    y = (1 + slopes[subject]) * (day - 4.5) + rng.standard_normal(120)
    table = pd.DataFrame({"day": day, "trait": trait[subject], "subject": subject})
    estimator = clone(REGRESSORS["trees"]).set_params(random_effects="subject", selection_sweeps=3000)
    assert estimator.fit(table, y).select().table()["feature"].tolist() == ["day"]
