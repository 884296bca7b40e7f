"""Large images are sampled on a coarser grid, and a signal finer than that gets a finer one."""

import warnings

import numpy as np
import pytest

from pyrogrove import STGPRegressor, load
from pyrogrove.analysis.selection.resolution import missed_detail
from pyrogrove.models.spatial.images import Images

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SHAPE, ROWS = (160, 160), 400
SETTINGS = {
    "length_scale": 16.0,
    "chains": 2,
    "warmup": 300,
    "draws": 25,
    "thin": 4,
    "progress": False,
    "random_state": 0,
}
RNG = np.random.default_rng(0)
X, NOISE = RNG.standard_normal((ROWS, *SHAPE), dtype=np.float32), RNG.standard_normal(ROWS)


def outcome(images, place):
    signal = images[:, *place].sum((1, 2))
    return signal / signal.std() + 0.6 * NOISE


def kinds(model):
    return [caveat.kind for caveat in model.selection_caveats_]


def test_a_region_is_found_at_the_images_resolution_and_after_loading(tmp_path):
    place = np.s_[40:56, 90:106]
    model = STGPRegressor(**SETTINGS).fit(X, outcome(X, place))
    assert model.model_.prior.interpolation.steps == (2, 2) and "fine_signal" not in kinds(model)
    selected = model.select().mask
    assert (
        selected.shape == SHAPE
        and selected[place].mean() > 0.5
        and selected[place].sum() > 0.8 * selected.sum()
    )
    again = load(model.save(tmp_path / "model.nc"))
    np.testing.assert_array_equal(again.predict(X[:5]), model.predict(X[:5]))
    assert "2 × 2 voxels apart" in again.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_grid_is_refined_about_a_small_nucleus(tmp_path):
    y, checkpoint = outcome(X, np.s_[71:73, 33:35]), tmp_path / "fit.checkpoint"
    # This test is of the grid. Where the sparsity is learnt, one short chain in ten stalls among dense maps.
    settings = SETTINGS | {"length_scale": None, "diffuse": False, "prior_inclusion": 0.01}
    model = STGPRegressor(**settings, checkpoint=checkpoint).fit(X[:300], y[:300])
    assert list(tmp_path.iterdir()) == [checkpoint] and "fine_signal" not in kinds(model)
    model = load(model.save(tmp_path / "model.nc"))
    fine = np.argwhere(model.space_.mask)[model.model_.prior.interpolation.fine]
    assert [71, 33] in fine.tolist() and np.abs(fine - (71, 33)).max() < 10
    assert model.score(X[300:], y[300:]) > 0.55  # of 0.74
    assert "was sampled again" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_signal_that_is_still_blurred_after_the_last_refinement_is_named(monkeypatch):
    monkeypatch.setattr("pyrogrove.fitting.images._REFINEMENTS", 0)
    with pytest.warns(UserWarning, match="finer detail"):
        model = STGPRegressor(**SETTINGS | {"warmup": 60, "thin": 1}).fit(X, outcome(X, np.s_[71:72, 33:35]))
    assert np.abs(np.subtract(model.selection_caveats_[-1].facts["place"], (71, 33.5))).max() < 2


@pytest.mark.parametrize("lesions", [False, True])
def test_noise_raises_no_alarm(lesions):
    with warnings.catch_warnings(action="ignore"):
        model = STGPRegressor(**SETTINGS | {"warmup": 60, "thin": 1}).fit(
            1.0 * (X > 1.8) if lesions else X, np.exp(NOISE)
        )
    assert model.model_.prior.interpolation.fine.size == 0 and "fine_signal" not in kinds(model)


def test_weak_detail_counts_only_where_the_fit_has_an_effect():
    model = STGPRegressor(**SETTINGS | {"warmup": 60, "thin": 1}).fit(X, NOISE)
    images, beside = X.copy(), np.zeros(SHAPE)
    images[:, 71, 33] += 0.35 * NOISE - NOISE * (X[:, 71, 33] @ NOISE) / (NOISE @ NOISE)  # a z of 4.3
    beside[70:73, 32:35] = 1
    rest = Images.of(images.reshape(ROWS, -1)), model.model_.prior.interpolation, model.space_
    assert 71 * SHAPE[1] + 33 in missed_detail(model.posterior_.fit, beside.ravel(), *rest).voxels
    assert missed_detail(model.posterior_.fit, beside.T.ravel(), *rest) is None


def test_every_voxel_can_be_asked_for():
    model = STGPRegressor(**SETTINGS | {"warmup": 4, "draws": 2, "thin": 1}, grid="voxels").fit(
        X[:20], NOISE[:20]
    )
    assert len(model.model_.prior.basis.index) == X[0].size
