"""Tract profiles are fitted as they come, and every answer keeps to its own tract."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d

from pyrogrove import SVNNRegressor, cross_validate, load
from pyrogrove.datasets.maskers.profiles import ProfileMasker

SHORT = {"chains": 2, "warmup": 100, "draws": 20, "thin": 2, "random_state": 0, "progress": False}
SHAPE = (2, 4, 20)
TRACTS = np.broadcast_to(np.arange(1, 9).reshape(2, 4, 1), SHAPE)


def kinds_said(call, *arguments, **keywords):
    """The call's result, and the kinds of its warnings."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        result = call(*arguments, **keywords)
    return result, {getattr(each.message.args[0], "kind", None) for each in said}


@pytest.fixture(scope="module")
def study():
    """The effect lies at the end of the second tract and the start of the third. Five subjects lack the fourth."""
    rng = np.random.default_rng(0)
    X = gaussian_filter1d(rng.normal(size=(120, *SHAPE)), 2)
    y = X[:, 0, 1, -5:].sum(1) + X[:, 0, 2, :5].sum(1) + 0.3 * rng.normal(size=120)
    X[:5, :, 3] = np.nan
    return X, y


@pytest.fixture(scope="module")
def model(study):
    """The units carry the whole effect, since regions and selections are of what lies beyond a diffuse one."""
    return kinds_said(SVNNRegressor(diffuse=False, **SHORT).fit, *study)[0]


def test_no_region_or_cluster_joins_the_end_of_a_tract_to_the_next(model):
    assert isinstance(model.space_.geometry, ProfileMasker) and model.space_.mask.all()
    regions = model.find_regions(0.1)
    assert all(len(set(TRACTS[regions.labels == label])) == 1 for label in range(1, len(regions) + 1))
    for table in (regions.table(), model.select(0.1).table()):
        assert {(0, 1), (0, 2)} <= set(zip(table["peak_measure"], table["peak_curve"], strict=True))


def test_tracts_serve_as_an_atlas_and_explanations_keep_the_shape(model, study):
    effects = model.region_effects(TRACTS)
    assert set(effects.nlargest(2, "effect")["label"]) == {2, 3}
    explanation = model.explain(study[0][10:20])
    assert explanation.maps.shape == (10, *SHAPE)
    assert set(np.abs(explanation.maps).sum((0, 3)).ravel().argsort()[-2:]) == {1, 2}


def test_a_missing_tract_that_matters_widens_the_interval(model, study):
    whole = study[0][10:20]
    lacking = np.where(TRACTS == 2, np.nan, whole)
    before, after = (np.diff(kinds_said(model.predict_interval, X)[0]).mean() for X in (whole, lacking))
    assert after > 1.5 * before


def test_a_saved_model_keeps_its_profiles_and_reports_on_them(model, study, tmp_path):
    model.save(tmp_path / "model.zip")
    loaded = load(tmp_path / "model.zip")
    assert isinstance(loaded.space_.geometry, ProfileMasker)
    np.testing.assert_array_equal(*(kinds_said(each.predict, study[0][:8])[0] for each in (loaded, model)))
    kinds_said(loaded.report, tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "profiles=False" in text and "peak node" in text


@pytest.mark.parametrize("columns", [None, ["a", "b", "c"]])
def test_cross_validation_takes_missing_tracts_without_a_warning(study, columns):
    X, y = study[0][:, 0], study[1]
    if columns:
        X = pd.DataFrame({name: list(X[:, at]) for at, name in enumerate(columns, 1)})
    estimator = SVNNRegressor(image_columns=columns, **SHORT)
    result, kinds = kinds_said(cross_validate, estimator, X, y, cv=2)
    assert not kinds & {"held_out_gaps", "copied_rows", "empty_images", "mostly_missing_images"}
    assert np.corrcoef(result.predictions["model"], result.observed)[0, 1] > 0.8
