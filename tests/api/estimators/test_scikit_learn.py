"""scikit-learn's own estimator checks. An exception must be listed here with its reason, and must still fail."""

import pytest
from sklearn.utils import estimator_checks

import pyrogrove as pg
from pyrogrove.inference import MAP

CHAINS = {"chains": 1, "warmup": 120, "draws": 8, "thin": 2}
MODE = {"inference": MAP(learning_rate=0.2), "chains": 1, "warmup": 60}
FOREST = {"n_trees": 5, "selection_sweeps": 0}
SETTINGS = {
    "SVNN": MODE | {"hidden_units": 3, "length_scale": 0.5},
    "STGP": MODE | {"length_scale": 0.5},
    "BNT": FOREST | {"sweeps": 20, "folds": 2},
    "BNT1": {"selection_sweeps": 0},
    "BNT2": {"permutations": 3, "chains": 2, "sweeps": 30, "selection_sweeps": 0},
    "BayesianTree": CHAINS | FOREST,
    "BNN": {"hidden_units": 2, "draws": 8},
}
IMAGES = {
    "check_estimators_nan_inf": "the automatic mask leaves out a voxel that is NaN in any image, as brain maps need",
    "check_dtype_object": "a cell that is no number raises ValueError, where the check wants TypeError",
    # These raise the error that the check wants, but speak of images, where it wants scikit-learn's own words.
    "check_complex_data": "wording",
    "check_estimators_empty_data_messages": "wording",
    "check_fit2d_predict1d": "wording",
    "check_n_features_in_after_fitting": "wording",
}
EXCEPTIONS = {"SVNN": IMAGES, "STGP": IMAGES}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in pg.__all__ if name.endswith(("Regressor", "Classifier"))])
def test_scikit_learns_checks(name):
    family = name.removesuffix("Regressor").removesuffix("Classifier")
    results = estimator_checks.check_estimator(
        getattr(pg, name)(**SETTINGS[family], random_state=0, progress=False), on_fail=None, on_skip=None
    )
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    for check in failed.keys() & {"check_regressors_train", "check_classifiers_train"}:
        # The checks make a hundred fits, so those are cut short. These ask for a good score, which takes a longer one.
        length = {"warmup": 600, "draws": 50, "thin": 10} if family in EXCEPTIONS else {}
        getattr(estimator_checks, check)(name, getattr(pg, name)(**length, random_state=0, progress=False))
        del failed[check]
    assert len(results) > 40 and failed.keys() == EXCEPTIONS.get(family, {}).keys(), failed
