"""Pyro programs, kernels, bases and likelihoods.

Kernels go to an estimator's `kernel=`. `SpatialPrior.on(mask).sample(name)` puts the spatial prior in a Pyro
model of your own, and `SVNN` is the program that the image estimators fit.
"""

from pyrogrove.models.images import Images
from pyrogrove.models.kernels import Exponential, Matern, ModifiedSquaredExponential, SquaredExponential
from pyrogrove.models.likelihoods import Bernoulli, Categorical, Gaussian, Poisson
from pyrogrove.models.network import Network
from pyrogrove.models.spatial_prior import SpatialPrior
from pyrogrove.models.svnn import SVNN
from pyrogrove.models.trees import BayesianTrees

__all__ = [
    "SVNN",
    "BayesianTrees",
    "Bernoulli",
    "Categorical",
    "Exponential",
    "Gaussian",
    "Images",
    "Matern",
    "ModifiedSquaredExponential",
    "Network",
    "Poisson",
    "SpatialPrior",
    "SquaredExponential",
]
