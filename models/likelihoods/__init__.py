"""Outcome distributions, a family a module: equation (1) of Wu, Wu and Kang (2025)."""

from pyrogrove.models.likelihoods.base import Latent, Likelihood
from pyrogrove.models.likelihoods.bernoulli import Bernoulli
from pyrogrove.models.likelihoods.categorical import Categorical
from pyrogrove.models.likelihoods.gaussian import Gaussian
from pyrogrove.models.likelihoods.negative_binomial import NegativeBinomial
from pyrogrove.models.likelihoods.ordinal import Ordinal
from pyrogrove.models.likelihoods.poisson import Poisson
from pyrogrove.models.likelihoods.student_t import StudentT
from pyrogrove.models.likelihoods.survival import Survival

__all__ = [
    "Bernoulli",
    "Categorical",
    "Gaussian",
    "Latent",
    "Likelihood",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "StudentT",
    "Survival",
]
