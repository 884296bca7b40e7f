"""Samplers and optimisers.

Give an estimator's `inference=` a name, or one of these objects to change its settings. `sample` and
`LangevinKernel` run the same back ends on a Pyro model of your own.
"""

from pyrogrove.inference.hamiltonian import HMC, NUTS
from pyrogrove.inference.map import MAP
from pyrogrove.inference.pyro_kernel import LangevinKernel
from pyrogrove.inference.sampling import Run, sample
from pyrogrove.inference.schedules import Cyclical, PolynomialDecay
from pyrogrove.inference.sghmc import SGHMC
from pyrogrove.inference.sgld import PSGLD, SGLD
from pyrogrove.inference.svi import SVI
from pyrogrove.inference.traced import TracedTarget

__all__ = [
    "HMC",
    "MAP",
    "NUTS",
    "PSGLD",
    "SGHMC",
    "SGLD",
    "SVI",
    "Cyclical",
    "LangevinKernel",
    "PolynomialDecay",
    "Run",
    "TracedTarget",
    "sample",
]
