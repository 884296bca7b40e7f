"""An effect that varies with a covariate."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from pyrogrove import STGPClassifier, STGPRegressor, SVNNRegressor, cross_validate, load
from pyrogrove.analysis.explanations.contrasts import EffectDraws
from pyrogrove.analysis.report.differences import difference_verdict

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ATLAS = np.arange(1, 5).repeat(3).reshape(4, 3)
RUN = {"chains": 2, "warmup": 300, "draws": 60, "thin": 6, "random_state": 0, "progress": False}
TINY = RUN | {"warmup": 20, "draws": 8, "thin": 1}
FIELD = {"length_scale": 1, "prior_inclusion": 0.5, "profiles": False}


def study(rows=300, seed=0):
    """Region 1 acts in women alone, region 2 in men alone, region 3 in all, and region 4 by age."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 4, 3))
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], rows, p=[0.4, 0.6]), "age": rng.normal(60, 10, rows)})
    woman = table["sex"] == "F"
    slopes = np.column_stack([woman, ~woman, np.ones(rows), (table["age"] - 60) / 20]) / 2
    return X, (X.sum(2) * slopes).sum(1) + 0.5 * rng.standard_normal(rows), table


@pytest.fixture(scope="module", params=[SVNNRegressor, STGPRegressor])
def model(request):
    return request.param(moderators=["sex", "age"], **FIELD, **RUN).fit(*study())


def test_it_predicts_what_no_common_map_can(model):
    X, y, table = study(seed=1)
    assert model.score(X, y, covariates=table) > 0.78  # the truth has 0.87, and the best common map 0.59


def test_each_level_has_its_effect_and_each_pair_its_difference(model):
    table = model.region_effects(ATLAS, by="sex")
    assert table["sex"].tolist() == ["F", "M", "M - F"] * 4
    assert table["difference"].tolist() == [False, False, True] * 4
    truth = 1.5 * np.array([1, 0, -1, 0, 1, 1, 1, 1, 0, 0, 0, 0])
    assert_allclose(table["effect"], truth, atol=0.35)
    assert table["lower"].le(truth).mul(table["upper"].ge(truth)).sum() >= 9
    effects, widths = (
        table["effect"].to_numpy().reshape(4, 3),
        (table["upper"] - table["lower"]).to_numpy().reshape(4, 3),
    )
    assert_allclose(effects[:, 2], effects[:, 1] - effects[:, 0])
    assert_allclose(widths[:, 2], np.hypot(widths[:, 0], widths[:, 1]), rtol=0.3)
    assert_allclose(model.region_effects(ATLAS)["effect"], [0.6, 0.9, 1.5, 0], atol=0.3)


def test_a_number_has_the_levels_of_a_standard_deviation_either_side(model):
    table = model.region_effects(ATLAS, by="age").query("label == 4")
    low, high, pair = table["age"]
    assert_allclose([low, high], [50, 70], atol=2)
    assert pair == f"{high} - {low}"
    assert_allclose(table["effect"], 1.5 * np.array([low - 60, high - 60, high - low]) / 20, atol=0.3)


def test_a_patients_map_has_her_own_effects_and_adds_up(model):
    X, table = np.ones((2, 4, 3)), pd.DataFrame({"sex": ["F", "M"], "age": 60.0})
    why = model.explain(X, table)
    assert_allclose(why.baseline + why.maps.sum((1, 2)) + why.covariates, model.predict(X, table), atol=1e-3)
    assert_allclose(why.maps.sum(2)[:, :2], [[1.5, 0], [0, 1.5]], atol=0.45)


def test_it_is_saved_and_shared(model, tmp_path):
    X, _, table = study(5, seed=2)
    path = model.save(tmp_path / "model.nc")
    whole = model.region_effects(ATLAS, by="sex")
    pd.testing.assert_frame_equal(load(path).region_effects(ATLAS, by="sex"), whole)
    (tmp_path / "model.private.nc").unlink()
    alone = load(path)
    assert_allclose(alone.predict(X, table), model.predict(X, table))
    with pytest.warns(UserWarning, match="private"):
        assert_allclose(alone.region_effects(ATLAS, by="sex")["shrunken_effect"], whole["effect"], atol=0.45)


def test_the_report_says_where_the_effect_differs(model, tmp_path):
    page = model.report(tmp_path / "report.html", atlas=(ATLAS, dict(enumerate("ABCD", 1)))).read_text()
    assert re.search(r"differ with sex\? \w+, in (A and B|B and A)\.", page)
    assert re.search(r"differ with age\? \w+, in D\.", page) and "could vary with sex and age" in page


def test_the_prior_does_not_depend_on_the_reference_level():
    X, y, table = study(60)
    table["site"] = np.array(["a", "b", "b", "c", "c", "c"] * 10)
    model = STGPClassifier(moderators="site", **FIELD, **TINY).fit(X, y > 0, table)
    terms = model.masker_.levels_of("site", 60).to_numpy() @ model.model_.moderation.coding
    assert_allclose(np.linalg.norm(terms - np.roll(terms, 1, 0), axis=1), 2)
    assert model.region_effects(ATLAS, by="site")["site"][:6].tolist() == [
        "a",
        "b",
        "c",
        "b - a",
        "c - a",
        "c - b",
    ]


def test_codes_of_two_values_are_levels_and_a_rare_level_is_not_shown():
    X, y, table = study(60)
    table["sex"], table["hand"] = (
        np.where(table["sex"] == "F", 2, 1),
        ["both", *["left", "right"] * 29, "left"],
    )
    model = STGPRegressor(moderators=["sex", "hand"], **FIELD, **TINY).fit(X, y, table)
    assert model.region_effects(ATLAS, by="sex")["sex"][:3].tolist() == [1, 2, "2 - 1"]
    assert model.region_effects(ATLAS, by="hand")["hand"][:3].tolist() == ["left", "right", "right - left"]
    with pytest.raises(ValueError, match="'age' is not among .* The model's are: sex, hand"):
        model.region_effects(ATLAS, by="age")


def test_lesion_volume_may_matter_by_level_and_a_level_without_lesions_has_no_effect():
    _, y, table = study(120)
    X = (np.random.default_rng(3).random((120, 4, 3)) < 0.25).astype(float)
    X[table["sex"] == "F", 0] = 0
    model = STGPRegressor(moderators="sex", **FIELD, **TINY).fit(X, y, table)
    assert model.masker_.covariates.volume_names[-1] == "root of lesion volume × sex, term 1"
    assert np.flatnonzero(model.region_effects(ATLAS, by="sex")["effect"].isna()).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"moderators": ["gender"]}, "'gender', which is not among the covariates: sex, age"),
        ({"moderators": ["sex", "sex"]}, "twice"),
        ({"moderators": ["ward"], "random_effects": ["ward"]}, "no random slopes"),
        ({"moderators": ["ward"]}, "15 levels"),
        ({"moderators": ["rare"]}, "one value"),
        ({"moderators": ["hand"]}, "two levels that can be reported"),
    ],
)
def test_a_moderator_that_cannot_be_one_is_refused(settings, message):
    X, y, table = study(60)
    table = table.assign(
        ward=pd.Categorical(np.arange(60) % 15), rare=np.arange(60) < 2, hand=["L", "both"] * 2 + ["R"] * 56
    )
    with pytest.raises(ValueError, match=message):
        STGPRegressor(**settings, **TINY).fit(X, y, table)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_shared_file_names_no_rare_level(tmp_path):
    X, y, table = study(60)
    table.loc[0, "sex"] = "only one"
    model = STGPRegressor(moderators="sex", **FIELD, **TINY).fit(X > 1, y, table)
    path = model.save(tmp_path / "model.nc")
    names = xr.load_dataset(path, group="posterior", engine="h5netcdf")["covariate"].values
    assert any("×" in name for name in names) and "only one" not in " ".join(names)
    assert "only one" not in " ".join(load(path, private=False).posterior_.prior["covariate"].values)


def test_a_split_without_a_level_does_without_the_moderator():
    X, y, table = study(60)
    with pytest.warns(UserWarning) as caught:
        cross_validate(
            STGPRegressor(moderators="sex", **FIELD, **TINY),
            X,
            y,
            covariates=table,
            groups=table["sex"],
            cv=2,
        )
    assert any("In 2 of 2 folds: The moderator 'sex' has one value" in str(x.message) for x in caught)


def test_levels_that_both_end_at_the_floor_show_no_difference():
    regions = pd.DataFrame({"label": [1], "name": "A", "voxels": 3})
    table = EffectDraws(regions, np.full((50, 2, 1), -8.0), pd.Index(["F", "M"]), np.zeros(0)).table(
        0.9, "sex"
    )
    assert table["sign_probability"].tolist() == [1, 1, 0.5]
    verdict, _ = difference_verdict("with sex", {"F": table[:1]}, {"M - F": table[2:]}, "score", 0.05, [])
    assert verdict.answer == "Not shown."


def test_the_regions_found_in_several_images_serve_as_an_atlas():
    X, y, table = study(60)
    frame = table.assign(a=list(X), b=list(X[::-1]))
    model = STGPRegressor(moderators="sex", image_columns=["a", "b"], **FIELD, **TINY).fit(frame, y)
    found = model.region_effects(np.stack([ATLAS == 1, 2 * (ATLAS == 3)]), by="sex")
    assert found[["label", "image"]].drop_duplicates().values.tolist() == [[1, "a"], [2, "b"]]


def test_a_noisier_level_has_wider_intervals():
    X, _, table = study()
    noise = np.where(table["sex"] == "M", 3, 1) * np.random.default_rng(1).standard_normal(len(X))
    model = STGPRegressor(moderators="sex", **FIELD, **RUN).fit(X, X[:, 0].sum(1) + noise, table)
    found = model.region_effects(ATLAS, by="sex")
    widths = (found["upper"] - found["lower"]).groupby(found["sex"]).mean()
    assert widths["M"] / widths["F"] == pytest.approx(3 * np.sqrt(0.4 / 0.6), rel=0.3)
