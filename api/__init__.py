"""Bayesian models for small, wide data: brain maps and tables, on Pyro.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyrogrove._public import *  # noqa: F403

__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    if name in ("analysis", "datasets", "inference", "models"):
        return import_module(f"{__name__}.{name}")
    if name == "__all__" or (not name.startswith("_") and name in __dir__()):
        return getattr(import_module(f"{__name__}._public"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return import_module(f"{__name__}._public").__all__
