"""Simulation-based calibration, quickly: each chain gets its own data set, drawn from the Pyro program."""

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from scipy import stats

from pyrogrove.inference import SGHMC, sample
from pyrogrove.inference.targets import MarginalTarget
from pyrogrove.models import SVNN, Gaussian, Images, SpatialPrior

DATA_SETS = 150


def least_p_value(activation, sampler):
    """Over several quantities, of the hypothesis that the truth's rank among the draws is uniform."""
    rng = np.random.default_rng(0)
    images = Images.of(rng.standard_normal((25, 6), dtype=np.float32))
    prior = SpatialPrior.on(np.ones(6, bool), units=2 if activation else 1)
    model = SVNN(prior, Gaussian(), prior.image_scale(images), activation)
    with poutine.seed(rng_seed=0):
        truth = Predictive(model, num_samples=DATA_SETS, parallel=True)(images)
    y = truth.pop("y")
    draws = sample(
        MarginalTarget(model, [images], y[0]).with_outcomes(y),
        sampler,
        chains=DATA_SETS,
        warmup=840,
        draws=12,
        thin=150,
        random_state=0,
    ).draws

    def quantities(latent):
        scalars = [latent[name] for name in ("noise_z", "length_scale_z", "inclusion_z")]
        fit = model.predictor(latent, images)[:, 0, 0], model.log_likelihood(latent, images, y=y).sum(1)
        return torch.stack([*scalars, *fit]).numpy()

    true = quantities({name: x.squeeze(1) for name, x in truth.items()})
    below = sum(
        quantities({k: torch.tensor(x.values[:, d]) for k, x in draws.items()}) < true for d in range(12)
    )
    return stats.kstest((below + rng.random(below.shape)) / 13, "uniform", axis=1).pvalue.min()


@pytest.mark.parametrize(
    "activation", ["relu", pytest.param(None, marks=pytest.mark.slow)], ids=["SV-NN", "STGP"]
)
def test_the_default_sampler_is_calibrated(activation):
    assert least_p_value(activation, SGHMC()) > 0.002


def test_a_sampler_with_the_wrong_noise_is_not(wrong_noise):
    assert least_p_value("relu", wrong_noise()) < 1e-4
