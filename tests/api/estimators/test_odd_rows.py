"""Odd rows are named by every estimator, in validation, in the report and on the command line."""

import copy
import re
import warnings

import nibabel
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

import pyrogrove
from pyrogrove import BayesianTreeRegressor, STGPRegressor, cross_validate, permutation_test
from pyrogrove.cli.app import main
from pyrogrove.datasets import read_study
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.splits import make_folds

TINY = {"chains": 2, "warmup": 20, "draws": 5, "thin": 1, "random_state": 0, "progress": False}
TREES = {
    "n_trees": 20,
    "chains": 2,
    "warmup": 100,
    "draws": 50,
    "thin": 1,
    "random_state": 0,
    "progress": False,
}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(400, 3)), [f"p{row}" for row in range(400)], ["a", "b", "c"])
Y = 3 * TABLE["a"] + 0.3 * RNG.normal(size=400)
IMAGES = RNG.normal(size=(400, 4, 4)).astype("f4")

pytestmark = pytest.mark.filterwarnings("ignore")


def heard(call, *given, **options):
    """The result, and the facts of each finding by its kind."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = call(*given, **options)
    said = [warning.message.args[0] for warning in caught]
    return result, {found.kind: found.facts for found in said if hasattr(found, "kind")}


def coverage(interval, y):
    return np.mean((interval[:, 0] <= y) & (y <= interval[:, 1]))


@pytest.fixture(scope="module")
def trees():
    return BayesianTreeRegressor(**TREES).fit(TABLE[:100], Y[:100])


@pytest.fixture(scope="module")
def linear():
    """Of an outcome that one corner of the images and one covariate share."""
    y = IMAGES[:, :2, :2].sum((1, 2)) + 0.6 * Y
    model = STGPRegressor(impute=True, **TINY | {"warmup": 300, "draws": 64, "thin": 3})
    return model.fit(IMAGES[:100], y[:100], TABLE[:100]), y[100:].to_numpy()


@pytest.mark.parametrize("images", [False, True])
def test_a_far_outcome_is_named_in_a_warning_and_counted_in_a_saved_models_report(images, tmp_path):
    y = Y[:100].mask(Y.index[:100] == "p17", 9999)
    estimator, X = (STGPRegressor(**TINY), IMAGES) if images else (BayesianTreeRegressor(**TREES), TABLE)
    model, said = heard(estimator.set_params(allow_odd_rows=True).fit, X[:100], y)
    assert (said["far_outcomes"]["names"], said["far_outcomes"]["values"]) == (["row p17"], [9999])
    page = (
        pyrogrove.load(model.save(tmp_path / "m.nc")).report(tmp_path / "r.html").read_text(encoding="utf-8")
    )
    assert "Are the rows sound?" in page and "Far outcomes: 1 row." in page and "row p17" not in page


def write_images(folder, images):
    paths = [folder / f"s{row}.nii" for row in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        nibabel.Nifti1Image(image[..., None], np.eye(4)).to_filename(path)
    return paths


def test_odd_image_files_are_named(tmp_path):
    images = IMAGES[:30].copy()
    images[3] *= 1000
    images[5], images[7] = 0, images[6]
    _, said = heard(STGPRegressor(allow_odd_rows=True, **TINY).fit, write_images(tmp_path, images), Y[:30])
    named = {kind: said[kind]["names"] for kind in ("images_on_another_scale", "empty_images", "copied_rows")}
    assert list(named.values()) == [["s3.nii"], ["s5.nii"], ["s7.nii"]]


@pytest.mark.parametrize(("value", "cause"), [(3e38, r"3e\+38 in s3\.nii"), (np.nan, r"s3\.nii")])
def test_an_image_that_would_wreck_the_fit_is_an_error(tmp_path, value, cause):
    images = IMAGES[:30].copy()
    images[3, 0, 0] = value
    images[3] += 0 * value  # NaN spreads to every voxel
    with pytest.raises(ValueError, match=cause):
        STGPRegressor(**TINY).fit(write_images(tmp_path, images), Y[:30])


def test_an_image_that_costs_most_of_the_mask_is_named():
    images = IMAGES[:30].copy()
    images[4, 1:] = np.nan
    assert heard(STGPRegressor(**TINY).fit, images, Y[:30])[1]["mostly_missing_images"]["names"] == [
        "image p4"
    ]


def test_an_empty_lesion_map_is_named_but_not_a_lesion_outside_the_mask():
    maps = np.zeros((40, 12, 12), "f4")
    maps[:, :2, :3] = RNG.random((40, 2, 3)) < 0.8
    maps[:2] = 0
    maps[1, 11, 11] = 1
    _, said = heard(STGPRegressor(**TINY).fit, maps, Y[:40].to_numpy())
    assert said["empty_images"]["rows"] == [0]


@pytest.mark.parametrize("cv", [5, KFold(5, shuffle=True, random_state=0)])
def test_noise_entered_twice_does_not_predict(cv):
    X, y = np.tile(IMAGES[:50].reshape(50, -1), (2, 1)), np.tile(Y[:50], 2)
    result, said = heard(cross_validate, BayesianTreeRegressor(**TREES), X, y, cv=cv)
    assert said["copied_rows"]["rows"] == list(range(50, 100))
    assert result.scores()["r2"].max() < 0.1 and "copies" in result.design
    assert sorted(result.rows) == list(range(100))


def test_copies_in_two_groups_are_not_trained_on_and_keep_their_outcome_in_permutations():
    X, y = np.concatenate([IMAGES[:24], IMAGES[:1]]), np.append(Y[:24], Y.iloc[0])
    groups = pl.DataFrame({"site": np.arange(25) // 5})
    splits, design = make_folds(5, Cases.prepare(STGPRegressor(), X, y, None, groups), 0)
    assert sorted(len(train) for train, _ in splits) == [19, 19, 20, 20, 20] and "copies" in design
    assert not any({0, 24} & set(train) and {0, 24} & set(test) for train, test in splits)
    assert "distinct rows" in repr(permutation_test(STGPRegressor(**TINY), X, y, cv=2, permutations=1))


def test_a_pipeline_may_take_columns_that_we_cannot_encode():
    X = TABLE[:40].assign(visit=pd.date_range("2020-01-01", periods=40))
    ridge = make_pipeline(make_column_transformer(("passthrough", ["a"])), Ridge())
    assert permutation_test(ridge, X, Y[:40], cv=2, permutations=9).p_value == pytest.approx(0.1)


def test_validation_names_a_row_once_by_its_place_in_the_whole():
    y = np.where(np.arange(60) == 41, 9999, Y[:60])
    result, said = heard(
        cross_validate, BayesianTreeRegressor(allow_odd_rows=True, **TREES), TABLE[:60].to_numpy(), y, cv=3
    )
    assert said["far_outcomes"]["rows"] == [41]
    assert all(problem.facts["first"].kind != "far_outcomes" for problem in result.problems)


def test_ordinary_new_rows_are_quiet(trees, linear):
    assert not heard(trees.predict_interval, TABLE[100:])[1]
    assert not heard(linear[0].predict_interval, IMAGES[100:], TABLE[100:])[1]


def test_a_feature_that_was_never_missing(trees, tmp_path):
    new = TABLE[100:].assign(a=np.nan)
    interval, said = heard(pyrogrove.load(trees.save(tmp_path / "m.nc")).predict_interval, new)
    assert said["never_missing_before"]["columns"] == ["a"]
    assert 0.84 < coverage(interval, Y[100:]) < 0.97
    np.testing.assert_allclose(trees.predict_interval(new[5:6])[0], interval[5], rtol=1e-5)
    why = trees.explain(new[:2])
    np.testing.assert_allclose(why.baseline + why.maps.sum(1), trees.predict(new[:2]), atol=1e-5)


def test_a_feature_that_was_hardly_ever_missing():
    train = TABLE[:100].assign(a=TABLE["a"][:100].mask(np.arange(100) == 3))
    interval = (
        BayesianTreeRegressor(**TREES).fit(train, Y[:100]).predict_interval(TABLE[100:].assign(a=np.nan))
    )
    assert 0.8 < coverage(interval, Y[100:]) < 0.97


def test_a_row_far_outside_the_training_range(trees):
    interval, said = heard(trees.predict_interval, TABLE[100:102].assign(a=[0, 30]))
    assert (said["outside_training_range"]["names"], said["outside_training_range"]["columns"]) == (
        ["row p101"],
        ["a"],
    )
    assert interval[1, 0] < 90 < interval[1, 1] and np.ptp(interval[0]) < 4


def test_covariates_and_voxels_that_were_never_missing(linear):
    (model, y), gappy = linear, IMAGES[100:].copy()
    gappy[:, :2] = np.nan
    interval, said = heard(model.predict_interval, IMAGES[100:], TABLE[100:].assign(a=np.nan))
    assert said["never_missing_before"]["columns"] == ["a"] and 0.84 < coverage(interval, y) < 0.97
    interval, said = heard(model.predict_interval, gappy, TABLE[100:])
    assert len(said["missing_where_it_matters"]["rows"]) == 300 and coverage(interval, y) > 0.84
    np.testing.assert_allclose(model.predict_interval(gappy[5:6], TABLE[105:106])[0], interval[5], rtol=1e-4)


def test_a_new_image_unlike_the_training_images(linear):
    images = IMAGES[100:104] * np.array([1, 1000, 0, 1], "f4")[:, None, None]
    with pytest.raises(ValueError, match="another scale .* in image p101, so"):
        linear[0].predict(images, TABLE[100:104])
    allowing = copy.copy(linear[0]).set_params(allow_odd_rows=True)
    assert heard(allowing.predict, images, TABLE[100:104])[1]["unlike_training_images"]["rows"] == [1, 2]


def test_the_command_line_says_each_once_and_flags_predictions(tmp_path, capsys):
    table = TABLE.assign(y=Y.mask(Y.index == "p17", 9999)).rename_axis("id")
    table[:40].to_csv(tmp_path / "t.csv")
    table[40:43].assign(a=[0, 50, np.nan]).to_csv(tmp_path / "new.csv")
    settings = [f"{name}={TREES[name]}" for name in ("n_trees", "warmup", "draws", "thin")]
    options = [
        "--outcome",
        "y",
        "--model",
        "trees",
        "--cv",
        "2",
        "--out",
        str(tmp_path / "out"),
        "--set",
        *settings,
    ]
    with warnings.catch_warnings(action="default"):
        assert main(["fit", str(tmp_path / "t.csv"), *options]) == 1
        assert re.search(r"error: .*row p17 \(9999\).* --allow-odd-rows", capsys.readouterr().err)
        assert main(["fit", str(tmp_path / "t.csv"), "--allow-odd-rows", *options]) == 0
        assert capsys.readouterr().err.count("row p17 (9999)") == 1
        files = [str(tmp_path / name) for name in ("out/model.nc", "new.csv", "p.csv")]
        assert main(["predict", *files[:2], "--out", files[2]]) == 0
    assert "row p41 (a = 50)" in capsys.readouterr().err
    flags = pd.read_csv(files[2], keep_default_na=False)["warning"].tolist()
    assert flags == ["", "outside training range", "never missing before"]


def test_the_tags_say_when_images_may_hold_nan():
    assert [get_tags(STGPRegressor(impute=flag)).input_tags.allow_nan for flag in (False, True)] == [
        False,
        True,
    ]


FRAMES = {
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "Arrow": pa.table,
    "Arrow batch": pa.record_batch,
}


@pytest.mark.parametrize("kind", FRAMES)
def test_any_data_frame_is_matched_by_name(kind, tmp_path, monkeypatch):
    monkeypatch.delattr(pl.DataFrame, "to_pandas")  # which would need Arrow
    voxels = {f"v{j}": column.tolist() for j, column in enumerate(IMAGES[:30].reshape(30, -1).T)}
    mixed = {"age": [None, *range(29)], "site": ["a", "b", None] * 10, "smoker": [True, False] * 15}
    files = {"image": [str(path) for path in write_images(tmp_path, IMAGES[:30])]} | mixed
    for estimator, columns in (
        (STGPRegressor(**TINY), voxels),
        (STGPRegressor(impute=True, **TINY), files),
        (BayesianTreeRegressor(**TREES), mixed),
    ):
        expected = estimator.fit(pd.DataFrame(columns), Y[:30]).predict(pd.DataFrame(columns))
        model = estimator.fit(FRAMES[kind](columns), pl.Series(Y[:30].tolist()))
        assert list(model.feature_names_in_) == list(columns)
        np.testing.assert_array_equal(model.predict(FRAMES[kind](dict(reversed(columns.items())))), expected)
    study = read_study(FRAMES[kind](mixed), outcome="smoker")
    pd.testing.assert_frame_equal(study.X, read_study(pd.DataFrame(mixed), outcome="smoker").X)


def test_a_pandas_index_in_an_arrow_table_is_no_feature():
    assert list(as_pandas(pa.table(TABLE))) == list(TABLE)


def test_validation_takes_any_data_frame_and_its_order_of_levels():
    levels = pl.Series(["low", "high"] * 15, dtype=pl.Enum(["low", "high"]))
    frame = pl.DataFrame({"dose": levels, "a": TABLE["a"][:30].tolist()})
    ours, theirs = (
        cross_validate(STGPRegressor(**TINY), IMAGES[:30], Y[:30], covariates=table, cv=2).scores()
        for table in (frame, TABLE[:30].assign(dose=pd.Categorical(levels, ["low", "high"]))[["dose", "a"]])
    )
    pd.testing.assert_frame_equal(ours, theirs)
