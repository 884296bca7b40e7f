"""The prior on a mesh, and the joint prior of several images."""

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from pyrogrove.datasets.geometry import spectra
from pyrogrove.datasets.images.meshes import read_mesh
from pyrogrove.datasets.maskers.surfaces import SurfaceMasker
from pyrogrove.inference.targets import MarginalTarget, ModelTarget, gradient_error
from pyrogrove.models import SVNN, Bernoulli, Gaussian, Images, SpatialPrior
from pyrogrove.models.sites import gradient_in_sites
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.svnn.marginal import Marginal


def prior_on(mesh, mask=None, **settings):
    surface = SurfaceMasker(read_mesh(mesh))
    mask = surface.usable if mask is None else mask
    return SpatialPrior.on(mask, **surface.prior_layout(mask), **settings)


def covariance(prior):
    root = prior.basis.field(torch.eye(prior.functions)[None])[0].numpy()
    return root @ root.T


@pytest.fixture
def few_nodes(monkeypatch):
    monkeypatch.setattr(spectra, "MOST_NODES_A_PART", 200)


@pytest.mark.parametrize("vertices", [1500, 8000])
def test_a_spheres_eigenvalues_are_found_whole_and_among_nodes(ball, vertices):
    surface = SurfaceMasker(read_mesh(ball(vertices)))
    (part,) = surface.prior_layout(surface.usable)["spectra"]
    degree = np.floor(np.sqrt(np.arange(49)))
    assert len(part.nodes) == pytest.approx(min(vertices, 1600), rel=0.02)
    assert_allclose(part.eigenvalues[:49], degree * (degree + 1) / 30**2, rtol=0.04, atol=1e-9)


def test_the_field_has_the_matern_correlation_of_the_sphere(ball):
    points, faces = ball(3000)
    found = covariance(prior_on((points, faces), length_scale=15))
    degree = np.arange(200)[:, None]
    weights = (2 * degree + 1) * (3 / 15**2 + degree * (degree + 1) / 30**2) ** -2.5
    exact = (weights * special.eval_legendre(degree, (points @ points[1500] / 30**2).clip(-1, 1))).sum(0)
    assert_allclose(found.diagonal(), 1, atol=1e-4)
    assert_allclose(found[1500], exact / weights.sum(), atol=0.02)


def test_nothing_is_shared_across_a_fold_or_between_parts(ball):
    points, faces = ball(500)
    thin = points * np.float32([0.02, 1, 1])  # two banks, a millimetre apart
    found = covariance(prior_on([(thin, faces), (thin, faces)], length_scale=8))
    bank, opposite = points[:, 0].argmax(), points[:, 0].argmin()
    assert np.linalg.norm(thin[bank] - thin[opposite]) < 5 and abs(found[bank, opposite]) < 0.01
    assert not found[:500, 500:].any()


def test_the_length_scale_is_bounded_by_the_basis_and_a_small_mask_gets_a_finer_one(ball, few_nodes):
    mesh = ball(3000)
    whole, cap = prior_on(mesh), prior_on(mesh, mesh[0][:, 2] > 24)
    shortest = whole.basis.length_scales.min()
    assert cap.basis.length_scales.min() < 0.6 * shortest
    degree = np.arange(3000)
    variances = (2 * degree + 1) * (3 / shortest**2 + degree * (degree + 1) / 30**2) ** -2.5
    assert variances[:10].sum() / variances.sum() == pytest.approx(0.8, abs=0.04)  # its 100 functions
    with pytest.raises(ValueError, match="holds length scales from"):
        prior_on(mesh, length_scale=shortest / 2)
    with pytest.raises(ValueError, match="On a mesh the kernel is"):
        prior_on(mesh, kernel="modified_squared_exponential")


def test_the_cache_spares_the_decomposition_and_a_damaged_one_is_replaced(ball, tmp_path, monkeypatch):
    monkeypatch.setenv("PYROGROVE_CACHE", str(tmp_path))
    first = prior_on(ball(200)).basis.blocks[0]
    (file,) = (tmp_path / "spectra").iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(spectra, "_solve")
        assert_array_equal(prior_on(ball(200)).basis.blocks[0], first)
    file.write_bytes(file.read_bytes()[:5000])
    assert_array_equal(prior_on(ball(200)).basis.blocks[0], first)
    assert prior_on(ball(200, 60)).basis.length_scales[0] > 1.9 * prior_on(ball(200)).basis.length_scales[0]


def model_of(kind, ball, likelihood, dtype=np.float64, **settings):
    parts = [prior_on([ball(900), ball(60, 8)], units=3, grid="auto", **settings)]
    if kind == "joint":
        parts.append(SpatialPrior.on(np.ones((5, 4), bool), units=3, **settings))
    rng = np.random.default_rng(0)
    images = Images.of(rng.standard_normal((12, sum(part.voxels for part in parts))).astype(dtype) + 3)
    prior = JointPrior.of(parts, images) if kind == "joint" else parts[0]
    assert prior.interpolation is not None
    y = torch.tensor(rng.random(12) < 0.5, dtype=images.dtype)
    return SVNN(prior, likelihood, prior.image_scale(images)), images, y


@pytest.mark.parametrize("settings", [{}, {"length_scale": 12.0, "threshold": 0.5}])
@pytest.mark.parametrize("kind", ["mesh", "joint"])
def test_the_compiled_gradient_is_that_of_the_weights_times_the_images(ball, few_nodes, kind, settings):
    model, images, y = model_of(kind, ball, Bernoulli(), **settings)
    position = ModelTarget(model, [images], y).initial(3, torch.Generator().manual_seed(0))

    def plainly(latent):
        predictor = model.head(latent, model.prior.weights(latent).mT @ images.in_use())
        return model.likelihood.log_prob(predictor, latent, y).sum(1)

    expected = gradient_in_sites(plainly, position, model.sites)
    by_autograd = gradient_in_sites(
        lambda x: model.log_likelihood(x, images, y=y).sum(1), position, model.sites
    )
    for found in (model.likelihood_gradient(position, images, y=y), by_autograd):
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)
    trace = pyro.poutine.trace(model).get_trace(images, y=y)
    assert set(model.sites) < set(trace.nodes) and trace.log_prob_sum().isfinite()


@pytest.mark.parametrize("kind", ["mesh", "joint"])
def test_the_path_of_a_gpu_gives_the_same_gradient_and_reads_nothing_on_the_host(
    ball, few_nodes, kind, monkeypatch
):
    model, images, y = model_of(kind, ball, Gaussian())
    target = MarginalTarget(model, [model.prior.pool(images)], y)
    position = target.initial(2, torch.Generator().manual_seed(0))
    assert target.to(torch.device("meta")).value_and_gradient(position.to("meta"))[1].shape == position.shape
    expected = Marginal(model).likelihood_gradient(position, images, y=y)
    monkeypatch.setattr(SpatialPrior, "fusable", False)
    dense = Marginal(model).likelihood_gradient(position, *target.inputs, y=y)
    torch.testing.assert_close(dense, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["mesh", "joint"])
def test_a_gpu_gives_the_same_gradient(ball, few_nodes, kind):
    model, images, y = model_of(kind, ball, Gaussian(), np.float32)
    target = MarginalTarget(model, [model.prior.pool(images)], y)
    assert gradient_error(target.to(torch.device("cuda")), target) < 1e-3
