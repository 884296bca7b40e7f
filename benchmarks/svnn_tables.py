"""Tables 1 to 4 and Figures 2 to 4 of Wu, Wu and Kang (2025), by the posterior mean and one set of defaults.

Among the peers, `BNNClassifier` is our own network, not the sparse network of the paper's BNN rows.
Figures go to out/.
"""

import numpy as np
import pandas as pd
from harness import OUT, each, main, show
from simulation_fits import fit_simulation
from table_fits import OURS, draw, fit_method

from pyrogrove.analysis.plots.maps import plot_maps
from pyrogrove.analysis.selection.fdr import select_fdr
from pyrogrove.datasets import Space
from pyrogrove.models.spatial.kernels import KERNELS

PEERS = ("logistic", "logistic, tuned", "RBF SVM", "RBF SVM, tuned", "CNN", "dense network", "BNNClassifier")
#: The linear model mixes several times as fast as the network, so it gets a quarter of the steps.
STGP_LENGTH = {"warmup": 400, "thin": 6}
MINIBATCHES = {"batch_size": 2048, "chains": 2, "warmup": 2400, "draws": 100, "thin": 120}
THRESHOLDS = (0.0, 1.0, 2.0, 3.0)
TABLE_1 = {20: 35.4, 50: 26.3, 100: 19.8, 200: 15.5}
A_CLASS = (10, 20, 30, 40, 50)
#: The paper's SV-NN errors at each number of images a class, and on all the data.
PAPER = {
    "mnist": {
        (3, 5): (14.8, 12.5, 10.1, 9.1, 8.7, 1.3),
        (3, 8): (13.3, 11.4, 9.5, 9.0, 8.6, 1.6),
        (4, 7): (4.6, 4.1, 3.6, 3.4, 3.0, 0.7),
        (4, 9): (14.6, 12.0, 10.1, 9.6, 8.7, 1.7),
    },
    "fashion": {
        (0, 2): (6.7, 6.5, 6.1, 5.8, 5.7, 3.0),
        (0, 6): (21.8, 21.6, 21.0, 20.5, 19.7, 13.6),
        (5, 7): (15.7, 13.3, 11.0, 10.0, 9.4, 1.9),
        (7, 9): (8.9, 8.4, 7.9, 7.5, 7.1, 2.5),
    },
}
#: The pair that is also fitted on all its images, and the paper's network for it.
FULL = {"mnist": ((4, 7), {}), "fashion": ((5, 7), {"hidden_units": 128, "dense_layers": (64,)})}


def cell(args, method, data, pair, n, settings=None, repeats=10):
    """Fit one cell of a table, with a row for each repeat. Every method gets the same training sets."""
    length = STGP_LENGTH if method == "STGP" else {}
    settings = length | (settings or {}) | args.settings if method in OURS else {}
    if data == "simulation" and method in OURS:  # the other benchmarks share these fits
        fit, given = fit_simulation, lambda seed: (OURS[method], seed, n, settings)
    else:
        fit, given = fit_method, lambda seed: (method, data, pair, n, seed, settings)
    return pd.DataFrame(each(args, fit, map(given, args.seeds(repeats))))


def methods(args, *more):
    return [name for name in (*OURS, *PEERS, *more) if not args.methods or name in args.methods]


def stability(fits, fdr=0.01):
    return np.mean([select_fdr(probability, fdr) for probability in fits["inclusion"]], axis=0)


def compare(fits):
    """Each method's mean over all cells, and its lead over the SV-NN with the error of that paired difference."""
    table = fits.groupby(level="method", sort=False).agg({"error %": "mean", "seconds": "sum"})
    table["CPU minutes"] = table.pop("seconds") / 60
    errors = fits["error %"].unstack("method")
    if "SV-NN" in errors:
        # One seed's training sets are nested, so the seeds are the independent units.
        differences = errors.sub(errors["SV-NN"], axis=0).groupby(level="seed").mean()
        table["minus SV-NN"], table["its standard error"] = differences.mean(), differences.sem()
        table["fits that warn"] = fits["warned"].astype(float).groupby(level="method").mean()
    return table


def table_1(args):
    cells = {(m, n): cell(args, m, "simulation", None, n) for m in methods(args, "SpaceNet") for n in TABLE_1}
    fits = pd.concat(cells, names=["method", "n", "seed"])
    table = fits["error %"].groupby(level=["method", "n"], sort=False).mean().unstack(sort=False)
    table.loc["paper"] = TABLE_1
    show("Table 1: test error % by training size", table)
    show("Over the four sizes", compare(fits))


def table_2(args):
    sweeps = {"threshold": THRESHOLDS, "hidden_units": (1, 3, 5, 10), "kernel": tuple(KERNELS)[1:]}
    changes = {("defaults", ""): {}} | {(name, x): {name: x} for name in sweeps for x in sweeps[name]}
    fits = {row: cell(args, "SV-NN", "simulation", None, 200, change) for row, change in changes.items()}
    table = (
        pd.concat(fits).groupby(level=[0, 1], sort=False).agg({"error %": ["mean", "std"], "seconds": "sum"})
    )
    show("Table 2: test error % at n = 200", table)
    learnt = stability(fits["defaults", ""])
    maps = {f"Threshold {x:g}": stability(fits["threshold", x]) for x in THRESHOLDS}
    maps |= {"Threshold learnt": learnt, "Stability above 0.6": learnt > 0.6}
    truth = fits["defaults", ""]["truth"][0]
    plot_maps(maps, Space(np.ones_like(truth)), truth).savefig(OUT / "simulation_stability.png", dpi=70)


def small_samples(args, data):
    cells = {
        (method, str(pair), n): cell(args, method, data, pair, n)
        for method in methods(args)
        for pair in PAPER[data]
        for n in A_CLASS
    }
    fits = pd.concat(cells, names=["method", "pair", "n", "seed"])
    table = fits["error %"].groupby(level=["method", "pair", "n"]).mean().unstack()
    for pair, printed in PAPER[data].items():
        table.loc[("paper", str(pair)), :] = printed[:-1]
    show(f"{data}: test error % by images a class", table)
    show("Mean of the four pairs", table.groupby(level="method").mean())
    show(f"Mean of the twenty cells (paper: {table.loc['paper'].mean(axis=None):.2f})", compare(fits))


def table_3(args):
    small_samples(args, "mnist")


def table_4(args):
    small_samples(args, "fashion")


def full_data(args):
    for data, (pair, network) in FULL.items():
        fits = {"SV-NN": cell(args, "SV-NN", data, pair, None, network | MINIBATCHES, repeats=5)}
        for method in set(methods(args)) & {"logistic", "RBF SVM", "CNN", "dense network"}:
            fits[method] = pd.DataFrame([fit_method(method, data, pair, None, 0, {})])
        shown = {"error %": ["mean", "min", "max"], "seconds": "mean", "r_hat fitted": "max"}
        table = pd.concat(fits).groupby(level=0).agg(shown)
        show(f"{data} {pair}, all images (paper: {PAPER[data][pair][-1]}%)", table)
        X, y, *_ = draw(data, pair, None, 0)
        few = cell(args, "SV-NN", data, pair, 50)
        maps = {
            f"Mean {pair[1]} minus mean {pair[0]}": X[y == 1].mean(0) - X[y == 0].mean(0),
            "Stability: 50 a class, FDR 0.01": stability(few),
            "Stability: 50 a class, FDR 0.2": stability(few, 0.2),
            "Stability: all images, FDR 0.01": stability(fits["SV-NN"]),
        }
        plot_maps(maps, Space(np.ones((28, 28), bool))).savefig(OUT / f"{data}_stability.png", dpi=70)


if __name__ == "__main__":
    main(__doc__, table_1, table_2, table_3, table_4, full_data)
