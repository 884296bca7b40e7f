"""A fitted estimator as the plain data that its schema states."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.inference_data import arviz_groups
from pyrogrove.storage.container import read_state, write_state
from pyrogrove.storage.schema import ESTIMATORS, RECORDS, attributes


def write_estimator(estimator: Any, fit: Fit, path: str | os.PathLike[str]) -> Path:
    """An earlier file at `path` stays whole until the new one is. Attributes that a user has added are kept."""
    cls = type(estimator)
    if cls.__name__ not in ESTIMATORS or not cls.__module__.startswith("pyrogrove."):
        raise TypeError(
            f"A {cls.__module__}.{cls.__qualname__} cannot be saved: only pyrogrove's own estimators can."
        )
    held, parameters = dict(vars(estimator)), estimator.get_params(deep=False)
    fitted = {
        name: held.pop(own) for name, own in attributes(ESTIMATORS[cls.__name__]).items() if own in held
    }
    groups = arviz_groups(fit, log_likelihood=True)
    state = {
        "estimator": cls.__name__,
        "parameters": parameters,
        "fitted": fitted,
        "extra": {name: value for name, value in held.items() if name not in parameters},
        "log_density": _by_row(groups["log_likelihood"]["y"]) if _has_own_family(fit) else None,
    }
    return write_state(state, path, groups)


def read_estimator(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The name of its class, its parameters, and its other attributes."""
    state = read_state(path)
    if not isinstance(state, dict) or state.get("estimator") not in ESTIMATORS:
        raise ValueError(f"{path} was written by pyrogrove, but holds no model.")
    fitted, names = state["fitted"], attributes(ESTIMATORS[state["estimator"]])
    if state["log_density"] is not None:
        _check_family(fitted["fit"], state["log_density"], path)
    held = {own: fitted[name] for name, own in names.items() if name in fitted}
    return state["estimator"], state["parameters"], state["extra"] | held


def _has_own_family(fit: Fit) -> bool:
    return all(type(fit.outcome.likelihood) is not record.cls for record in RECORDS.values())


def _by_row(log_likelihood: Any) -> np.ndarray:
    return log_likelihood.mean(("chain", "draw")).to_numpy()


def _check_family(fit: Fit, saved: np.ndarray, path: str | os.PathLike[str]) -> None:
    """The code of a user's likelihood is not in the file, so check that it still gives the same densities."""
    try:
        same = np.allclose(_by_row(fit.log_likelihood()), saved, rtol=1e-6, atol=1e-6, equal_nan=True)
    except KeyError:  # it has other sites
        same = False
    if not same:
        raise ValueError(
            f"{path} was fitted with another {type(fit.outcome.likelihood).__name__} than the class of that name "
            "now states. Restore the class as it was, or fit again."
        )
