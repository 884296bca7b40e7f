"""Simulation-based calibration of the samplers, on small SV-NNs and sums of trees.

sbc_ranks.py has the method. tests/statistical runs a short form of it with every change.
"""

import pandas as pd
from harness import cached, each, main, show
from sbc_ranks import rank_bias, svnn_ranks, tree_ranks, uniformity
from wrong_noise import WrongNoise

from pyrogrove.inference import SGHMC
from pyrogrove.models import BayesianTrees, Bernoulli, Gaussian
from pyrogrove.models.likelihoods import NegativeBinomial, Ordinal, Poisson, StudentT, Survival

OUTCOMES = {"continuous": Gaussian(), "binary": Bernoulli()}
FAMILIES = {
    "student_t": StudentT(),
    "ordinal": Ordinal(),
    "poisson": Poisson(3.0),
    "negative_binomial": NegativeBinomial(3.0),
    "survival": Survival(),
    "random intercepts": Gaussian(),
}
#: These have a diffuse effect. A warped outcome needs no case of its own: given its warp, it is continuous.
DIFFUSE = {
    "diffuse, continuous": Gaussian(),
    "diffuse, binary": Bernoulli(),
    "diffuse, ordinal": Ordinal(),
    "repeated scans": Gaussian(),
}
#: Steps a third as long have far less bias, so any rank bias that they show on the same data sets is chance.
SAMPLERS = {"default": SGHMC(), "short steps": SGHMC(step_scale=0.1), "wrong noise": WrongNoise()}
RUNS = [("default", outcome, rows) for outcome in OUTCOMES for rows in (25, 100)]
RUNS += [("short steps", "continuous", rows) for rows in (25, 100)]
RUNS += [("wrong noise", outcome, 25) for outcome in OUTCOMES]


@cached
def ranks(sampler, outcome, rows, data_sets):
    likelihood = (OUTCOMES | FAMILIES | DIFFUSE)[outcome]
    grouped = outcome in ("random intercepts", "repeated scans")
    return svnn_ranks(
        likelihood, SAMPLERS[sampler], rows, data_sets, diffuse=outcome in DIFFUSE, grouped=grouped
    )


def show_calibration(tables, data_sets):
    bias = pd.DataFrame({run: rank_bias(table) for run, table in tables.items()})
    show(f"The rank bias over {data_sets} data sets; its standard error is {data_sets**-0.5:.2f}", bias.T)
    p_values = pd.DataFrame({run: uniformity(table) for run, table in tables.items()})
    show("The p-values of a Kolmogorov–Smirnov test of uniform ranks", p_values.T)


def calibration(args, runs=RUNS):
    data_sets = len(args.seeds(200))
    tables = each(args, ranks, [(*run, data_sets) for run in runs])
    show_calibration(dict(zip(runs, tables, strict=True)), data_sets)


def families(args):
    calibration(args, [("default", family, 25) for family in args.methods or FAMILIES])


def diffuse(args):
    calibration(args, [("default", outcome, 25) for outcome in args.methods or DIFFUSE])


def trees(args):
    data_sets = len(args.seeds(1000))
    models = {f"{count} trees": BayesianTrees(count, min_samples_leaf=3) for count in (2, 5, 20)}
    tables = each(args, tree_ranks, [(model, 30, data_sets) for model in models.values()])
    show_calibration(dict(zip(models, tables, strict=True)), data_sets)


if __name__ == "__main__":
    main(__doc__, calibration, families, diffuse, trees)
