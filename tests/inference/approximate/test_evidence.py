import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pyro import poutine

from pyrogrove.inference.approximate.evidence import fit_evidence
from pyrogrove.models.likelihoods import Bernoulli, Categorical, Gaussian, Poisson
from pyrogrove.models.network import Network, consistent_width, log_width_prior

LIKELIHOODS = [Gaussian(), Bernoulli(), Categorical(3)]


def problem(likelihood, rows, inputs, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs))
    signal = np.tanh(2 * x[:, 0] - 1) + np.tanh(2 * x[:, 1] + 1) + 0.3 * rng.normal(size=rows)
    edges = {Bernoulli(): [0], Categorical(3): [-0.5, 0.5]}.get(likelihood)
    return x, signal if edges is None else np.digitize(signal, edges).astype(float)


@pytest.mark.parametrize("scales", ["shared", "layer", "input"])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_pyro_program_and_the_arrays_are_one_network(likelihood, scales):
    network = Network(3, 2, likelihood, scales)
    x, y = problem(likelihood, 7, 3)
    sites = poutine.trace(poutine.seed(network, 0)).get_trace(torch.tensor(x), y=torch.tensor(y)).nodes
    latent = {name: sites[name]["value"][None] for name in network.sites}
    fast = network.log_likelihood(latent, torch.tensor(x), y=torch.tensor(y))[0]
    assert_allclose(fast, sites["y"]["fn"].log_prob(torch.tensor(y)), atol=1e-10)
    weights = network.weights(latent)[0]
    w = weights.numpy()
    by_hand = np.tanh(x @ w[:6].reshape(3, 2) + w[6:8]) @ w[8 : -likelihood.outputs].reshape(2, -1)
    assert_allclose(network.forward(w, x), by_hand + w[-likelihood.outputs :])
    expected = torch.autograd.functional.jacobian(lambda w: network.forward(w, torch.tensor(x)), weights)
    assert_allclose(
        network.jacobian(w, x, np.eye(likelihood.outputs)[None]), expected.flatten(0, 1), atol=1e-10
    )


@pytest.mark.parametrize(("rows", "inputs"), [(150, 2), (12, 20)], ids=["long", "wide"])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_laplace_posterior_is_that_of_the_models_own_density(likelihood, rows, inputs):
    network = Network(inputs, 2, likelihood, "layer")
    x, y = problem(likelihood, rows, inputs)
    fit = fit_evidence(network, x, y, draws=20_000, seed=0, scale=1.5)
    mode, latent = torch.tensor(fit.mode), {"noise_z": torch.tensor(np.log(fit.noise / 0.5))}
    jacobian = torch.tensor(network.jacobian(fit.mode, x, np.eye(likelihood.outputs)[None]))

    def energy(w):  # equation (7), for the network linearised at the mode
        output = network.forward(mode, torch.tensor(x)) + (jacobian @ (w - mode)).reshape(rows, -1)
        return (w / 1.5).square().sum() / 2 - likelihood.log_prob(output, latent, torch.tensor(y)).sum()

    hessian, gradient = (
        torch.autograd.functional.hessian(energy, mode).numpy(),
        torch.autograd.functional.jacobian(energy, mode).numpy(),
    )
    assert fit.settled and gradient @ np.linalg.solve(hessian, gradient) < 0.2
    whitened = fit.centred_draws @ np.linalg.cholesky(hessian)
    assert_allclose(np.cov(whitened.T), np.eye(network.size), atol=0.05)
    assert fit.determined == pytest.approx(network.size - np.trace(np.linalg.inv(hessian)) / 1.5**2)
    one_mode = -float(energy(mode)) - np.linalg.slogdet(hessian * 1.5**2)[1] / 2
    assert np.isclose(np.exp(fit.log_evidence - one_mode), [1, 4, 8]).any()


def test_the_precisions_reach_mackays_fixed_point_and_the_evidence_finds_the_width():
    x, y = problem(Gaussian(), 400, 3)
    fits = [fit_evidence(Network(3, k, scales="shared"), x, y, draws=1, seed=0) for k in (1, 2, 6)]
    assert np.argmax([fit.log_evidence for fit in fits]) == 1
    fit, network = fits[1], Network(3, 2)
    squares = np.sum((network.forward(fit.mode, x)[:, 0] - y) ** 2)
    assert fit.scales[0] ** 2 == pytest.approx(fit.mode @ fit.mode / fit.determined, rel=0.05)
    assert fit.noise**2 == pytest.approx(squares / (400 - fit.determined), rel=0.01)
    scales = fit_evidence(network, x, y, draws=1, seed=0).scales
    assert scales[2] < 0.1 * scales[:2].min()


def test_a_search_cut_short_says_so():
    assert not fit_evidence(Network(3, 2), *problem(Gaussian(), 400, 3), draws=1, seed=0, steps=6).settled


def test_what_it_cannot_fit_is_refused_at_once():
    class TwoOutputs(Poisson):
        outputs = 2

        def mean(self, predictor):
            return predictor.sum(-1).exp()

    with pytest.raises(ValueError, match="a family with one output"):
        fit_evidence(Network(1, 1, TwoOutputs()), np.ones((5, 1)), np.ones(5), draws=1, seed=0)
    with pytest.raises(MemoryError, match="GiB"):
        fit_evidence(Network(1, 50_000), np.ones((50_000, 1)), np.ones(50_000), draws=1, seed=0)


def test_widths():
    assert sum(np.exp(log_width_prior(k, 0.3)) for k in range(1, 200)) == pytest.approx(1)
    assert (consistent_width(6697, 3), consistent_width(50, 100)) == (16, 1)
