import numpy as np
import pytest
from scipy import stats

from pyrogrove import BNNRegressor, STGPClassifier, SVNNRegressor, check_calibration
from pyrogrove.datasets import simulate_planted
from pyrogrove.validation.calibration import _p_values

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"chains": 2, "warmup": 300, "draws": 50, "thin": 8}
X = simulate_planted(np.zeros((10, 10)), 150, r2=0, random_state=0).images


def test_a_planted_region_is_found_and_scored(tmp_path):
    region = np.zeros((10, 10), bool)
    region[2:5, 3:7] = True
    arguments = {"region": region, "r2": 0.9, "fdr": [0.05, 0.4], "repeats": 2, "resume": tmp_path}
    table = check_calibration(SVNNRegressor(**SHORT), X, **arguments)
    np.testing.assert_allclose(table["selected"] * (1 - table["false_share"]), 12 * table["power"])
    model = table[table["method"] == "model"].groupby("fdr")[["false_share", "power"]].mean()
    assert (
        model.loc[0.05, "power"] > 0.8
        and model.loc[0.05, "false_share"] < 0.15 < model.loc[0.4, "false_share"]
    )
    regions = table[(table["method"] == "model") & (table["fdr"] == 0.05)]
    assert (regions["found"] == 1).all() and regions["size_ratio"].max() < 1.5
    # The first outcome has t = -3.5 at a voxel outside the region by chance, which short chains may report.
    assert (regions["regions"] - regions["false_regions"] == 1).all() and regions["false_regions"].iloc[
        1
    ] == 0
    assert check_calibration(SVNNRegressor(**SHORT), X, **arguments).equals(table)


def test_a_classifier_with_a_ball_at_a_random_place():
    # In chains this short a learnt length scale and threshold do not converge, and the power is then chance.
    estimator = STGPClassifier(length_scale=2.0, prior_inclusion=0.3, **SHORT)
    table = check_calibration(estimator, X, region=0.1, r2=0.9, repeats=3)
    power = table.groupby("method")["power"].mean()
    assert list(power.index) == ["model", "t-tests"] and (power > 0.3).all()


def test_the_voxelwise_tests_are_pearsons():
    voxels, y = np.c_[X[:, 0, :3], np.ones(150)], X[:, 1, 1].astype(float)
    np.testing.assert_allclose(_p_values(voxels, y), [*stats.pearsonr(voxels[:, :3].T, y, axis=1).pvalue, 1])


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (BNNRegressor(), {}, "image estimator"),
        (SVNNRegressor(), {"fdr": 5}, "between 0 and 1"),
        (SVNNRegressor(), {"region": np.ones((3, 3))}, "maps' shape"),
        (SVNNRegressor(), {"region": np.zeros((10, 10))}, "do not vary"),
    ],
)
def test_bad_input(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        check_calibration(model, X, **arguments)
