"""The intervals of regions' effects, where the outcome is far from linear in the images."""

import numpy as np
import pytest
from scipy import ndimage

from pyrogrove import SVNNRegressor

ATLAS = 1 + np.arange(12)[:, None] // 4 * 3 + np.arange(12) // 4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_hinge_gives_idle_regions_no_effect():
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = ndimage.gaussian_filter(rng.standard_normal((200, 12, 12)), (0, 1, 1))
        total = X[:, ATLAS == 5].sum(1)
        y = (total / total.std()).clip(0) + 0.1 * rng.standard_normal(200)
        length = {"chains": 2, "warmup": 500, "draws": 60, "thin": 10}
        model = SVNNRegressor(family="gaussian", random_state=seed, progress=False, **length).fit(X, y)
        idle = model.region_effects(ATLAS).query("label != 5")
        covered += ((idle["lower"] <= 0) & (idle["upper"] >= 0)).tolist()
    assert np.mean(covered) > 0.77  # three standard errors below 0.9, for 48 regions
