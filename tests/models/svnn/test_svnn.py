"""The Pyro program, and the fast path held equal to it."""

from itertools import product

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from scipy.ndimage import gaussian_filter

from pyrogrove.inference import NUTS, SGHMC, SGLD
from pyrogrove.inference.state import flatten
from pyrogrove.inference.targets import ModelTarget, NonCentredTarget
from pyrogrove.models import SVNN, Bernoulli, Categorical, Gaussian, Images, Poisson, SpatialPrior
from pyrogrove.models import ModifiedSquaredExponential as Hermite
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import NegativeBinomial, Ordinal, StudentT, Survival
from pyrogrove.models.likelihoods.beta import Beta
from pyrogrove.models.spatial import fused
from pyrogrove.models.spatial.small_products import multiply, padded
from pyrogrove.models.spatial.tables import table_nodes
from pyrogrove.models.svnn.model import VolumeScale
from pyrogrove.utils.cores import using_cores

ROWS = 17
LIKELIHOODS = {
    "gaussian": (Gaussian(), lambda rng: rng.normal(size=ROWS)),
    "logit": (Bernoulli(), lambda rng: rng.integers(2, size=ROWS)),
    "probit": (Bernoulli("probit"), lambda rng: rng.integers(2, size=ROWS)),
    "categorical": (Categorical(3), lambda rng: rng.integers(3, size=ROWS)),
    "poisson": (Poisson(2.0), lambda rng: rng.poisson(2, size=ROWS)),
}
FAMILIES = {
    "student_t": (StudentT(), lambda rng: rng.standard_t(2, size=ROWS)),
    "ordinal": (Ordinal(), lambda rng: rng.integers(5, size=ROWS)),
    "negative_binomial": (NegativeBinomial(2.0), lambda rng: rng.geometric(0.3, size=ROWS) - 1),
    "beta": (Beta(0.3), lambda rng: rng.beta(2, 4, size=ROWS)),
    "survival": (Survival(0.4), lambda rng: rng.lognormal(size=ROWS) * rng.choice([-1, 1], ROWS)),
}
OPTIONS = {
    "default": {},
    "covariates": {"covariates": 2},
    "lesion volume": {"covariates": 3, "volume": VolumeScale(2)},
    "tanh": {"activation": "tanh", "covariates": 1},
    "sigmoid, dense": {"activation": "sigmoid", "dense_layers": (4, 2)},
    "linear": {"activation": None},
    "random intercepts": {"covariates": 1, "intercepts": Intercepts((3, 5))},
    "fixed prior": {"prior": {"length_scale": 2.0, "prior_inclusion": 0.6}},
    "hermite": {"prior": {"kernel": Hermite(0.01, 3, 6), "threshold": 1.0}},
    "sparse images": {"density": 0.05},
    "three axes": {"shape": (4, 3, 5)},
    "one axis": {"shape": (40,)},
    "one axis, hermite": {"shape": (40,), "prior": {"kernel": Hermite(0.01, 3, 6), "threshold": 1.0}},
}


def build(outcome="gaussian", prior=None, density=1.0, shape=(7, 6), dtype=np.float64, **network):
    rng = np.random.default_rng(0)
    likelihood, draw = (LIKELIHOODS | FAMILIES)[outcome]
    mask = rng.random(shape) < 0.8
    voxels = (3 + rng.normal(size=(ROWS, mask.sum()))) * (rng.random((ROWS, mask.sum())) < density)
    images = Images.of(voxels.astype(dtype))
    assert (images.sparse is None) == (density == 1)
    units = 3 if network.get("activation", "relu") else likelihood.outputs
    spatial = SpatialPrior.on(mask, units=units, **(prior or {}))
    model = SVNN(spatial, likelihood, 0.2 * spatial.image_scale(images), **network)
    inputs = [images] + [torch.tensor(rng.normal(size=(ROWS, model.covariates)).astype(dtype))] * bool(
        model.covariates
    )
    if model.intercepts:
        levels = rng.integers(model.intercepts.levels, size=(ROWS, 2))
        inputs[1] = torch.cat([inputs[1], torch.tensor(levels.astype(dtype))], dim=1)
    return model, inputs, torch.tensor(draw(rng).astype(dtype))


@pytest.mark.parametrize("rows", [None, torch.tensor([3, 0, 11, 7, 16])], ids=["all rows", "minibatch"])
@pytest.mark.parametrize(
    ("outcome", "options"),
    [*product(LIKELIHOODS, OPTIONS), *product(FAMILIES, ["default", "linear", "random intercepts"])],
)
def test_fast_path_equals_pyros_log_joint(outcome, options, rows, monkeypatch):
    model, inputs, y = build(outcome, **OPTIONS[options])
    target = ModelTarget(model, inputs, y)
    position = target.noise((3, target.size), torch.Generator().manual_seed(1))
    values, gradients = target.value_and_gradient(position, rows)

    # Pyro's side takes plain autograd through the dense product, so that it shares no derivative with ours.
    monkeypatch.setattr(SpatialPrior, "project", SpatialPrior.project_densely)
    for chain, value, gradient in zip(position, values, gradients, strict=True):
        chain = chain.clone().requires_grad_()
        trace = poutine.trace(poutine.condition(model, target.split(chain))).get_trace(
            *inputs, y=y, rows=rows
        )
        log_joint = trace.log_prob_sum()
        torch.testing.assert_close(value, log_joint.detach())
        torch.testing.assert_close(gradient, torch.autograd.grad(log_joint, chain)[0])


@pytest.mark.parametrize("options", ["default", "linear", "random intercepts", "tanh", "lesion volume"])
@pytest.mark.parametrize("outcome", [*FAMILIES, "poisson"])
def test_the_non_centred_form_is_a_change_of_variables(outcome, options, monkeypatch):
    """The density that the chains see is the model's own times the Jacobian, and so is its gradient."""
    model, inputs, y = build(outcome, **OPTIONS[options])
    plain, target = ModelTarget(model, inputs, y), NonCentredTarget(model, inputs, y)
    position = target.initial(2, torch.Generator().manual_seed(1))
    values, gradients = target.value_and_gradient(position)

    monkeypatch.setattr(SpatialPrior, "project", SpatialPrior.project_densely)
    for chain, value, gradient in zip(position, values, gradients, strict=True):

        def log_density(z):
            whole = target.recorded(z[None], None)
            rest, output = z.split([len(z) - (terms := target.split(z)["output_z"].numel()), terms])
            # The output layer is affine in its new coordinates, and nothing else depends on them.
            moved = torch.cat([rest.expand(terms, -1), output + torch.eye(terms)], dim=1)
            columns = target.recorded(moved, None) - whole
            trace = poutine.trace(poutine.condition(model, plain.split(whole[0]))).get_trace(*inputs, y=y)
            return trace.log_prob_sum() + torch.logdet(columns @ columns.T) / 2

        expected = log_density(chain := chain.clone().requires_grad_())
        torch.testing.assert_close(value, expected.detach())
        torch.testing.assert_close(gradient, torch.autograd.grad(expected, chain)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("outcome", ["gaussian", "logit", "categorical", "poisson", *FAMILIES])
def test_a_row_with_a_weight_counts_as_so_many_rows(outcome):
    model, (images,), y = build(outcome)
    target = ModelTarget(model, [images], y)
    position, rows = target.initial(2, torch.Generator().manual_seed(0)), torch.tensor([4, 9, 9, 9])
    torch.testing.assert_close(
        model.likelihood_gradient(position, images[rows[:2]], y=y[rows[:2]], weights=y.new_tensor([1, 3])),
        model.likelihood_gradient(position, images[rows], y=y[rows]),
    )


def test_the_predictor_is_equations_3_and_7():
    model, (images, covariates), _ = build(prior={"length_scale": 2.0, "threshold": 0.8}, covariates=2)
    trace = poutine.trace(poutine.seed(model, 0)).get_trace(images, covariates)
    z = {name: trace.nodes[name]["value"].numpy() for name in model.sites}
    basis = np.kron(*(factor[0] for factor in model.prior.basis.factors))[model.prior.basis.index]
    field = basis @ z["coefficients"].T
    grid = np.linspace(-9, 9, 200_001)
    deviation = np.sqrt(np.average(np.maximum(abs(grid) - 0.8, 0) ** 2, weights=np.exp(-(grid**2) / 2)))
    weights = np.sign(field) * np.maximum(abs(field) - 0.8, 0) / deviation
    X = images.values.numpy().T
    sigma_b, sigma_zeta = (
        np.log1p(np.exp(0.7 * z[name])) / 0.7 for name in ("input_scale_z", "output_scale_z")
    )
    hidden = np.maximum(sigma_b * model.image_scale * (X - X.mean(0)) @ weights + 0.5 * z["bias_z"], 0)
    expected = (
        sigma_zeta * hidden @ z["output_weight_z"][0] / np.sqrt(3) + (1 + sigma_zeta) * z["intercept_z"]
    )
    expected += covariates.numpy() @ z["covariate_z"][0]
    np.testing.assert_allclose(trace.nodes["y"]["fn"].mean, expected, rtol=1e-5, atol=1e-6)


def test_groups_of_chains_threads_and_storage_order_change_nothing(monkeypatch):
    model, (images,), y = build(dtype=np.float32)
    target = ModelTarget(model, [images], y)
    position = target.initial(4, torch.Generator().manual_seed(0))
    together = target.value_and_gradient(position), model.likelihood_gradient(position, images, y=y)
    monkeypatch.setattr(fused, "_GROUP_SIZE", 1)
    monkeypatch.setattr("pyrogrove.models.svnn.compiled._SHARED_NUMBERS", 1)
    monkeypatch.setattr("pyrogrove.models.spatial.images._LARGEST_COPY", 0)
    by_row = np.ascontiguousarray(images.values.numpy().T)
    uncopied = Images.of(by_row)
    assert np.shares_memory(uncopied.values.numpy(), by_row)
    target = ModelTarget(model, [uncopied], y)
    with using_cores(2):
        apart = target.value_and_gradient(position)
    assert len(target.compiled(4)) == 4
    torch.testing.assert_close((apart, model.likelihood_gradient(position, uncopied, y=y)), together)
    torch.testing.assert_close(apart, target.value_and_gradient(position), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_products_equal_numpys_and_write_nothing_else(dtype):
    rng = np.random.default_rng(0)
    for rows, terms, columns in product((0, 1, 6, 13), (0, 1, 9), (1, 15, 16, 35)):
        left, right = rng.normal(size=(terms, rows)).astype(dtype).T, padded((terms, columns), dtype)
        right[:], frame = rng.normal(size=right.shape), np.full((rows + 2, columns + 20), 7, dtype)
        expected = frame.copy()
        expected[1:-1, 1 : 1 + columns] = left @ right
        multiply(frame[1:-1, 1 : 1 + columns], left, right)
        np.testing.assert_allclose(frame, expected, atol=1e-5)


def test_a_batch_keeps_its_scratch_until_its_gradient_is_taken(monkeypatch):
    model, (images,), y = build()
    target = ModelTarget(model, [images], y)
    latent = target.split(target.initial(2, torch.Generator().manual_seed(0)))
    coefficients = latent["coefficients"].requires_grad_()

    def gradient_of_two_batches():
        first, second = (model.prior.project(latent, images[torch.arange(k, k + 5)]) for k in (0, 5))
        return torch.autograd.grad((first + 2 * second).sum(), coefficients)

    gathered = [gradient_of_two_batches() for _ in range(2)]
    monkeypatch.setattr(fused, "_LARGEST_BATCH", 0)
    torch.testing.assert_close(gathered, [gradient_of_two_batches()] * 2)


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("outcome", ["gaussian", "categorical"])
def test_pyros_predictive_runs_the_program(outcome, parallel):
    model, inputs, _ = build(outcome, covariates=1)
    with torch.random.fork_rng():
        assert Predictive(model, num_samples=5, parallel=parallel)(*inputs)["y"].shape == (5, ROWS)


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("sampler", [SGHMC(), SGLD()])
def test_a_langevin_step_never_reads_the_device(sampler, batch_size, monkeypatch):
    """Tensors on the meta device hold no values, so any copy to the host, or CPU tensor among them, raises."""
    monkeypatch.setattr("pyrogrove.inference.targets.resolve_device", torch.device)
    model, inputs, y = build(dtype=np.float32, covariates=1)
    target, generator = ModelTarget(model, inputs, y, batch_size, "meta"), torch.Generator()
    state = sampler.start(target, target.initial(2, generator), generator)
    for t in range(3):
        state = sampler.step(state, target, t, 2, generator)
    assert {x.device.type for x in flatten(state).values()} == {"meta"}
    if batch_size is None:  # Pyro's NUTS does read it, which shows that this test can fail
        with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
            NUTS().step(NUTS().start(target, flatten(state)["position"], generator), target, 0, 1, generator)


@pytest.mark.parametrize("z", [-2.0, 0.0, 2.0])
def test_the_inputs_have_about_unit_variance_at_every_length_scale(z):
    noise = np.random.default_rng(0).normal(size=(60, 20, 20))
    images = Images.of(gaussian_filter(noise, (0, 3, 3), mode="wrap").reshape(60, -1))
    prior = SpatialPrior.on(np.ones((20, 20), bool), units=8, threshold=1.5)
    scales = prior.image_scale(images)
    assert scales[0] > 3 * scales[-1]
    generator = torch.Generator().manual_seed(1)
    latent = {
        "coefficients": torch.randn(100, 8, prior.basis.size, generator=generator, dtype=torch.float64),
        "length_scale_z": torch.full((100,), z, dtype=torch.float64),
    }
    scale = np.interp(z, table_nodes(len(scales), prior.basis.reach), scales)
    assert float(scale * prior.project(latent, images).std()) == pytest.approx(1, abs=0.25)


def test_the_program_refuses_inputs_that_do_not_match_it():
    model, (images,), _ = build()
    with pytest.raises(ValueError, match="voxels, and the images have 100"):
        model(Images.of(np.ones((ROWS, 100))))
    with pytest.raises(ValueError, match="0 covariates, and 2 came"):
        model(images, torch.ones(ROWS, 2))
    with pytest.raises(ValueError, match="images, voxels"):
        Images.of(np.ones((ROWS, 7, 6)))
    with pytest.raises(ValueError, match="boolean array"):
        SpatialPrior.on("mask.nii.gz")
    with pytest.raises(ValueError, match="'logit' or 'probit'"):
        Bernoulli("logistic")
