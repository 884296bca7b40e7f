"""What a GPU adds: replayed steps, the check of its gradient, and answers that equal the CPU's."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

from pyrogrove import STGPRegressor, SVNNClassifier, SVNNRegressor, cross_validate
from pyrogrove.fitting.images import ImageSampler
from pyrogrove.inference import HMC, NUTS, SGHMC, SGLD, Cyclical, sample
from pyrogrove.inference.loop import Loop
from pyrogrove.inference.replay import record
from pyrogrove.inference.targets import ModelTarget, gradient_error
from pyrogrove.models.likelihoods.outcome import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((80, 12)).astype(np.float32)
Y = X[:, 3:6].sum(1) + RNG.standard_normal(80)
LENGTH = {"chains": 2, "warmup": 20, "draws": 6, "thin": 3, "random_state": 0}


def target_of(model, X, y, covariates=None, device="cpu"):
    target = ImageSampler.for_study(model._read_study(X, y, covariates), model).target
    return target.to(torch.device(device))


def target(device="cpu", images=X):
    return target_of(SVNNRegressor(), images, Y, device=device)


def fitted(**settings):
    return SVNNRegressor(progress=False, **LENGTH | settings).fit(X, Y)


@pytest.mark.parametrize("backend", [SGHMC(), SGHMC(step_scale=0.5), SGLD()], ids=str)
def test_replayed_steps_give_the_draws_of_eager_ones(backend, cards, monkeypatch):
    replayed = sample(target("cuda"), backend, **LENGTH)
    monkeypatch.setattr("pyrogrove.inference.loop.replay_of", lambda *_: None)
    eager = sample(target("cuda"), backend, **LENGTH)
    assert cards.graphs == 1 and replayed.draws.equals(eager.draws) and replayed.stats.equals(eager.stats)


def test_a_step_that_cannot_be_recorded_warns_and_gives_the_same_draws(cards, monkeypatch):
    expected, limits = sample(target("cuda"), **LENGTH), SGHMC._scheduled_step_size
    monkeypatch.setattr(SGHMC, "_scheduled_step_size", lambda *a: limits(*a) + 0 * float(a[1].lp[0]))
    with pytest.warns(RuntimeWarning, match="cannot be replayed"):
        assert sample(target("cuda"), **LENGTH).draws.equals(expected.draws)


def test_the_stand_in_refuses_what_cuda_refuses(cards):
    here, there = torch.ones(2), torch.ones(2, device="cuda")
    assert (there * 2)[1:].device.type == "cuda" and there.cpu().numpy().sum() == 2
    for wrong in (there.numpy, lambda: here + there, lambda: there.normal_(generator=torch.Generator())):
        with pytest.raises((RuntimeError, TypeError)):
            wrong()
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.distributions.StudentT(there)


def test_only_fixed_transitions_are_replayable():
    assert SGHMC().replayable and not SGHMC(schedule=Cyclical()).replayable and not NUTS().replayable


def grouped_target(family, device="cpu"):
    counts = Y if family == "student_t" else np.round(np.exp(Y / 4))
    y = pd.DataFrame({"time": 1 + counts, "event": X[:, 0] < 1}) if family == "survival" else counts
    y = 1 / (1 + np.exp(-Y)) if family == "beta" else y
    model = SVNNRegressor(family=family, random_effects=0)
    with warnings.catch_warnings(action="ignore"):
        return target_of(model, X, y, np.arange(80) % 7, device)


@pytest.mark.gpu
@pytest.mark.parametrize("family", [None, "classes", *FAMILIES])
def test_every_familys_step_can_be_replayed(family):
    there = target_of(SVNNClassifier(), X, np.arange(80) % 3, device="cuda") if family == "classes" else None
    there = there or (grouped_target(family, "cuda") if family else target("cuda"))
    generator = torch.Generator("cuda").manual_seed(0)
    state = eager = SGHMC().start(there, there.initial(2, generator), generator)
    before, replay = generator.get_state(), record(SGHMC(), there, state, generator)
    for _ in range(3):
        eager = SGHMC().transition(eager, there, generator)
    generator.set_state(before)
    torch.testing.assert_close(replay(state, 3).position.cpu(), eager.position.cpu(), rtol=1e-4, atol=1e-4)
    assert there.recorded(state.position, generator).device.type == "cuda"


def test_a_device_whose_gradient_differs_gives_a_warning(cards, monkeypatch):
    move = ModelTarget.to

    def spoilt(self, device):
        moved = move(self, device)
        moved.y = 1.01 * moved.y
        return moved

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        fitted()
    monkeypatch.setattr(ModelTarget, "to", spoilt)
    with pytest.warns(RuntimeWarning, match="differs from the CPU's"), pytest.warns(ConvergenceWarning):
        model = fitted()
    assert "device_differs" in [problem.kind for problem in model.diagnostics().attrs["problems"]]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"failure": RuntimeError("CUDA error: no kernel image is available")}, "no kernel image"),
        ({"free": 1000}, "GB are free"),
        ({"failure": torch.OutOfMemoryError("CUDA out of memory"), "healthy": 3000}, "out of memory"),
    ],
    ids=["too old", "full", "filled meanwhile"],
)
def test_a_card_that_cannot_be_used_fails_no_automatic_fit(fault, reason, cards):
    expected = fitted(device="cpu")
    vars(cards).update(fault)
    with pytest.warns(UserWarning, match=reason):
        model = fitted()
    with pytest.warns(UserWarning, match=reason):
        np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    with pytest.raises((RuntimeError, MemoryError), match=reason):
        fitted(device="cuda")


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")], ids=" to ".join)
def test_a_checkpoint_resumes_on_another_device(devices, cards, monkeypatch, tmp_path):
    record_draw = Loop._record

    def interrupted(self, *arguments):
        if self.done.trace["lp"][:, 2].all():
            raise KeyboardInterrupt
        record_draw(self, *arguments)

    whole = fitted(device=devices[0]).draws_["coefficients"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pyrogrove.inference.loop.BLOCK_SECONDS", 0)
        patch.setattr(Loop, "_record", interrupted)
        fitted(device=devices[0], checkpoint=tmp_path / "run.pt")
    resumed = fitted(device=devices[1], checkpoint=tmp_path / "run.pt").draws_["coefficients"]
    assert resumed[:, :3].equals(whole[:, :3]) and (resumed[:, 3:] != whole[:, 3:]).all()


def test_the_fits_of_a_study_take_turns_on_the_cards(cards):
    cards.count = 2
    cross_validate(STGPRegressor(progress=False, **LENGTH), X, Y, cv=2)
    assert min(cards.used[0], cards.used[1]) > 0.4 * cards.used.total()


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 1e4])
def test_the_gpus_gradient_is_the_cpus_even_on_raw_intensities(offset):
    assert gradient_error(target("cuda", X + offset), target("cpu", X + offset)) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_the_gpus_gradient_is_the_cpus_for_each_family_with_random_intercepts(family):
    assert gradient_error(grouped_target(family, "cuda"), grouped_target(family)) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("inference", "length"),
    [
        ("auto", {"warmup": 250, "draws": 60, "thin": 8}),
        ("sgld", {"warmup": 500, "draws": 60, "thin": 15}),
        ("psgld", {"warmup": 300, "draws": 60, "thin": 10}),
        (HMC(max_steps=12), {"chains": 1, "warmup": 30, "draws": 60}),
        (NUTS(max_tree_depth=3), {"chains": 1, "warmup": 40, "draws": 60}),
        ("svi", {"warmup": 500}),
        ("map", {"warmup": 500}),
    ],
    ids=str,
)
def test_every_back_ends_posterior_agrees_with_the_cpus(inference, length):
    cpu, gpu = (
        STGPRegressor(inference=inference, device=device, progress=False, random_state=0, **length).fit(X, Y)
        for device in ("cpu", "cuda")
    )
    assert np.abs(gpu.predict(X) - cpu.predict(X)).mean() < 0.1 * Y.std()
    assert np.diff(gpu.predict_interval(X)).mean() == pytest.approx(
        np.diff(cpu.predict_interval(X)).mean(), rel=0.1
    )


@pytest.mark.gpu
def test_maps_and_predictions_on_the_gpu_are_the_cpus_and_its_chains_go_on_there():
    images = np.random.default_rng(0).standard_normal((30, 160, 160), dtype=np.float32)
    model = SVNNClassifier(length_scale=16.0, device="cuda", progress=False, **LENGTH).fit(images, Y[:30] > 0)
    there = model.predict_proba(images), model.posterior_.maps(model.posterior_.rule).effect
    model.set_params(device="cpu")
    np.testing.assert_allclose(model.predict_proba(images), there[0], atol=1e-3)
    np.testing.assert_allclose(
        model.posterior_.maps(model.posterior_.rule).effect, there[1], atol=1e-3 * np.abs(there[1]).max()
    )
    assert len(model.set_params(device="cuda").find_regions().table()) == len(
        model.set_params(device="cpu").find_regions().table()
    )
    assert model.extend(images, Y[:30] > 0).draws_.sizes["draw"] == 12
