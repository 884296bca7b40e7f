"""Lesion maps: their volume, their regions' effects, and new lesions in unfamiliar places."""

import warnings

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from pyrogrove import STGPRegressor, SVNNRegressor, load
from pyrogrove.cli.app import main
from pyrogrove.datasets.features.volumes import VolumeTerms

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"chains": 2, "warmup": 300, "draws": 100, "thin": 5, "random_state": 0, "progress": False}
SHAPE, AFFINE, ROWS = (16, 9, 6), np.diag([8.0, 8, 8, 1]), 250
RNG = np.random.default_rng(0)
_PLACES, _CENTRES = np.indices(SHAPE).reshape(3, -1).T, RNG.uniform(0, (8, 9, 6), (ROWS, 1, 3))
MAPS = (np.linalg.norm(_PLACES - _CENTRES, axis=2) < RNG.uniform(1.2, 4, (ROWS, 1))).reshape(ROWS, *SHAPE)
MAPS[:, 8:] = False  # one hemisphere alone
VOLUME, NOISE = 0.512 * MAPS.sum((1, 2, 3)), RNG.standard_normal(ROWS)
ATLAS = np.zeros(SHAPE, int)
ATLAS[5:7, 2:4, 2:4], ATLAS[1:3, 6:8, 2:4] = 1, 2
Y = 3 * MAPS[:, ATLAS == 1].mean(1) + 0.7 * NOISE


def as_images(maps, mark=1):
    return [nib.Nifti1Image(mark * one.astype(np.uint8), AFFINE) for one in maps]


@pytest.fixture(scope="module")
def model():
    return STGPRegressor(**SHORT).fit(as_images(MAPS), Y)


@pytest.mark.parametrize(
    "shape", [np.log, np.square, lambda ml: np.tanh(ml / 15), lambda ml: 1 / (1 + (30 / ml) ** 4)]
)
def test_the_terms_follow_any_smooth_rising_function(shape):
    volumes = np.random.default_rng(1).lognormal(2.5, 1.3, 500).clip(max=300)
    design = np.column_stack([np.ones(500), VolumeTerms.of(volumes, 0).apply(volumes)])
    assert np.linalg.lstsq(design, shape(volumes))[1] < 0.015 * 500 * shape(volumes).var()


def test_an_outcome_that_follows_size_alone_gives_no_region_unless_that_is_turned_off(tmp_path):
    X, y = (
        pd.DataFrame({"image": as_images(MAPS), "lesion volume": np.arange(ROWS) % 7.5}),
        np.log(VOLUME) + 0.2 * NOISE,
    )
    model = load(STGPRegressor(**SHORT, family="gaussian").fit(X, y).save(tmp_path / "model.nc"))
    assert not len(model.find_regions()) and model.score(X, y) > 0.9
    why = model.explain(X[:9])
    np.testing.assert_allclose(why.table().sum(axis=1), model.predict(X[:9]), 1e-4)
    assert np.abs(why.maps.sum((1, 2, 3))).mean() < 0.1 * why.covariates.mean()
    assert (
        "beyond the size of a lesion" in model.report(tmp_path / "report.html", background=None).read_text()
    )
    assert len(STGPRegressor(**SHORT, family="gaussian", lesion_volume=False).fit(X, y).find_regions())


def test_the_volume_counts_voxels_that_are_too_rare_to_model():
    model = SVNNRegressor(**SHORT | {"thin": 2}, family="gaussian").fit(as_images(MAPS), VOLUME + NOISE)
    larger = MAPS[:1].copy()
    larger[0, 12, :3, :2] = True
    assert np.diff(model.predict(as_images([MAPS[0], larger[0]]))) == pytest.approx(6 * 0.512, rel=0.2)


def test_only_lesion_maps_are_adjusted_unasked():
    dense, settings = RNG.uniform(1, 2, (30, 4, 4)), SHORT | {"warmup": 4, "draws": 2, "thin": 1}
    assert "covariate_effect" not in STGPRegressor(**settings).fit(dense, NOISE[:30]).to_arviz().posterior
    assert (
        "covariate_effect"
        in STGPRegressor(**settings, lesion_volume=True).fit(dense, NOISE[:30]).to_arviz().posterior
    )
    with pytest.raises(ValueError, match="'auto', True or False"):
        STGPRegressor(lesion_volume="yes").fit(dense, NOISE[:30])


def test_a_regions_interval_holds_the_effect_that_the_prior_has_shrunk(model, tmp_path):
    planted, null = (table := model.region_effects(ATLAS)).itertuples()
    assert planted.lower > 0 and null.lower < 0 < null.upper and planted.level == 0.9
    outcomes = [Y + 0.7 * (np.roll(NOISE, shift) - NOISE) for shift in range(1, 16)]
    fits = [STGPRegressor(**SHORT | {"thin": 2}).fit(as_images(MAPS), y) for y in outcomes]
    found = pd.concat([table, *(fit.region_effects(ATLAS) for fit in fits)]).query("label == 1")
    assert ((found["lower"] < 3) & (found["upper"] > 3)).sum() >= 12  # a right interval fails this once in 60
    assert found["effect"].mean() == pytest.approx(3, rel=0.1)
    pd.testing.assert_frame_equal(load(model.save(tmp_path / "model.nc")).region_effects(ATLAS), table)
    alone = load(tmp_path / "model.nc", private=False)
    with pytest.warns(UserWarning, match="private part"):
        shrunken = alone.region_effects(ATLAS)
    assert not {"effect", "lower"} & set(shrunken) and 0 < shrunken["shrunken_effect"][0] < planted.effect
    assert "has shrunk" in alone.report(tmp_path / "report.html", atlas=ATLAS, background=None).read_text()


def test_a_lesion_is_whole_whatever_marks_it(model):
    marked = STGPRegressor(**SHORT | {"thin": 2}).fit(as_images(MAPS, 255), Y)
    found, expected = (own.region_effects(ATLAS)["effect"][0] for own in (marked, model))
    assert found == pytest.approx(expected, rel=0.1)
    assert marked.posterior_.image_facts(0.05).lesioned.max() == pytest.approx(MAPS.sum(0).max())


def test_the_map_of_lesions_counts_no_more_than_any_point_has():
    model = STGPRegressor(**SHORT | {"warmup": 4, "draws": 2, "thin": 1}, voxel_mm=16).fit(as_images(MAPS), Y)
    assert 0.8 < model.posterior_.image_facts(0.05).lesioned.max() / MAPS.sum(0).max() <= 1


def test_a_lesion_where_nobody_had_one_is_flagged_and_gets_a_wider_interval(model, tmp_path):
    large = MAPS[np.argsort(VOLUME)[-20]]
    new = as_images([large, large[::-1], 0 * large])
    with pytest.warns(UserWarning, match="too few training patients") as caught:
        widths = np.diff(model.predict_interval(new))[:, 0]
    assert [item.message.args[0].facts["rows"] for item in caught] == [[1]]
    assert widths[1] > 1.5 * max(widths[0], widths[2])
    with warnings.catch_warnings(action="error"):
        model.predict(as_images(MAPS))

    for row, image in enumerate(new):
        image.to_filename(tmp_path / f"{row}.nii")
    (tmp_path / "new.csv").write_text("id\n0\n1\n2\n")
    files = model.save(tmp_path / "model.nc"), tmp_path / "new.csv", "--out", tmp_path / "out.csv"
    assert main(["predict", *map(str, files), "--images", "{id}.nii"]) == 0
    table = pd.read_csv(tmp_path / "out.csv").fillna("")
    assert table["warning"].tolist() == ["", "lesions in unseen places", ""]
    np.testing.assert_allclose(table["upper"] - table["lower"], widths, 1e-4)
