"""Ids, labels and scales, through the estimators, validation and the command line."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pyrogrove
from pyrogrove import (
    BayesianTreeClassifier,
    BayesianTreeRegressor,
    STGPClassifier,
    STGPRegressor,
    cross_validate,
    permutation_test,
    stability_selection,
)
from pyrogrove.cli.app import main

TINY = {"chains": 2, "warmup": 20, "draws": 5, "thin": 1, "random_state": 0, "progress": False}
TREES, LINEAR = BayesianTreeRegressor(n_trees=5, **TINY), STGPRegressor(**TINY)
RNG = np.random.default_rng(0)
IDS = pd.Index([f"sub-{row}" for row in range(1, 41)], name="participant_id")
TABLE = pd.DataFrame(RNG.normal(size=(40, 2)), IDS, ["a", "b"])
Y = 3 * TABLE["a"] + 0.3 * RNG.normal(size=40)
ARRAYS = RNG.normal(size=(40, 4, 4)).astype("f4")
IMAGES = pd.Series(list(ARRAYS), IDS).map(lambda x: nibabel.Nifti1Image(x[..., None], np.eye(4)))
SITES = pd.Series(np.arange(40) // 10, IDS)
PLACES = np.indices((12, 12, 4)).transpose(1, 2, 3, 0)
LESIONS = np.array(
    [np.linalg.norm(PLACES - RNG.uniform(1, [11, 11, 3]), axis=-1) < RNG.uniform(1, 4) for _ in IDS], "u1"
)

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_table_and_its_outcome_meet_by_id():
    model = clone(TREES).fit(TABLE, Y.sort_index())
    assert_array_equal(model.predict(TABLE), clone(TREES).fit(TABLE, Y).predict(TABLE))
    weights = SITES + 1
    assert model.score(TABLE, Y.sort_index(), weights[::-1]) == model.score(TABLE, Y, weights)


@pytest.mark.parametrize(("estimator", "y"), [(LINEAR, Y), (STGPClassifier(**TINY), Y > 0)])
def test_images_outcomes_and_covariates_meet_by_id(estimator, y):
    model = (
        clone(estimator).fit(IMAGES, y.sort_index(), TABLE[::-1]).extend(IMAGES, y[::-1], TABLE.sort_index())
    )
    plain = clone(estimator).fit(IMAGES, y, TABLE).extend(IMAGES, y, TABLE)
    assert_array_equal(model.predict(IMAGES, TABLE[::-1]), plain.predict(IMAGES, TABLE))
    assert_array_equal(model.explain(IMAGES, TABLE[::-1]).covariates, plain.explain(IMAGES, TABLE).covariates)
    assert model.score(IMAGES, y[::-1], covariates=TABLE.sort_index()) == plain.score(
        IMAGES, y, covariates=TABLE
    )


@pytest.mark.parametrize(
    "run",
    [
        lambda y, **given: cross_validate(LINEAR, IMAGES, y, cv=2, **given).scores().to_numpy(),
        lambda y, **given: stability_selection(LINEAR, IMAGES, y, splits=2, **given).effect,
        lambda y, **given: permutation_test(LINEAR, IMAGES, y, cv=2, permutations=1, **given).score,
        lambda y, groups, **_: (
            cross_validate(make_pipeline(StandardScaler(), TREES), TABLE, y, groups=groups, cv=2)
            .scores()
            .to_numpy()
        ),
    ],
)
def test_validation_matches_by_id(run):
    assert_array_equal(
        run(Y.sort_index(), covariates=TABLE[::-1], groups=SITES.sort_index()),
        run(Y, covariates=TABLE, groups=SITES),
    )


def test_a_serial_number_is_no_covariate_unless_it_is_kept(tmp_path):
    table = pd.DataFrame({"Lfd": np.arange(1001, 1041)})
    with pytest.warns(UserWarning, match="'Lfd'.*keep_columns"):
        model = clone(LINEAR).fit(ARRAYS, Y, table)
    assert_array_equal(model.predict(ARRAYS, table), model.predict(ARRAYS, table + 500))
    kept = clone(LINEAR).set_params(keep_columns=["Lfd"])
    assert len(cross_validate(kept, ARRAYS, Y, covariates=table, cv=2).scores()) == 1 + len(
        cross_validate(LINEAR, ARRAYS, Y, covariates=table, cv=2).scores()
    )
    kept = pyrogrove.load(kept.fit(ARRAYS, Y, table).save(tmp_path / "m.nc"))
    assert (kept.predict(ARRAYS, table) != kept.predict(ARRAYS, table + 5)).all()


@pytest.mark.parametrize("keep", [[], ["--keep-columns", "PATNO"]])
def test_the_command_line_leaves_a_serial_number_out(keep, tmp_path):
    TABLE.assign(PATNO=np.arange(3001, 3041), y=Y).to_csv(tmp_path / "t.csv")
    options = [
        "--model",
        "trees",
        "--set",
        "n_trees=5",
        "warmup=20",
        "draws=5",
        "--out",
        str(tmp_path / "out"),
    ]
    assert main(["fit", str(tmp_path / "t.csv"), "--outcome", "y", *keep, *options]) == 0
    assert ("PATNO" in pyrogrove.load(tmp_path / "out/model.nc").masker_.encoding.names) == bool(keep)


@pytest.mark.parametrize(
    ("estimator", "X"), [(BayesianTreeClassifier(n_trees=5, **TINY), TABLE), (STGPClassifier(**TINY), ARRAYS)]
)
def test_two_spellings_are_one_class(estimator, X):
    clean = np.where(Y > 0, "Yes", "No")
    typed = np.where(np.arange(40) % 5, clean, np.char.lower(clean))
    with pytest.warns(
        UserWarning, match="read 'no' as 'No', 'yes' as 'Yes'|read 'yes' as 'Yes', 'no' as 'No'"
    ):
        model = clone(estimator).fit(X, typed)
    assert list(model.classes_) == ["No", "Yes"]
    assert model.score(X, np.char.upper(clean)) == model.score(X, clean) > 0
    assert list(cross_validate(estimator, X, typed, cv=2).classes) == ["No", "Yes"]


def test_two_spellings_of_a_group_stay_in_one_fold():
    groups = SITES.map(dict(enumerate(["North", "north", "South", "East"])))
    splits = cross_validate(TREES, TABLE, Y, groups=groups, cv=3)
    assert len(set(splits.splits[splits.rows < 20])) == 1


WITH_TOTALS = pd.concat([TABLE.assign(y=Y).abs(), TABLE.assign(y=Y).abs().sum().to_frame("Total").T])
BRIGHT = ARRAYS * np.where(np.arange(40) == 4, 1000, 1)[:, None, None]


@pytest.mark.parametrize(
    ("estimator", "X", "y", "row"),
    [
        (TREES, TABLE, Y.mask(IDS == "sub-5", 9999), "row sub-5"),
        (make_pipeline(StandardScaler(), TREES), TABLE, Y.mask(IDS == "sub-5", 9999), "row sub-5"),
        (TREES, TABLE.assign(b=TABLE["b"].mask(IDS == "sub-5", -999)), Y, "row sub-5"),
        (TREES, WITH_TOTALS[["a", "b"]], WITH_TOTALS["y"], "row Total"),
        (TREES, WITH_TOTALS[["a"]].round().reset_index(), WITH_TOTALS["y"].to_numpy() + 1, "row 40"),
        (
            BayesianTreeClassifier(n_trees=5, **TINY),
            TABLE,
            (1 * (Y > 0)).mask(SITES == 3, -999),
            "row sub-31",
        ),
        (LINEAR, ARRAYS, Y.mask(IDS == "sub-5", -999), "row sub-5"),
        (LINEAR, BRIGHT, Y, "image sub-5"),
    ],
)
def test_what_would_spoil_a_fit_is_refused_until_it_is_allowed(estimator, X, y, row):
    settings = {name: True for name in estimator.get_params() if name.endswith("allow_odd_rows")}
    for run in (clone(estimator).fit, lambda *data: cross_validate(estimator, *data, cv=2)):
        with pytest.raises(ValueError, match=f"{row}\\b.*allow_odd_rows=True"):
            run(X, y)
    with pytest.warns(UserWarning, match=row):
        cross_validate(clone(estimator).set_params(**settings), X, y, cv=2)


def marked(value):
    return [nibabel.Nifti1Image(lesion * np.uint8(value), np.eye(4)) for lesion in LESIONS]


@pytest.mark.parametrize("settings", [{}, {"voxel_mm": 2}, {"image_columns": ["t1", "lesion"]}])
@pytest.mark.parametrize(("fitted", "other"), [(255, 1), (1, 255)])
def test_lesions_with_another_mark_are_refused(fitted, other, settings):
    def study(maps):
        if "image_columns" not in settings:
            return maps
        return pd.DataFrame({"t1": marked(1)[::-1][: len(maps)], "lesion": maps})

    model = clone(LINEAR).set_params(**settings).fit(study(marked(fitted)), Y)
    assert_allclose(
        model.predict(study(marked(fitted)[:1])), model.predict(study(marked(fitted)))[:1], rtol=1e-4
    )
    mixed = marked(other)[:3] + marked(fitted)[3:]
    for maps in (marked(other), marked(other)[:1], mixed):
        with pytest.raises(ValueError, match="another scale"):
            model.predict(study(maps))
    with pytest.raises(ValueError, match="another scale"):
        model.fit(study(mixed), Y)


def test_dense_images_on_another_scale_are_refused_and_their_mean_is_not():
    thickness = 2.5 + 0.1 * ARRAYS
    model = clone(LINEAR).fit(thickness, Y)
    for images in (thickness / 1000, 10 * thickness, ARRAYS):
        with pytest.raises(ValueError, match="another scale"):
            model.predict(images)
    assert np.isfinite(clone(LINEAR).fit(ARRAYS, Y).predict(ARRAYS.mean(0)[None])).all()
