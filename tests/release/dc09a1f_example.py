"""The example of docs/architecture.md at commit dc09a1f, word for word."""

from dataclasses import dataclass

import torch

from pyrogrove.inference import sample
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import Gaussian
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.whitened import WhitenedModel


@dataclass(frozen=True)
class Linear(WhitenedModel):
    features: int
    likelihood: Likelihood

    def predictor_sites(self):
        return {"weight_z": {"feature": self.features}}

    def predictor(self, latent, x):  # sites are (chains, *site); the result is (chains, rows, outputs)
        return (latent["weight_z"] @ x.T).unsqueeze(-1)


x = torch.randn(50, 3)
y = x[:, 0] + 0.5 * torch.randn(50)
run = sample(ModelTarget(Linear(3, Gaussian()), [x], y), warmup=300, draws=100, thin=5, random_state=0)
