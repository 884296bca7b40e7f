"""Simulation-based calibration (Talts et al. 2018).

Parameters and outcomes come from the Pyro program, and all the data sets are fitted side by side, each with four
chains and its own tuning. Under a right sampler, the true value's rank among the draws is uniform. The lean is the
ranks' mean normal score, which is about the posterior's offset in its own deviations, with the other sign.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from harness import cached, each, main, show
from pyro import poutine
from pyro.infer import Predictive
from scipy import stats
from wrong_noise import WrongNoise

from pyrogrove.estimators.image_budget import automatic_length, first_length
from pyrogrove.inference import SGHMC, sample
from pyrogrove.inference.targets import MarginalTarget, ModelTarget, NonCentredTarget
from pyrogrove.models import SVNN, Bernoulli, Gaussian, Images, SpatialPrior
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import NegativeBinomial, Ordinal, Poisson, StudentT, Survival
from pyrogrove.models.spatial.diffuse import Diffuse
from pyrogrove.utils.workers import one_thread

CHAINS = 4
OUTCOMES = {"continuous": Gaussian(), "binary": Bernoulli()}
FAMILIES = {
    "student_t": StudentT(),
    "ordinal": Ordinal(),
    "poisson": Poisson(3.0),
    "negative_binomial": NegativeBinomial(3.0),
    "survival": Survival(),
    "random intercepts": Gaussian(),
}
#: With uneven voxels and a diffuse effect, on more voxels than rows. A warped outcome is the first, once it is warped.
DIFFUSE = {
    "diffuse, continuous": Gaussian(),
    "diffuse, binary": Bernoulli(),
    "diffuse, ordinal": Ordinal(),
    "repeated scans": Gaussian(),
}
#: Steps a third as long have far less bias, so their lean on the same data sets is that of chance.
SAMPLERS = {"default": SGHMC(), "short steps": SGHMC(step_scale=0.1), "wrong noise": WrongNoise()}
RUNS = [("default", outcome, rows) for outcome in OUTCOMES for rows in (25, 100)]
RUNS += [("short steps", "continuous", rows) for rows in (25, 100)]
RUNS += [("wrong noise", outcome, 25) for outcome in OUTCOMES]


@cached
def ranks(sampler, outcome, rows, data_sets):
    """At the length where a default fit first looks at its chains, which is the shortest that it runs."""
    rng, voxels = np.random.default_rng(rows), 30 if outcome in DIFFUSE else 12
    images = Images.of(rng.standard_normal((rows, voxels), dtype=np.float32))
    prior = SpatialPrior.on(np.ones(voxels, bool), units=3)
    likelihood, grouped = (
        (OUTCOMES | FAMILIES | DIFFUSE)[outcome],
        outcome in ("random intercepts", "repeated scans"),
    )
    path, intercepts = None, Intercepts((5,)) if grouped else None
    if outcome in DIFFUSE:
        prior = replace(prior, gains=rng.uniform(0.5, 2, voxels))
        path = Diffuse.of(images, prior.gains, 1, likelihood.typical_scale)
        path = path.split_by(-1, np.arange(rows) % 5, images) if grouped else path
    model = SVNN(prior, likelihood, prior.image_scale(images), intercepts=intercepts, diffuse=path)
    inputs = [images, *[torch.arange(rows)[:, None] % 5.0] * grouped]
    with poutine.seed(rng_seed=rows):
        truth = Predictive(model, num_samples=data_sets, parallel=True)(*inputs)
    y = truth.pop("y")
    if outcome == "survival":
        ends = torch.tensor(rng.lognormal(0.5, size=y.shape), dtype=y.dtype)
        y = torch.where(y < ends, y, -ends)
    kind = {Gaussian: MarginalTarget, Bernoulli: ModelTarget}.get(type(likelihood), NonCentredTarget)
    target = kind(model, inputs, y[0]).with_outcomes(y)
    length = first_length(automatic_length(SGHMC.default_length, rows).warmup, target, CHAINS)
    with one_thread():
        run = sample(target, SAMPLERS[sampler], chains=CHAINS * data_sets, random_state=0, **length._asdict())

    def quantities(latent, y):
        names = (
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
        found = {name: latent[f"{name}_z"].view(len(y), -1)[:, 0] for name in names if f"{name}_z" in latent}
        if model.diffuse:
            found["diffuse_weight"] = latent["diffuse_z"][:, -1, 0]
        predictor = model.predictor(latent, *inputs)
        density = model.likelihood.log_prob(predictor.double(), latent, y).sum(1)
        return found | {"fitted": predictor[:, 0, 0], "log_likelihood": density}

    true = quantities({name: x.squeeze(1) for name, x in truth.items()}, y)
    below = dict.fromkeys(true, 0)
    for draw in range(length.draws):
        latent = {name: torch.tensor(x.values[:, draw]) for name, x in run.draws.items()}
        for name, x in quantities(latent, y.repeat_interleave(CHAINS, dim=0)).items():
            below[name] += (x.view(-1, CHAINS) < true[name][:, None]).sum(1).numpy()
    return pd.DataFrame(
        {k: (x + rng.random(data_sets)) / (CHAINS * length.draws + 1) for k, x in below.items()}
    )


def calibration(args, runs=RUNS):
    count = len(args.seeds(200))
    tables = dict(zip(runs, each(args, ranks, [(*run, count) for run in runs]), strict=True))
    lean = {run: table.apply(lambda x: stats.norm.ppf(x).mean()) for run, table in tables.items()}
    show(f"The lean of {count} ranks, whose standard error is {count**-0.5:.2f}", pd.DataFrame(lean).T)
    p = {run: table.apply(lambda x: stats.kstest(x, "uniform").pvalue) for run, table in tables.items()}
    show("p-values of a Kolmogorov–Smirnov test of uniform ranks", pd.DataFrame(p).T)


def families(args):
    calibration(args, [("default", family, 25) for family in args.methods or FAMILIES])


def diffuse(args):
    calibration(args, [("default", outcome, 25) for outcome in args.methods or DIFFUSE])


if __name__ == "__main__":
    main(__doc__, calibration, families, diffuse)
