"""The basis reproduces its kernel, and the prior has the smoothness and sparsity asked for."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats

from pyrogrove.models import Exponential, Matern, ModifiedSquaredExponential, SpatialPrior, SquaredExponential
from pyrogrove.models.spatial.lattice import Lattice

FORMULAS = {
    SquaredExponential(): lambda r: np.exp(-(r**2) / 2),
    Matern(1.5): lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    Matern(2.5): lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    Exponential(): lambda r: np.exp(-r),
}


def matrix(prior, z=None):
    """The basis as voxels × functions, by applying it to each coefficient in turn."""
    identity = torch.eye(prior.basis.size, dtype=torch.float64)[None]
    return prior.basis.field(identity, None if z is None else torch.tensor([z]).double())[0].numpy()


def kernel_matrix(kernel, points, length_scale):
    return FORMULAS[kernel](np.abs(points[:, None] - points[None]) / length_scale).prod(-1)


def draw(prior, count):
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(count, *axes.values(), generator=generator) for name, axes in prior.sites.items()
    }


@pytest.mark.parametrize("kernel", FORMULAS, ids=str)
@pytest.mark.parametrize(("shape", "spacing"), [((40,), (1,)), ((14, 11), (1, 2)), ((7, 6, 5), (2, 2, 3))])
def test_the_basis_reproduces_its_kernel_in_millimetres(kernel, shape, spacing):
    mask = np.random.default_rng(0).random(shape) < 0.7
    basis = matrix(SpatialPrior.on(mask, spacing=spacing, kernel=kernel, length_scale=4.0))
    np.testing.assert_allclose(
        basis @ basis.T, kernel_matrix(kernel, np.argwhere(mask) * spacing, 4.0), atol=0.05
    )
    np.testing.assert_allclose((basis**2).sum(1), 1, atol=1e-5)


@pytest.mark.parametrize(("z", "tolerance"), [(-0.9, 0.1), (0.0, 0.04), (0.37, 0.03), (2.1, 0.01)])
def test_a_learnt_length_scale_gives_the_kernel_at_that_scale(z, tolerance):
    """One truncation serves every scale, so the shortest are the least exact."""
    mask = np.ones((18, 15), bool)
    prior = SpatialPrior.on(mask, threshold=1.0)
    scale = prior.hyperparameters({"length_scale_z": np.array(z)})["length_scale"]
    basis = matrix(prior, z)
    np.testing.assert_allclose(
        basis @ basis.T, kernel_matrix(Matern(), np.argwhere(mask), scale), atol=tolerance
    )


@pytest.mark.parametrize(
    ("count", "dimensions", "tolerance"), [(60, 3, 0.05), (300, 2, 0.06), (700, 1, 0.05)]
)
def test_free_coordinates(count, dimensions, tolerance):
    points = np.random.default_rng(0).uniform(0, 20, (count, dimensions))
    basis = matrix(SpatialPrior.on(coordinates=points, length_scale=5.0))
    np.testing.assert_allclose(basis @ basis.T, kernel_matrix(Matern(), points, 5.0), atol=tolerance)


def test_hermite_functions_give_the_modified_kernel_with_the_corrected_eigenvalues():
    s = np.linspace(-1, 1, 30)
    functions = ModifiedSquaredExponential(0.01, 10).eigenfunctions(s, 200)
    exact = np.exp(-0.01 * np.add.outer(s**2, s**2) - 10 * np.subtract.outer(s, s) ** 2)
    np.testing.assert_allclose(functions @ functions.T, exact, atol=1e-4)


def test_the_hermite_degree_follows_from_the_length_scale():
    mask = np.ones((12, 12), bool)
    prior = SpatialPrior.on(mask, kernel=ModifiedSquaredExponential(0.05, 3))
    basis, exact = matrix(prior), kernel_matrix(SquaredExponential(), np.argwhere(mask), 5.5 / math.sqrt(6))
    np.testing.assert_allclose(basis @ basis.T, exact, atol=0.06)
    assert (
        SpatialPrior.on(mask, kernel=ModifiedSquaredExponential(0.05, 12)).basis.size > 2 * prior.basis.size
    )


@pytest.mark.parametrize(("shape", "size"), [((9, 9), 231), ((5, 5, 5), 1771)])
def test_axis_by_axis_equals_the_papers_dense_basis(shape, size):
    a, b, degree = 0.01, 10, 20
    mask = np.random.default_rng(0).random(shape) < 0.8
    s = np.argwhere(mask) / (shape[0] - 1) * 2 - 1
    c = math.sqrt(a**2 + 2 * a * b)
    orders = np.array([m for m in np.ndindex(*[degree + 1] * len(shape)) if sum(m) <= degree])
    hermite = special.eval_hermite(orders[None], math.sqrt(2 * c) * s[:, None]) / np.sqrt(
        2.0**orders * special.factorial(orders)
    )
    dense = np.exp(-c * (s**2).sum(1))[:, None] * hermite.prod(-1) * (b / (a + b + c)) ** (orders.sum(1) / 2)
    assert len(orders) == size
    ours = matrix(SpatialPrior.on(mask, kernel=ModifiedSquaredExponential(a, b, degree)))
    np.testing.assert_allclose(ours, dense / np.linalg.norm(dense, axis=1, keepdims=True), atol=1e-6)


def test_prior_draws_have_the_length_scale_asked_for():
    prior = SpatialPrior.on(np.ones((30, 30), bool), spacing=(1, 2), length_scale=6.0, threshold=0.0)
    field = prior.weights(draw(prior, 600)).view(600, 30, 30)
    along = (field[:, :-6] * field[:, 6:]).mean(), (field[:, :, :-3] * field[:, :, 3:]).mean()
    np.testing.assert_allclose(along, FORMULAS[Matern()](1), atol=0.04)


@pytest.mark.parametrize(("units", "inclusion"), [(1, 0.3), (8, 0.05), (32, 0.2)])
def test_prior_draws_have_the_inclusion_rate_asked_for(units, inclusion):
    prior = SpatialPrior.on(np.ones((20, 20), bool), units=units, length_scale=1.5, prior_inclusion=inclusion)
    weights = prior.weights(draw(prior, 300))
    assert weights.ne(0).any(-1).float().mean().item() == pytest.approx(inclusion, rel=0.07)
    assert weights.var().item() == pytest.approx(1, rel=0.15)


def test_learnt_hyperparameters_follow_their_documented_priors():
    prior = SpatialPrior.on(np.ones((30, 30), bool), units=8)
    z = np.array([-1.0, 0.0, 1.5])
    learnt = prior.hyperparameters({"length_scale_z": z, "inclusion_z": z})
    np.testing.assert_allclose(learnt["prior_inclusion"], special.expit(1.5 * z), rtol=1e-3)
    cut = stats.truncnorm(np.log(1 / 3) / 0.7, np.inf, np.log(3), 0.7)
    np.testing.assert_allclose(np.log(learnt["length_scale"]), cut.ppf(special.ndtr(z)), rtol=1e-3)


def test_a_whole_brain_basis_is_small():
    basis = SpatialPrior.on(np.ones((75, 92, 73), bool), spacing=(2, 2, 2)).basis
    assert basis.size <= 6000 and sum(factor.nbytes for factor in basis.factors) < 1e6


def test_a_single_slice_has_two_axes():
    assert len(Lattice.from_mask(np.ones((6, 5, 1), bool), (3, 3, 30)).axes) == 2
