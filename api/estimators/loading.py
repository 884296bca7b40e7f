"""Estimators from their files."""

import os
from pathlib import Path
from typing import Any

import pyrogrove
from pyrogrove.storage.estimators import find_private, read_estimator


def load(path: str | os.PathLike[str], *, private: bool | str | os.PathLike[str] = True) -> Any:
    """Open a model written by `save`. It runs no code from the file, and refuses a damaged or newer one.

    A likelihood, kernel or back end of your own must have been defined or imported first.

    Parameters
    ----------
    path : path
        The model's file, such as "model.nc".
    private : bool or path, default=True
        True takes the model's private part too, if that lies beside it or in the folder `private` there. False opens
        the model alone, as those see it with whom you share it. Or give the path of the private part.

    Returns
    -------
    estimator
        The fitted estimator, of the class that was saved.
    """
    file = Path(path).expanduser()
    part = find_private(file) if private is True else Path(private).expanduser() if private else None
    return read_estimator(file, part, lambda name: getattr(pyrogrove, name))
