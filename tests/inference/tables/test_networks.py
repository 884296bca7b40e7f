import numpy as np
import pyro.distributions as dist
import pytest

from pyrogrove import BNNRegressor
from pyrogrove.models import Gaussian


class Laplace(Gaussian):
    def distribution(self, predictor, latent):
        normal = super().distribution(predictor, latent)
        return dist.Laplace(normal.loc, normal.scale)


def test_a_subclass_of_gaussian_is_fitted_under_its_own_distribution():
    """Under skewed noise, a Laplace likelihood finds the median and the mean absolute error about it.

    The closed form for normal noise would find the mean and the standard deviation.
    """
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, (600, 1)), rng.exponential(size=600)
    signal = 2 * x[:, 0]

    def location_and_scale(family):
        model = BNNRegressor(1, family=family, random_state=0, progress=False).fit(x, signal + noise)
        return np.mean(model.predict(x) - signal), float(model.to_arviz().posterior["noise"].mean())

    median = np.median(noise)
    assert location_and_scale(Laplace()) == pytest.approx((median, np.abs(noise - median).mean()), abs=0.08)
    assert location_and_scale(Gaussian()) == pytest.approx((noise.mean(), noise.std()), abs=0.08)
