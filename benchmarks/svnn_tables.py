"""Tables 1 to 4 and Figures 2 to 4 of Wu, Wu and Kang (2025), by the posterior mean and one set of defaults.

"BNN stand-in" is our `BNNClassifier`, not the sparse network of the paper's BNN rows. Figures go to out/.
"""

from functools import cache

import numpy as np
import pandas as pd
from harness import OUT, cached, each, main, show, timed_fit
from peers import peer
from simulation_fits import fit_simulation, split

import pyrogrove
from pyrogrove.analysis.fdr import select_fdr
from pyrogrove.analysis.map_plots import plot_maps
from pyrogrove.datasets import Space, load_fashion_mnist, load_mnist
from pyrogrove.models.kernels import KERNELS

OURS = {"SV-NN": "SVNNClassifier", "STGP": "STGPClassifier"}
PEERS = ("logistic", "RBF SVM", "CNN", "dense network", "BNN stand-in")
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


@cache
def pictures(data):
    return load_mnist() if data == "mnist" else load_fashion_mnist()


def draw(data, pair, n, seed):
    """n training images of each class, or all of them, and the pair's test images."""
    X, y, X_test, y_test = pictures(data)
    rng = np.random.default_rng(seed)
    rows = np.concatenate([rng.permutation(np.flatnonzero(y == label))[:n] for label in pair])
    test = np.isin(y_test, pair)
    scale = np.float32(255)
    return X[rows] / scale, (y[rows] == pair[1]) * 1, X_test[test] / scale, (y_test[test] == pair[1]) * 1


@cached
def fit_method(method, data, pair, n, seed, settings):
    X, y, X_test, y_test = split(seed, n)[:4] if data == "simulation" else draw(data, pair, n, seed)
    if method in OURS:
        model = getattr(pyrogrove, OURS[method])(random_state=seed, progress=False, **settings)
    else:
        model = peer(method, data, seed)
    result = {"seconds": timed_fit(model, X, y), "error %": 100 * np.mean(model.predict(X_test) != y_test)}
    return result | ({"inclusion": model.inclusion_probability_} if method in OURS else {})


def cell(args, method, data, pair, n, settings=None):
    settings = (settings or {}) | args.settings if method in OURS else {}
    if data == "simulation" and method in OURS:  # the other benchmarks share these fits
        return pd.DataFrame(
            each(args, fit_simulation, [(OURS[method], s, n, settings) for s in args.seeds(10)])
        )
    return pd.DataFrame(
        each(args, fit_method, [(method, data, pair, n, s, settings) for s in args.seeds(10)])
    )


def methods(args, *more):
    return [name for name in (*OURS, *PEERS, *more) if not args.methods or name in args.methods]


def stability(fits):
    return np.mean([select_fdr(probability, 0.01) for probability in fits["inclusion"]], axis=0)


def table_1(args):
    errors = {
        method: {n: cell(args, method, "simulation", None, n)["error %"].mean() for n in TABLE_1}
        for method in methods(args, "SpaceNet")
    }
    show("Table 1: test error % by training size", pd.DataFrame({"paper": TABLE_1} | errors).T)
    fits = cell(args, "SV-NN", "simulation", None, 200)
    maps = {"Stability at FDR 0.01": stability(fits), "Above 0.6": stability(fits) > 0.6}
    plot_maps(maps, Space(np.ones((30, 30), bool)), fits["truth"][0]).savefig(OUT / "figure_2.png", dpi=90)


def table_2(args):
    sweeps = {"threshold": (0.0, 1.0, 2.0, 3.0), "hidden_units": (1, 3, 5, 10), "kernel": tuple(KERNELS)[1:]}
    errors = {("defaults", ""): cell(args, "SV-NN", "simulation", None, 200)["error %"]}
    for name, values in sweeps.items():
        errors |= {
            (name, x): cell(args, "SV-NN", "simulation", None, 200, {name: x})["error %"] for x in values
        }
    show("Table 2: test error % at n = 200", pd.DataFrame(errors).agg(["mean", "std"]).T)


def small_samples(args, data):
    rows = {}
    for pair, printed in PAPER[data].items():
        rows["paper", str(pair)] = printed[:-1]
        for method in methods(args):
            rows[method, str(pair)] = [cell(args, method, data, pair, n)["error %"].mean() for n in A_CLASS]
    table = pd.DataFrame(rows, A_CLASS).T.sort_index()
    show(f"{data}: test error % by images a class", table)
    show("Mean of the twenty cells", table.mean(axis=1).groupby(level=0).mean())


def table_3(args):
    small_samples(args, "mnist")


def table_4(args):
    small_samples(args, "fashion")


def four_nine(args):
    errors = {method: cell(args, method, "mnist", (4, 9), 50)["error %"] for method in ("SV-NN", "logistic")}
    show("MNIST 4 against 9, 50 images a class", pd.DataFrame(errors).agg(["mean", "std"]))


def full_data(args):
    for data, (pair, network) in FULL.items():
        settings = network | {"batch_size": 256, "chains": 2} | args.settings
        fits = {
            m: fit_method(m, data, pair, None, 0, settings if m == "SV-NN" else {})
            for m in methods(args)
            if m not in ("STGP", "BNN stand-in")
        }
        table = pd.DataFrame(fits).T[["error %", "seconds"]].astype(float)
        show(f"{data} {pair}, all images (paper: {PAPER[data][pair][-1]}%)", table)
        X, y, *_ = draw(data, pair, None, 0)
        maps = {
            f"Mean {pair[1]} minus mean {pair[0]}": X[y == 1].mean(0) - X[y == 0].mean(0),
            "Stability, 50 a class": stability(cell(args, "SV-NN", data, pair, 50)),
            "Inclusion, all images": fits["SV-NN"]["inclusion"],
        }
        plot_maps(maps, Space(np.ones((28, 28), bool))).savefig(OUT / f"{data}_stability.png", dpi=90)


if __name__ == "__main__":
    main(__doc__, table_1, table_2, table_3, table_4, four_nine, full_data)
