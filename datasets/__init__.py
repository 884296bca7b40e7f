"""Readers, public data and simulators."""

from pyrogrove.datasets.maskers.space import Space
from pyrogrove.datasets.public.mnist import load_fashion_mnist, load_mnist
from pyrogrove.datasets.public.studies import find_soop, load_haxby_slice, load_subcortex, load_tract_profiles
from pyrogrove.datasets.public.uci import load_uci
from pyrogrove.datasets.simulation import simulate_planted, simulate_regions, simulate_surface
from pyrogrove.datasets.studies.study import Study, read_study

__all__ = [
    "Space",
    "Study",
    "find_soop",
    "load_fashion_mnist",
    "load_haxby_slice",
    "load_mnist",
    "load_subcortex",
    "load_tract_profiles",
    "load_uci",
    "read_study",
    "simulate_planted",
    "simulate_regions",
    "simulate_surface",
]
