"""The ranks of simulation-based calibration (Talts et al. 2018), for sbc.py and for tests/statistical.

Parameters and outcomes are drawn from a model's Pyro program, and the sampler fits each simulated data set. If the
sampler is right, the rank of a true value among its posterior draws is uniform.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from pyro import poutine
from pyro.infer import Predictive
from scipy import stats

from pyrogrove.fitting.run_length import automatic_length, first_length
from pyrogrove.inference import SGHMC, sample
from pyrogrove.inference.targets import MarginalTarget, ModelTarget, NonCentredTarget
from pyrogrove.inference.trees.chains import sample_trees
from pyrogrove.models import SVNN, Bernoulli, Gaussian, Images, SpatialPrior
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Survival
from pyrogrove.models.spatial.diffuse import Diffuse
from pyrogrove.utils.workers import one_thread

#: The sites that are ranked, where a model has them. Of a site with several values, the first is ranked.
SITES = (
    "noise",
    "output_scale",
    "length_scale",
    "inclusion",
    "freedom",
    "gap",
    "shape",
    "group_scale",
    "diffuse_scale",
)
GROUPS = 5


def rank_bias(ranks):
    """The mean normal score of each column of ranks.

    Under a right sampler it is normal, with mean 0 and variance 1 / len(ranks). Otherwise it is about the distance
    from the draws up to the truth, in posterior standard deviations.
    """
    return ranks.apply(lambda column: stats.norm.ppf(column).mean())


def uniformity(ranks):
    """The p-value of a Kolmogorov–Smirnov test that each column of ranks is uniform."""
    return ranks.apply(lambda column: stats.kstest(column, "uniform").pvalue)


def randomised_rank(draws, truth, rng):
    """The rank of each `truth` among its line of `draws`, between 0 and 1. Ties are broken at random."""
    below, tied = (draws < truth[:, None]).sum(1), (draws == truth[:, None]).sum(1)
    return (below + (tied + 1) * rng.random(len(truth))) / (draws.shape[1] + 1)


def small_svnn(likelihood, rows, rng, diffuse=False, grouped=False, linear=False):
    """An SV-NN of three units, or its `linear` case, the STGP; and its inputs.

    A `diffuse` effect comes with uneven gains and more voxels than 25 rows. `grouped` rows get random intercepts.
    """
    voxels = 30 if diffuse else 12
    images = Images.of(rng.standard_normal((rows, voxels), dtype=np.float32))
    prior = SpatialPrior.on(np.ones(voxels, bool), units=1 if linear else 3)
    inputs, intercepts, effect = [images], None, None
    if diffuse:
        prior = replace(prior, gains=rng.uniform(0.5, 2, voxels))
        effect = Diffuse.of(images, prior.gains, 1, likelihood.typical_scale)
    if grouped:
        inputs.append(torch.arange(rows)[:, None] % float(GROUPS))
        intercepts = Intercepts((GROUPS,))
    if diffuse and grouped:
        effect = effect.split_by(-1, np.arange(rows) % GROUPS, images)
    activation = None if linear else "relu"
    model = SVNN(
        prior, likelihood, prior.image_scale(images), activation, intercepts=intercepts, diffuse=effect
    )
    return model, inputs


def svnn_ranks(likelihood, sampler, rows, data_sets, chains=4, **design):
    """Ranks (data sets, quantities) after the shortest run that a default fit makes.

    The data sets are fitted as further chains of one run, but each tunes its own step sizes. `design` goes to
    `small_svnn`.
    """
    rng = np.random.default_rng(rows)
    model, inputs = small_svnn(likelihood, rows, rng, **design)
    with poutine.seed(rng_seed=rows):
        truth = Predictive(model, num_samples=data_sets, parallel=True)(*inputs)
    y = truth.pop("y")
    if isinstance(likelihood, Survival):  # a censored time is coded as negative
        follow_up = torch.tensor(rng.lognormal(0.5, size=y.shape), dtype=y.dtype)
        y = torch.where(y < follow_up, y, -follow_up)
    kind = {Gaussian: MarginalTarget, Bernoulli: ModelTarget}.get(type(likelihood), NonCentredTarget)
    target = kind(model, inputs, y[0]).with_outcomes(y)
    length = first_length(SGHMC(), automatic_length(SGHMC.default_length, rows).warmup, target, chains)
    with one_thread():
        run = sample(target, sampler, chains=chains * data_sets, random_state=0, **length._asdict())

    def quantities(latent, y):
        found = {name: latent[f"{name}_z"].view(len(y), -1)[:, 0] for name in SITES if f"{name}_z" in latent}
        if model.diffuse:
            found["diffuse_weight"] = latent["diffuse_z"][:, -1, 0]
        predictor = model.predictor(latent, *inputs)
        found["fitted"] = predictor[:, 0, 0]
        found["log_likelihood"] = likelihood.log_prob(predictor.double(), latent, y).sum(1)
        return {name: values.numpy().reshape(data_sets, -1) for name, values in found.items()}

    true = quantities({name: site.squeeze(1) for name, site in truth.items()}, y)
    drawn = []
    for draw in range(length.draws):
        latent = {name: torch.tensor(site.values[:, draw]) for name, site in run.draws.items()}
        drawn.append(quantities(latent, y.repeat_interleave(chains, dim=0)))
    return pd.DataFrame(
        {name: randomised_rank(np.hstack([x[name] for x in drawn]), true[name][:, 0], rng) for name in true}
    )


def tree_ranks(model, rows, data_sets, fitted_model=None):
    """Ranks (data sets, quantities) of the tree sampler, for `BayesianTrees` with one shared noise.

    The data come from `model`. The sampler fits `fitted_model`, if a test wants the two to differ.
    """
    rng = np.random.default_rng(rows)
    x = rng.uniform(size=(rows, 3))
    with poutine.seed(rng_seed=rows):
        traces = [_possible_trace(model, torch.tensor(x)) for _ in range(data_sets)]

    def quantities(y, fitted, noise, splits):
        density = stats.norm.logpdf(y, fitted, noise[..., None]).sum(-1)
        return {"noise": noise, "fitted": fitted[..., 0], "splits": splits, "log_likelihood": density}

    true, drawn = [], []
    for trace in traces:
        sites = trace.nodes
        y, fitted = sites["y"]["value"].numpy(), sites["y"]["fn"].mean.numpy()
        splits = sum(name.endswith("/cut") for name in sites)
        true.append(quantities(y, fitted, sites["variance"]["value"].sqrt().numpy(), splits))
        chain = sample_trees(fitted_model or model, x, y, warmup=2000, draws=100, thin=50, seed=rng)
        drawn.append(quantities(y, chain.fitted, chain.noise, chain.forest.split_counts(3).sum(1)))
    true, drawn = ({name: np.array([x[name] for x in found]) for name in found[0]} for found in (true, drawn))
    return pd.DataFrame({name: randomised_rank(drawn[name], true[name], rng) for name in true})


def _possible_trace(model, x):
    """A draw from the trees' prior, by rejection: the program states its smallest leaf as a factor."""
    while True:
        trace = poutine.trace(model).get_trace(x)
        if trace.log_prob_sum().isfinite():
            return trace
