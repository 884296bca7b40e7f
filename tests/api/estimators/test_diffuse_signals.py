"""Signals that lie everywhere, voxels on different scales, and repeated scans."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import RidgeCV

from pyrogrove import SVNNRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = {"chains": 2, "warmup": 300, "draws": 40, "thin": 4, "random_state": 0, "progress": False}


def test_a_diffuse_signal_is_predicted_as_by_ridge_and_gives_no_region():
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((1200, 10, 10)), rng.standard_normal((10, 10)) / 10
    y = (X * weights).sum((1, 2)) + 0.4 * rng.standard_normal(1200)
    # A default fit, because the Monte Carlo error of a short one is 0.008 in R².
    model, flat = SVNNRegressor(random_state=0, progress=False).fit(X[:150], y[:150]), X.reshape(1200, -1)
    ridge = RidgeCV(np.geomspace(0.1, 1000)).fit(flat[:150], y[:150])
    assert model.score(X[150:], y[150:]) > ridge.score(flat[150:], y[150:]) - 0.02
    low, high = model.predict_interval(X[150:]).T
    assert 0.84 < np.mean((low < y[150:]) & (y[150:] < high)) < 0.96
    assert np.corrcoef(model.effect_.ravel(), weights.ravel())[0, 1] > 0.85 and not len(model.find_regions())


def test_a_focal_signal_among_louder_voxels_is_found_and_turns_the_diffuse_effect_off():
    rng = np.random.default_rng(0)
    X = gaussian_filter1d(rng.standard_normal((600, 60)), 1)
    y = X[:, 10:15].sum(1) + 0.7 * rng.standard_normal(600)
    X[:, 35:] *= 30
    model = SVNNRegressor(**SHORT).fit(X[:100], y[:100])
    assert model.model_.prior.scaling_power > 0.7 and model.score(X[100:], y[100:]) > 0.83
    assert len(chosen := np.flatnonzero(model.select().mask)) > 0 and set(chosen) <= set(range(9, 16))
    assert model.to_arviz().posterior["diffuse_scale"].median() < 0.2 * y.std()


def test_lesion_maps_get_neither_unless_asked():
    rng = np.random.default_rng(0)
    X, y, brief = (
        1.0 * (rng.random((40, 20)) < 0.2),
        rng.standard_normal(40),
        SHORT | {"warmup": 10, "thin": 1},
    )
    program = SVNNRegressor(**brief).fit(X, y).model_
    assert program.diffuse is None and program.prior.gains is None
    program = SVNNRegressor(diffuse=True, scaling_power=0.5, **brief).fit(X, y).model_
    assert program.diffuse is not None and program.prior.scaling_power == 0.5


@pytest.mark.parametrize("setting", [{"diffuse": "yes"}, {"scaling_power": 2}, {"scaling_power": "learn"}])
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        SVNNRegressor(**setting).fit(1 + np.eye(9), np.arange(9.0))


def test_an_effect_between_people_is_not_diluted_by_their_scans_noise(tmp_path):
    rng, person = np.random.default_rng(0), np.arange(400).repeat(4)
    traits = rng.standard_normal((400, 20))
    X = traits[person] + 0.5 * rng.standard_normal((1600, 20))
    y = (traits @ rng.choice([-1, 1], 20) / 20**0.5 + 0.5 * rng.standard_normal(400))[person]
    y, table = y + 0.3 * rng.standard_normal(1600), pd.DataFrame({"person": person})
    train, new = (person < 80) & (np.arange(1600) % 4 > 0), person >= 80
    apart, shared = (
        SVNNRegressor(random_effects=["person"], within_between=x, **SHORT).fit(
            X[train], y[train], table[train]
        )
        for x in (True, False)
    )
    scores = [model.score(X[new], y[new], covariates=table[new]) for model in (apart, shared)]
    assert scores[0] > 0.4 and scores[0] > scores[1] + 0.08
    fitted = apart.to_arviz().posterior["fitted"].mean(("chain", "draw"))
    np.testing.assert_allclose(apart.predict(X[train], table[train]), fitted, atol=1e-4)
    later = ~train & ~new  # another scan of each known person
    low, high = apart.predict_interval(X[later], table[later]).T
    assert np.mean((low < y[later]) & (y[later] < high)) > 0.8 and np.mean(high - low) < 1.4
    some = X[316:324], table[316:324]  # of a known person, and of a new one
    why, again = apart.explain(*some), load(apart.save(tmp_path / "model.nc"))
    np.testing.assert_allclose(
        why.baseline + why.maps.sum(1) + why.covariates, again.predict(*some), atol=1e-3
    )
    assert again.extend(X[train], y[train], table[train], draws=2).draws_.sizes["draw"] == 42
