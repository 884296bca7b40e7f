"""What a GPU adds: replayed steps, the check of its gradient, and answers that equal the CPU's."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

from pyrogrove import STGPRegressor, SVNNClassifier, SVNNRegressor
from pyrogrove.fitting.images import ImageSampler
from pyrogrove.inference import HMC, NUTS, SGHMC, SGLD, Cyclical, sample
from pyrogrove.inference.replay import record, replay_of
from pyrogrove.inference.targets import ModelTarget, gradient_error
from pyrogrove.models.likelihoods.outcome import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((80, 12)).astype(np.float32)
Y = X[:, 3:6].sum(1) + RNG.standard_normal(80)
LENGTH = {"chains": 2, "warmup": 20, "draws": 6, "thin": 3, "random_state": 0}


def target_of(model, X, y, covariates=None):
    return ImageSampler.for_study(model._read_study(X, y, covariates), model).target


def target(device="cpu", images=X):
    return target_of(SVNNRegressor(device=device), images, Y)


def imitate_capture(function, generator):
    """Like a CUDA graph, this runs the function first, and can then only repeat it on the same memory."""
    function()
    return function


@pytest.mark.parametrize("backend", [SGHMC(), SGHMC(step_scale=0.5), SGLD()], ids=str)
def test_replayed_steps_give_the_draws_of_eager_ones(backend, monkeypatch):
    eager, made = sample(target(), backend, **LENGTH), []
    monkeypatch.setattr("pyrogrove.inference.replay._capture", imitate_capture)
    monkeypatch.setattr("pyrogrove.inference.loop.replay_of", lambda *a: made.append(1) or record(*a))
    replayed = sample(target(), backend, **LENGTH)
    assert made == [1] and replayed.draws.equals(eager.draws) and replayed.stats.equals(eager.stats)


def test_only_fixed_transitions_are_replayable():
    assert SGHMC().replayable and not SGHMC(schedule=Cyclical()).replayable and not NUTS().replayable


def grouped_target(family, device="cpu"):
    counts = Y if family == "student_t" else np.round(np.exp(Y / 4))
    y = pd.DataFrame({"time": 1 + counts, "event": X[:, 0] < 1}) if family == "survival" else counts
    y = 1 / (1 + np.exp(-Y)) if family == "beta" else y
    model = SVNNRegressor(family=family, random_effects=0, device=device)
    with warnings.catch_warnings(action="ignore"):
        return target_of(model, X, y, np.arange(80) % 7)


@pytest.mark.parametrize("family", [None, *FAMILIES])
def test_a_step_without_the_output_layer_never_reads_the_device(family):
    meta, generator = (
        (grouped_target(family) if family else target()).to(torch.device("meta")),
        torch.Generator(),
    )
    state = SGHMC().start(meta, meta.initial(2, generator), generator)
    for t in range(3):
        state = SGHMC().step(state, meta, t, 2, generator)
    assert meta.recorded(state.position, generator).device.type == "meta"


def test_a_device_whose_gradient_differs_gives_a_warning(monkeypatch):
    """The CPU plays the GPU under another name, and its arithmetic is made wrong by a hundredth."""
    move = ModelTarget.to

    def spoilt(self, device):
        moved = move(self, torch.device("cpu"))
        moved.y = 1.01 * moved.y
        return moved

    monkeypatch.setattr("pyrogrove.fitting.images.resolve_device", lambda *_: torch.device("meta"))
    monkeypatch.setattr(ModelTarget, "to", lambda self, _: move(self, torch.device("cpu")))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        SVNNRegressor(progress=False, **LENGTH).fit(X, Y)
    monkeypatch.setattr(ModelTarget, "to", spoilt)
    with pytest.warns(RuntimeWarning, match="differs from the CPU's"), pytest.warns(ConvergenceWarning):
        model = SVNNRegressor(progress=False, **LENGTH).fit(X, Y)
    assert "device_differs" in [problem.kind for problem in model.diagnostics().attrs["problems"]]


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 1e4])
def test_the_gpus_gradient_is_the_cpus_even_on_raw_intensities(offset):
    assert gradient_error(target("cuda", X + offset), target("cpu", X + offset)) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_the_gpus_gradient_is_the_cpus_for_each_family_with_random_intercepts(family):
    assert gradient_error(grouped_target(family, "cuda"), grouped_target(family)) < 1e-4


@pytest.mark.gpu
def test_a_cuda_graph_makes_the_eager_steps():
    there, generator = target("cuda"), torch.Generator("cuda").manual_seed(0)
    state = eager = SGHMC().start(there, there.initial(2, generator), generator)
    before, replay = generator.get_state(), replay_of(SGHMC(), there, state, generator)
    for _ in range(5):
        eager = SGHMC().transition(eager, there, generator)
    generator.set_state(before)
    torch.testing.assert_close(replay(state, 5).position, eager.position, rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("inference", "length"),
    [
        ("auto", {}),
        ("sgld", {"warmup": 1500}),
        ("psgld", {"warmup": 900}),
        (HMC(max_steps=12), {"chains": 1, "warmup": 50, "draws": 80}),
        (NUTS(max_tree_depth=3), {"chains": 1, "warmup": 50, "draws": 80}),
        ("svi", {"warmup": 700}),
        ("map", {"warmup": 700}),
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
    assert model.extend(images, Y[:30] > 0).draws_.sizes["draw"] == 12
