"""Samplers and optimisers.

Give an estimator's `inference=` a name, or one of these objects to change its settings. `sample` and
`LangevinKernel` run the same back ends on a Pyro model of your own.
"""

from pyrogrove.inference.adaptation.schedules import Cyclical, PolynomialDecay
from pyrogrove.inference.approximate.optimisers import MAP, SVI
from pyrogrove.inference.pyro_kernel import LangevinKernel
from pyrogrove.inference.runs import Run
from pyrogrove.inference.samplers.hamiltonian import HMC, NUTS
from pyrogrove.inference.samplers.sghmc import SGHMC
from pyrogrove.inference.samplers.sgld import PSGLD, SGLD
from pyrogrove.inference.sampling import sample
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
