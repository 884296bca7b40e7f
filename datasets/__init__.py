"""Readers, public data and simulators. Names load on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Space": "space",
    "Study": "study",
    "find_soop": "studies",
    "load_haxby_slice": "studies",
    "load_fashion_mnist": "mnist",
    "load_mnist": "mnist",
    "load_uci": "uci",
    "read_study": "study",
    "simulate_planted": "simulation",
    "simulate_regions": "simulation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
