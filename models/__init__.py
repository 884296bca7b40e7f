"""Pyro programs, kernels, bases and likelihoods.

Kernels go to an estimator's `kernel=`, and a `Likelihood` to its `family=`.
`SpatialPrior.on(mask).sample(name)` puts the spatial prior in a Pyro model of your own, and `SVNN` is the
program that the image estimators fit.
"""

from pyrogrove.models.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, Poisson
from pyrogrove.models.network import Network
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.kernels import (
    Exponential,
    Matern,
    ModifiedSquaredExponential,
    SquaredExponential,
)
from pyrogrove.models.spatial.prior import SpatialPrior
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.models.trees.model import BayesianTrees

__all__ = [
    "SVNN",
    "BayesianTrees",
    "Bernoulli",
    "Categorical",
    "Exponential",
    "Gaussian",
    "Images",
    "Likelihood",
    "Matern",
    "ModifiedSquaredExponential",
    "Network",
    "Poisson",
    "SpatialPrior",
    "SquaredExponential",
]
