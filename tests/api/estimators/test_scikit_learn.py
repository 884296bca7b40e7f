"""scikit-learn's own estimator checks. An exception must be listed here with its reason, and must still fail."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

import pyrogrove as pg

CHAINS = {"chains": 1, "warmup": 120, "draws": 8, "thin": 2}
FOREST = {"n_trees": 5, "selection_sweeps": 0}
SETTINGS = {
    "SVNN": CHAINS | {"hidden_units": 3, "length_scale": 0.5},
    "STGP": CHAINS | {"length_scale": 0.5},
    "BNT": FOREST | {"sweeps": 20, "folds": 2},
    "BNT1": {"selection_sweeps": 0},
    "BNT2": {"permutations": 3, "chains": 2, "sweeps": 30, "selection_sweeps": 0},
    "BayesianTree": CHAINS | FOREST,
    "BNN": {"hidden_units": 2, "draws": 8},
}
IMAGES = {}
EXCEPTIONS = {"SVNN": IMAGES, "STGP": IMAGES}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in pg.__all__ if name.endswith(("Regressor", "Classifier"))])
def test_scikit_learns_checks(name):
    family = name.removesuffix("Regressor").removesuffix("Classifier")
    results = check_estimator(
        getattr(pg, name)(**SETTINGS[family], progress=False), on_fail=None, on_skip=None
    )
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert len(results) > 40 and failed.keys() == EXCEPTIONS.get(family, {}).keys(), failed
