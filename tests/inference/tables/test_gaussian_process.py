import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from pyrogrove.inference.tables.gaussian_process import (
    condition,
    fit_hyperparameters,
    negative_log_evidence,
)


def test_evidence_gradient_and_mean_match_scikit_learn():
    rng = np.random.default_rng(0)
    x, y, theta = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), rng.normal(size=5) / 2
    signal, noise, *rates = np.exp(theta)
    kernel = signal * kernels.Matern(1 / np.array(rates), nu=1.5) + kernels.WhiteKernel(noise)
    reference = GaussianProcessRegressor(kernel, optimizer=None).fit(x, y)
    expected, slope = reference.log_marginal_likelihood(reference.kernel_.theta, eval_gradient=True)
    value, gradient = negative_log_evidence(theta, x, y)
    assert_allclose(value + y.size / 2 * np.log(2 * np.pi), -expected)
    assert_allclose(gradient, [-slope[0], -slope[4], *slope[1:4]], rtol=1e-6)
    assert_allclose(condition(theta, x, y, x).predict(x + 1), reference.predict(x + 1), atol=1e-6)


def test_an_idle_input_gets_a_long_length_scale():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(120, 2))
    y = np.sin(2 * x[:, :1]) + 0.1 * rng.normal(size=(120, 1))
    _, noise, used, idle = np.exp(fit_hyperparameters(x, y, np.array([0.5, 0.5])))
    assert used > 10 * idle and 0.07 < np.sqrt(noise) < 0.13
