"""Bayesian models for small, wide data: brain maps and tables, on Pyro.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "SVNNRegressor": "_image_estimators",
    "SVNNClassifier": "_image_estimators",
    "STGPRegressor": "_image_estimators",
    "STGPClassifier": "_image_estimators",
    "BNTRegressor": "_neural_trees",
    "BNTClassifier": "_neural_trees",
    "BNT1Regressor": "_published_trees",
    "BNT2Regressor": "_published_trees",
    "BayesianTreeRegressor": "_bayesian_trees",
    "BayesianTreeClassifier": "_bayesian_trees",
    "BNNRegressor": "_networks",
    "BNNClassifier": "_networks",
    "TrainOnOneGroup": "_splits",
    "check_calibration": "_calibration",
    "cross_validate": "_validation",
    "load": "_storage",
    "permutation_test": "_permutation",
    "select_by_permutation": "_tree_selection",
    "stability_selection": "_stability",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("analysis", "datasets", "inference", "models"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
