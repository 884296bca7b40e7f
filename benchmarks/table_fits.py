"""One fit of one method to one training set of the SV-NN paper's data: the unit that its tables cache."""

from functools import cache

import numpy as np
from harness import cached, timed_fit, warned
from peers import peer
from simulation_fits import split

import pyrogrove
from pyrogrove.datasets import load_fashion_mnist, load_mnist

OURS = {"SV-NN": "SVNNClassifier", "STGP": "STGPClassifier"}


@cache
def pictures(data):
    return load_mnist() if data == "mnist" else load_fashion_mnist()


def draw(data, pair, n, seed):
    """Draw n training images of each class, or all of them, and return them with the pair's test images."""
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
    if method in OURS:
        result |= {"inclusion": model.inclusion_probability_, "weight": model.weight_probability_}
        result["r_hat fitted"] = model.diagnostics()["r_hat"].get("fitted", np.nan)
        result["warned"] = warned(model)
    return result
