import numpy as np
from scipy import stats

from pyrogrove.models import Gaussian, Poisson
from pyrogrove.models.likelihoods.outcome import Outcome


def test_gaussian_intervals_are_the_mixtures_quantiles():
    mean, noise = np.array([[0.0, 5.0], [3.0, 5.0]]), np.array([[1.0], [0.2]])
    ends = Outcome(Gaussian(), np.empty(0), 1.0, 2.0).interval({"fitted": mean, "noise": noise[:, 0]}, 0.8)
    for end, probability in zip(ends.T, (0.1, 0.9), strict=True):
        np.testing.assert_allclose(stats.norm.cdf(end, mean, noise).mean(0), probability, atol=1e-7)


def test_poisson_intervals_of_one_draw_are_its_quantiles():
    rate = np.array([[0.01, 3.0, 400.0]])
    ends = Outcome(Poisson(2.0), np.empty(0)).interval({"fitted": rate}, 0.9)
    np.testing.assert_array_equal(ends.T, stats.poisson.interval(0.9, rate[0]))
