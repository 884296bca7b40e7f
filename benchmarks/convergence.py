"""How well the back ends sample the SV-NN's posterior, on the paper's simulation at n = 200."""

import time
import warnings

import arviz
import numpy as np
import pandas as pd
import pyro
import torch
from harness import cached, each, main, show
from simulation_fits import fit_simulation, split

from pyrogrove.analysis.effects import summarise
from pyrogrove.inference import SGHMC, SVI, Cyclical, PolynomialDecay, sample
from pyrogrove.inference.runs import label
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import SVNN, Bernoulli, Images, SpatialPrior
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.workers import one_thread

COLUMNS = [
    "error %",
    "r2",
    "coverage",
    "seconds",
    "steps",
    "r_hat fitted",
    "r_hat length_scale",
    "ess fitted",
]
FLAGS = ["dead", "diverged", "warned"]
BACK_ENDS = {
    "auto (sghmc)": {},
    "sghmc, decaying": {"inference": SGHMC(schedule=PolynomialDecay())},
    "sghmc, cyclical": {"inference": SGHMC(schedule=Cyclical(34))},
    "sghmc, batches of 50": {"batch_size": 50},
    "psgld": {"inference": "psgld"},
    "sgld": {"inference": "sgld"},
    "hmc": {"inference": "hmc", "chains": 2},
    "nuts": {"inference": "nuts"},
    "svi, mean field": {"inference": "svi"},
    "svi, low rank": {"inference": SVI(guide="low_rank")},
    "map": {"inference": "map"},
}


def defaults(args):
    for estimator in ("SVNNClassifier", "SVNNRegressor"):
        fits = pd.DataFrame(
            each(args, fit_simulation, [(estimator, s, 200, args.settings) for s in args.seeds(10)])
        )
        show(
            estimator,
            fits.filter([*COLUMNS, "false_share", "power", *FLAGS])
            .astype(float)
            .agg(["mean", "median", "min", "max"]),
        )


def back_ends(args):
    """Run each back end on the first data set. NUTS is the reference for the inclusion maps."""
    calls = [("SVNNClassifier", 0, 200, settings | args.settings) for settings in BACK_ENDS.values()]
    fits = pd.DataFrame(each(args, fit_simulation, calls), list(BACK_ENDS))
    reference = fits["inclusion"]["nuts"].ravel()
    fits["ess per second"] = fits["ess fitted"] / fits["seconds"]
    fits["correlation with nuts"] = [np.corrcoef(p.ravel(), reference)[0, 1] for p in fits["inclusion"]]
    fits["voxels above 0.95"] = [(p > 0.95).sum() for p in fits["inclusion"]]
    show(
        "Back ends",
        fits.filter([*COLUMNS, "ess per second", "correlation with nuts", "voxels above 0.95", *FLAGS]),
    )


def program(seed=0):
    X, y, *_ = split(seed, 200)
    images = Images.of(X.reshape(200, -1))
    prior = SpatialPrior.on(np.ones((30, 30), bool), units=8)
    return SVNN(prior, Bernoulli(), prior.image_scale(images)), images, torch.tensor(y, dtype=torch.float32)


@cached
def effective_sample_size(sampler, iterations):
    """The median over training rows of the fitted values' bulk ESS, and the CPU seconds with warm-up."""
    model, images, y = program()
    with one_thread(), pyro.poutine.seed(rng_seed=0):
        start = time.process_time()
        if sampler == "default":
            draws = sample(ModelTarget(model, [images], y), random_state=0).draws
        else:
            stock = pyro.infer.MCMC(pyro.infer.NUTS(model), iterations, iterations, disable_progbar=True)
            stock.run(images, y=y)
            draws = label(model.sites, stock.get_samples(group_by_chain=True))
        seconds = time.process_time() - start
        fitted = summarise(model, Outcome.of_classes(y.numpy(), len(y)), draws, [images])["fitted"]
    fitted = fitted.reshape(draws.sizes["chain"], -1, *fitted.shape[1:])
    wrong = fitted[:, :, np.arange(200), 1 - y.long().numpy()]  # the small probability keeps its digits
    with warnings.catch_warnings(action="ignore"):
        ess = np.median([arviz.ess(wrong[:, :, row]) for row in range(200)])
    return {"ess": ess, "seconds": seconds, "ess per second": ess / seconds}


def stock_nuts(args):
    rows = {
        name: effective_sample_size(name, 10 if args.quick else 100)
        for name in ("default", "stock Pyro NUTS")
    }
    table = pd.DataFrame(rows).T
    show("One Pyro program", table.assign(ratio=table["ess per second"] / table["ess per second"].iloc[1]))


if __name__ == "__main__":
    main(__doc__, defaults, back_ends, stock_nuts)
