"""The coarse grid is the same prior at fewer nodes, and its products are exactly those of the fine maps."""

import numpy as np
import pytest
import torch

from pyrogrove.models import Images, ModifiedSquaredExponential, SpatialPrior

PLACE = np.indices((41, 44, 38)).transpose(1, 2, 3, 0)
BALL = np.linalg.norm((PLACE - (20, 22, 19)) / (20, 22, 19), axis=-1) < 1
APART = BALL & (np.abs(PLACE[..., 0] - 20) > 3)
PRIORS = {
    "a ball": {"mask": BALL},
    "two halves": {"mask": APART, "spacing": (2, 2, 3)},
    "hermite": {"mask": BALL, "kernel": ModifiedSquaredExponential(0.01, 10, 12)},
    "a picture": {"mask": np.ones((200, 230), bool), "length_scale": 30.0},
}


def latent_of(prior):
    generator = torch.Generator().manual_seed(0)
    return {name: torch.randn(2, *axes.values(), generator=generator) for name, axes in prior.sites.items()}


@pytest.mark.parametrize("name", PRIORS)
def test_voxels_on_nodes_keep_their_weights_and_the_rest_lie_between(name):
    fine, coarse = (
        SpatialPrior.on(**PRIORS[name], units=2, threshold=1.0, grid=x) for x in ("voxels", "auto")
    )
    grid, latent = coarse.interpolation, latent_of(fine)
    assert coarse.sites == fine.sites and 3 * len(coarse.basis.index) < len(fine.basis.index)
    on_node = grid.shares.max(1) == 1
    assert on_node.mean() > 0.02
    torch.testing.assert_close(
        coarse.weights(latent)[:, on_node], fine.weights(latent)[:, on_node], atol=1e-4, rtol=1e-4
    )
    np.testing.assert_allclose(grid.shares.sum(1), 1, rtol=1e-6)
    assert np.corrcoef(*(x.weights(latent).flatten() for x in (fine, coarse)))[0, 1] > 0.9


def test_no_cell_spans_a_gap_in_the_mask():
    grid = SpatialPrior.on(APART, grid="auto").interpolation
    left = PLACE[APART][:, 0] < 20
    assert not np.any((grid.pooling @ left > 0) & (grid.pooling @ ~left > 0))


@pytest.mark.parametrize("shape", [(30, 30), (500,), (16, 16, 16), (70, 70)])
def test_small_images_keep_every_voxel(shape):
    assert SpatialPrior.on(np.ones(shape, bool), length_scale=20.0, grid="auto").interpolation is None


@pytest.mark.parametrize(
    ("offset", "density"), [(0, 1.0), (1e4, 1.0), (0, 0.002)], ids=["plain", "raw", "sparse"]
)
def test_products_on_the_grid_are_those_of_the_interpolated_maps(offset, density):
    prior, rng = SpatialPrior.on(BALL, units=2, grid="auto"), np.random.default_rng(0)
    shape = (9, BALL.sum())
    voxels = (offset + rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)
    images, latent = Images.of(voxels), latent_of(prior)
    assert (prior.pool(images).sparse is None) == (density == 1)
    exact = (
        prior.weights(latent).double().mT @ torch.tensor(voxels - images.centre.numpy()).double().T
    ).float()
    for found in (
        prior.project(latent, images),
        prior.project_densely(latent, images),
        prior.project_densely(latent, prior.pool(images)),
    ):
        assert (found - exact).norm() < 1e-5 * exact.norm()
    rows = torch.tensor([7, 2])
    torch.testing.assert_close(prior.project(latent, images[rows]), exact[..., rows], rtol=1e-4, atol=1e-3)
