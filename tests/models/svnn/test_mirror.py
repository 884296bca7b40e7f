"""A unit that carries a linear signal can bend either way. Chains must pass between the two."""

import numpy as np
import pytest
import torch

from pyrogrove.inference import SGHMC, sample
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import SVNN, Bernoulli, Categorical, Images, SpatialPrior

X = np.random.default_rng(0).standard_normal((150, 3), dtype=np.float32)


def target(likelihood, units):
    images, prior = (
        Images.of(X),
        SpatialPrior.on(np.ones(3, bool), units=units, length_scale=1.0, threshold=0.0),
    )
    return ModelTarget(
        SVNN(prior, likelihood, prior.image_scale(images)), [images], torch.tensor(X[:, 0] > 0).float()
    )


def test_a_mirror_undoes_itself_and_keeps_the_predictor_where_the_unit_is_linear():
    problem = target(Categorical(3), units=4)
    position = problem.initial(8, torch.Generator().manual_seed(0))
    problem.split(position)["bias_z"].fill_(40)
    turned, signs = problem.mirrored(position, torch.Generator().manual_seed(1))
    assert (problem.split(signs)["coefficients"] < 0).all(2).sum(1).tolist() == [1] * 8
    torch.testing.assert_close(problem.mirrored(turned, torch.Generator().manual_seed(1))[0], position)
    before, after = (problem.model.predictor(problem.split(x), *problem.inputs) for x in (position, turned))
    torch.testing.assert_close(after, before, rtol=1e-4, atol=1e-2)


def test_chains_pass_between_the_two_bends_only_by_it(monkeypatch):
    def crossings():
        run = sample(target(Bernoulli(), units=1), chains=16, warmup=400, draws=30, thin=40, random_state=0)
        convex = run.draws["output_weight_z"].to_numpy()[..., 0, 0] > 0
        return np.diff(convex).sum(1), convex.mean()

    crossed, share = crossings()
    assert np.median(crossed) >= 3 and share == pytest.approx(0.5, abs=0.25)
    monkeypatch.setattr(SGHMC, "jump", lambda self, state, *_: state)
    assert np.median(crossings()[0]) == 0
