"""One unit can carry the signals of two images, or two units one each. Chains must pass between the two."""

import numpy as np
import pytest
import torch

from pyrogrove.inference import SGHMC, sample
from pyrogrove.inference.state import flatten
from pyrogrove.inference.targets import MarginalTarget, ModelTarget, NonCentredTarget
from pyrogrove.models import SVNN, Gaussian, Images, Poisson, SpatialPrior
from pyrogrove.models.spatial.joint import JointPrior

RNG = np.random.default_rng(0)
X, NOISE = (RNG.standard_normal(shape, dtype=np.float32) for shape in ((150, 6), 150))
Y = torch.tensor(0.65 * (X[:, 0] + X[:, 3]) + 0.3 * NOISE)


def parts(likelihood, units=3, images=2, y=Y):
    inputs = Images.of(X)
    each = SpatialPrior.on(np.ones(6 // images, bool), units=units, length_scale=0.5, threshold=1.5)
    prior = JointPrior.of([each] * images, inputs) if images > 1 else each
    return SVNN(prior, likelihood, prior.image_scale(inputs)), [inputs], y


def test_an_exchange_swaps_one_image_between_two_units_and_undoes_itself(monkeypatch):
    monkeypatch.setattr("pyrogrove.models.svnn.exchange._PREFERENCE", 0.0)
    target = MarginalTarget(*parts(Gaussian()))
    position = target.initial(8, torch.Generator().manual_seed(0))
    moved = target.exchanged(position, torch.Generator().manual_seed(1))[0]
    changed = target.split(moved != position)["coefficients"].unflatten(2, (2, -1))
    assert changed.all(3).sum(1).sort().values.tolist() == [[0, 2]] * 8
    torch.testing.assert_close(target.exchanged(moved, torch.Generator().manual_seed(1))[0], position)


@pytest.mark.parametrize("corrected", [True, False])
def test_exchanges_keep_the_prior_only_with_their_hastings_ratio(corrected):
    target, generator = MarginalTarget(*parts(Gaussian())), torch.Generator().manual_seed(0)
    position = target.noise((20_000, target.size), generator)
    for _ in range(3):
        moved, ratio = target.exchanged(position, generator)
        taken = torch.rand(len(moved), generator=generator).log() < ratio * corrected
        position = torch.where(taken[:, None], moved, position)
    bias = target.split(position)["bias_z"]
    errors = [bias.mean(), bias.square().mean() - 1, bias.amax(1).mean() - 1.5 / np.sqrt(np.pi)]
    assert (max(map(abs, errors)) < 0.02) == corrected


def test_only_chains_whose_output_layer_follows_exchange_and_none_reads_the_device():
    counts, generator = parts(Poisson(), y=Y.exp().round()), torch.Generator()
    for target in (ModelTarget(*counts), MarginalTarget(*parts(Gaussian(), images=1))):
        assert target.exchanged(target.initial(2, generator), generator) is None
    meta = NonCentredTarget(*counts).to(torch.device("meta"))
    state = SGHMC().start(meta, torch.zeros(2, meta.size, device="meta"), generator)
    assert meta.exchanged(flatten(state)["position"], generator)[1].shape == (2,)
    assert flatten(SGHMC().jump(state, meta, generator))["position"].device.type == "meta"


def test_chains_pass_between_one_unit_and_two_far_more_often_by_it(monkeypatch):
    def stuck():
        """The share of the variance that lies between chains. A count of crossings would include brief flickers."""
        target = MarginalTarget(*parts(Gaussian()))
        draws = sample(target, chains=16, warmup=400, draws=40, thin=40, random_state=0).draws
        latent = {name: torch.tensor(x.to_numpy()).flatten(0, 1) for name, x in draws.items()}
        carriers = (target.model.prior.weights(latent)[:, [0, 3]] * latent["output_weight_z"]).argmax(2)
        shared = (carriers[:, 0] == carriers[:, 1]).view(16, -1).numpy()
        return shared.mean(1).var() / shared.var()

    exchanging = stuck()
    monkeypatch.setattr(MarginalTarget, "exchanged", lambda *_: None)
    assert exchanging < stuck() / 2
