"""Estimators from their files."""

import os
from typing import Any

import pyrogrove
from pyrogrove.storage.estimators import read_estimator


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model written by `save`. It runs no code from the file, and refuses a damaged or newer one.

    A likelihood, kernel or back end of your own must have been defined or imported first.
    """
    return read_estimator(path, lambda name: getattr(pyrogrove, name))
