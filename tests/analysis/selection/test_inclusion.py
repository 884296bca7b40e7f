"""The second stage of selection: effect variation, and its share of the cluster's peak."""

import numpy as np
import torch

from pyrogrove.analysis.effects import summary_and_slopes, voxel_effects
from pyrogrove.analysis.selection.inclusion import EffectRule, share_of_cluster_peak, summarise_maps
from pyrogrove.datasets import Space
from pyrogrove.inference.runs import label
from pyrogrove.models import SVNN, Categorical, Images, SpatialPrior
from pyrogrove.models.likelihoods.outcome import Outcome

OUTCOME = Outcome.of_classes([0, 1, 2, 0, 1, 2, 0], 7)
MASK = np.ones((5, 4), bool)


def prior_draws(chains=1, draws=3):
    generator = torch.Generator().manual_seed(0)
    model = SVNN(SpatialPrior.on(MASK, units=4), Categorical(3), 0.2, "tanh", (3,))
    sites = {
        k: torch.randn(chains, draws, *axes.values(), generator=generator) for k, axes in model.sites.items()
    }
    return model, sites, Images.of(torch.randn(7, 20, generator=generator).numpy())


def test_effects_equal_autograds_derivatives_in_each_voxel():
    model, sites, images = prior_draws()
    draws = label(model.sites, sites)
    ((_, effect, variation, _),) = voxel_effects(
        model, draws, summary_and_slopes(model, OUTCOME, draws, [images])[1], MASK.ravel()
    )

    def predictor(values):
        latent = {name: x[0] for name, x in sites.items()}
        scores = model.head(latent, model.prior.project_densely(latent, Images(values, images.centre)))
        return (scores - scores.mean(-1, keepdim=True)).sum(1)

    derivative = torch.autograd.functional.jacobian(predictor, images.values)  # draws, classes, voxels, rows
    torch.testing.assert_close(effect, derivative.mean(-1).mT, atol=1e-5, rtol=1e-4)
    size = derivative.square().sum((1, 3)).sqrt()
    torch.testing.assert_close(variation, size / size.amax(1, keepdim=True), atol=1e-4, rtol=1e-4)


def test_a_weak_cluster_is_judged_by_its_own_peak():
    variation = np.array([[0.2, 1, 0.5, 0.05, 0.3, 0.15, 0, 0.09], [1, 0.2, 0.2, 0.2, 0.3, 0, 0, 0], [0] * 8])
    expected = [[0.2, 1, 0.5, 0, 1, 0.5, 0, 0], variation[1], variation[2]]
    np.testing.assert_allclose(
        share_of_cluster_peak(variation, np.stack([np.arange(7), np.arange(1, 8)]), 0.1), expected
    )


def test_chains_that_are_sure_of_different_voxels_disagree():
    model, sites, images = prior_draws(chains=2, draws=1)

    def agreement(pick):
        draws = label(model.sites, {name: pick(x) for name, x in sites.items()})
        slopes = summary_and_slopes(model, OUTCOME, draws, [images])[1]
        return summarise_maps(model, draws, slopes, Space(MASK), np.ones(20, bool), EffectRule(0.5)).agreement

    assert agreement(lambda x: x[:, [0, 0]]) == 0
    assert agreement(lambda x: x.transpose(0, 1)[[0, 0]]) == 1
