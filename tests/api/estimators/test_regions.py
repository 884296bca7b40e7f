"""Regions, their figures and their report, from real fits."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

from pyrogrove import STGPClassifier, STGPRegressor, SVNNRegressor, load, stability_selection
from pyrogrove.analysis.plots.brains import on_template
from pyrogrove.datasets import Space

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"chains": 2, "warmup": 300, "draws": 60, "thin": 8, "random_state": 0, "progress": False}
SHAPE, AFFINE = (10, 9, 6), nib.affines.from_matvec(np.diag([-8.0, 8, 8]), (36, -50, -8))
TRUTH = np.zeros(SHAPE, bool)
TRUTH[6:8, 2:4, 2:4] = True  # at x < 0, on the left
ATLAS = 1 + np.indices(SHAPE)[0] // 5, {1: "Right", 2: "Left"}


def lesion_maps(n, rng):
    """Balls of random place and size, so that neighbours are lesioned together."""
    places, centres = np.indices(SHAPE).reshape(3, -1).T, rng.uniform(0, SHAPE, (n, 1, 3))
    return (np.linalg.norm(places - centres, axis=2) < rng.uniform(1.5, 4, (n, 1))).reshape(n, *SHAPE)


def as_images(maps):
    return [nib.Nifti1Image(one.astype(np.uint8), AFFINE) for one in maps]


RNG = np.random.default_rng(0)
MAPS = lesion_maps(250, RNG)
IMAGES, Y = as_images(MAPS), stats.zscore(MAPS[:, TRUTH].sum(1)) + RNG.standard_normal(250)


@pytest.fixture(scope="module")
def model():
    return STGPRegressor(**SHORT).fit(IMAGES, Y)


def test_a_region_is_found_named_and_saved(model, tmp_path):
    regions = model.find_regions()
    (row,) = regions.table(ATLAS).itertuples()
    assert (row.label, row.name, row.sign) == (1, "Left", "positive") and row.probability >= 0.95
    assert row.voxels == regions.labels.sum() <= 2 * TRUTH.sum() and row.volume_mm3 == pytest.approx(
        512 * row.voxels
    )
    peak = nib.affines.apply_affine(np.linalg.inv(AFFINE), (row.peak_x, row.peak_y, row.peak_z))
    assert TRUTH[tuple(peak.round().astype(int))]
    regions.to_nifti(tmp_path / "labels.nii.gz")
    image = nib.load(tmp_path / "labels.nii.gz")
    assert image.get_data_dtype() == np.int16 and np.array_equal(image.affine, AFFINE)
    np.testing.assert_array_equal(image.get_fdata(), regions.labels)
    np.testing.assert_array_equal(
        load(model.save(tmp_path / "model.nc")).find_regions().labels, regions.labels
    )
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.find_regions(5)


def test_the_figure_shows_a_left_region_on_the_left_and_saves_for_print(model, tmp_path):
    figure = model.find_regions().plot((ATLAS[0], {2: "$Left_{"}), outcome="score")
    numbered = [(axes, text) for axes in figure.axes for text in axes.texts if text.get_text() == "1"]
    assert len(numbered) == 2  # on an axial and a coronal slice
    for axes, number in numbered:
        across = {
            text.get_text(): text.get_transform().transform(text.get_position())[0] for text in axes.texts
        }
        assert (
            abs(across["L"] - across["1"]) < abs(across["R"] - across["1"]) and number.get_position()[0] < 0
        )
    assert "Change in score, per ml" in [axes.get_ylabel() for axes in figure.axes]
    for ending, start in (("pdf", b"%PDF"), ("svg", b"<?xml")):
        figure.savefig(tmp_path / f"figure.{ending}")
        assert (tmp_path / f"figure.{ending}").read_bytes().startswith(start)


def test_the_template_is_only_for_images_that_lie_in_it(model):
    away = nib.affines.from_matvec(AFFINE[:3, :3], (300, 0, 0))
    assert on_template(model.space_, "auto") and not on_template(Space(model.space_.mask, away), "auto")
    with pytest.raises(ValueError, match="background .* misses the images"):
        model.find_regions().plot(background=nib.Nifti1Image(np.ones(SHAPE), away))


def test_the_report_leads_with_regions_and_ends_with_methods(model, tmp_path):
    stability = stability_selection(model, IMAGES, Y, splits=2)
    regions = model.find_regions()
    assert stability.of(regions).tolist() == [1.0] and stability.regions.mask[TRUTH].any()
    page = model.report(
        tmp_path / "report.html", atlas=ATLAS, stability=stability, background=None
    ).read_text()
    assert re.findall("<h3>(.*)</h3>", page)[0] == "Which regions matter? <strong>1 region.</strong>"
    assert page.index("higher outcome") < page.index("<img") < page.index("Left 100% (positive)")
    assert "beyond the size of a lesion" in page and "fewer than 5 of the 250 have a lesion" in page
    assert "Nothing.</strong>" not in page and ">stability</th>" in page
    methods = page.rpartition("<h2>")[2]
    r_hat = model.diagnostics()["r_hat"].max()
    for fact in (
        "Methods",
        "250 cases",
        "8 × 8 × 8 mm",
        "2 chains of 60 draws",
        f"at most {r_hat:.2f}",
        "Biometrika",
    ):
        assert fact in methods
    assert ("did not pass" in methods) == bool(model.diagnostics().attrs["problems"])


NOISE = np.random.default_rng(2).standard_normal((300, 10, 10))
FIRST, SECOND = (stats.zscore(NOISE[:, at : at + 2, at : at + 2].sum((1, 2))) for at in (1, 6))
FIXED = SHORT | {"length_scale": 1.5, "prior_inclusion": 0.3}


def test_a_u_shape_has_no_sign_and_a_slope_has():
    y = 2 * np.abs(FIRST) - SECOND + 0.5 * np.random.default_rng(3).standard_normal(300)
    # So short a chain may still hold the slope in its diffuse effect.
    table = SVNNRegressor(diffuse=False, **FIXED | {"warmup": 800}).fit(NOISE, y).find_regions().table()
    assert {(row.peak_i // 5, row.peak_j // 5, row.sign) for row in table.itertuples()} == {
        (0, 0, "mixed"),
        (1, 1, "negative"),
    }


def test_each_region_names_its_class():
    scores = np.column_stack([0 * FIRST, 3 * FIRST, 3 * SECOND]) + np.random.default_rng(3).gumbel(
        size=(300, 3)
    )
    model = STGPClassifier(**FIXED).fit(NOISE, np.array(["a", "b", "c"])[scores.argmax(1)])
    table = model.find_regions().table()
    assert set(zip(table["peak_i"] // 5, table["class"], table["sign"], strict=True)) == {
        (0, "b", "positive"),
        (1, "c", "positive"),
    }
    effects = model.region_effects(1 + np.indices((10, 10))[0] // 5)
    assert effects.loc[effects.groupby("label")["effect"].idxmax(), "class"].tolist() == ["b", "c"]


def test_pure_noise_gives_an_empty_result_that_still_prints(tmp_path):
    regions = SVNNRegressor(**SHORT).fit(NOISE, np.random.default_rng(3).standard_normal(300)).find_regions()
    assert not regions.labels.any() and regions.table(np.ones((10, 10))).empty
    regions.plot().savefig(tmp_path / "none.png")


def test_a_file_of_the_first_format_gives_regions_where_it_selects():
    model = load(Path(__file__).parents[2] / "fixtures" / "format1" / "SVNNRegressor-strong.nc")
    assert model.find_regions(0.3).labels[model.select(0.3).mask].any()
