"""Simulation-based calibration (Talts et al. 2018).

Parameters and data come from the Pyro program. Under a right sampler, the true value's rank among the draws is
uniform; each p-value is of a Kolmogorov–Smirnov test of that.
"""

import numpy as np
import pandas as pd
import torch
from harness import cached, each, main, show
from pyro import poutine
from scipy import stats
from wrong_noise import WrongNoise

from pyrogrove.inference import NUTS, SGHMC, sample
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.inference.workers import one_thread
from pyrogrove.models import SVNN, Gaussian, Images, SpatialPrior

LANGEVIN = {"chains": 4, "draws": 10, "thin": 120}
SAMPLERS = {
    "default": (SGHMC(), LANGEVIN),
    "nuts": (NUTS(max_tree_depth=5), {"chains": 1, "warmup": 50, "draws": 20, "thin": 2}),
    "wrong noise": (WrongNoise(), LANGEVIN),
}
#: The sampler, the rows of a data set and the number of data sets. The default takes its full step from 100 rows.
RUNS = [("default", 25, 40), ("default", 100, 60), ("nuts", 25, 25), ("wrong noise", 25, 25)]


@cached
def ranks(network, sampler, rows, seed):
    rng = np.random.default_rng(seed)
    images = Images.of(rng.standard_normal((rows, 12), dtype=np.float32))
    prior = SpatialPrior.on(np.ones(12, bool), units=3 if network == "SV-NN" else 1)
    model = SVNN(prior, Gaussian(), prior.image_scale(images), "relu" if network == "SV-NN" else None)
    nodes = poutine.trace(poutine.seed(model, seed)).get_trace(images).nodes
    y, (backend, length) = nodes["y"]["value"], SAMPLERS[sampler]
    with one_thread():
        draws = sample(ModelTarget(model, [images], y), backend, random_state=seed, **length).draws
    latent = {
        k: torch.cat([nodes[k]["value"][None], torch.tensor(draws[k].values).flatten(0, 1)])
        for k in model.sites
    }
    quantities = {name: latent[f"{name}_z"] for name in ("noise", "length_scale", "inclusion")}
    quantities["fitted"] = model.predictor(latent, images)[:, 0, 0]
    quantities["log_likelihood"] = model.log_likelihood(latent, images, y=y).sum(1)
    return {name: (float((x[1:] < x[0]).sum()) + rng.random()) / len(x) for name, x in quantities.items()}


def calibration(args):
    results = {}
    for network in ("SV-NN", "STGP"):
        for sampler, rows, count in RUNS:
            calls = [(network, sampler, rows, seed) for seed in args.seeds(count)]
            table = pd.DataFrame(each(args, ranks, calls))
            results[network, sampler, rows, len(table)] = table.apply(
                lambda x: stats.kstest(x, "uniform").pvalue
            )
    show("p-values of uniform ranks, by model, sampler, rows and data sets", pd.DataFrame(results).T)


if __name__ == "__main__":
    main(__doc__, calibration)
