"""One fit to the SV-NN paper's simulation, with everything that the benchmarks read from it."""

import numpy as np
from harness import cached, steps_run, timed_fit

import pyrogrove
from pyrogrove.analysis.selection.fdr import fdp_and_power
from pyrogrove.datasets import simulate_regions

TEST_ROWS = 4800
NOISE = 0.8  # for a continuous outcome, of whose variance the signal then explains about 80%


def split(seed, n, continuous=False):
    """Training images and outcomes, test images and outcomes, and the truth. All n share one test set."""
    X, y, truth = simulate_regions(200 + TEST_ROWS, noise=NOISE if continuous else None, random_state=seed)
    return X[:n], y[:n], X[200:], y[200:], truth


@cached
def fit_simulation(estimator, seed, n, settings):
    continuous = estimator.endswith("Regressor")
    X, y, X_test, y_test, truth = split(seed, n, continuous)
    model = getattr(pyrogrove, estimator)(random_state=seed, progress=False, **settings)
    result = {"seconds": timed_fit(model, X, y), "truth": truth}
    if model.posterior_.final_state:  # SVI and MAP run no chains
        result["steps"] = steps_run(model)
    result |= fdp_and_power(model.select().mask, truth) if settings == {} else {}
    table = model.diagnostics()
    result |= {f"r_hat {name}": value for name, value in table["r_hat"].items()}
    result |= {f"ess {name}": value for name, value in table["ess_bulk"].items()}
    kinds = {problem.kind for problem in table.attrs["problems"]}
    result |= {"dead": "dead_chain" in kinds, "diverged": "divergences" in kinds, "warned": bool(kinds)}
    result |= {"inclusion": model.inclusion_probability_, "weight": model.weight_probability_}
    if not continuous:
        return result | {"error %": 100 * np.mean(model.predict(X_test) != y_test)}
    low, high = model.predict_interval(X_test[:1000]).T
    covered = (low <= y_test[:1000]) & (y_test[:1000] <= high)
    return result | {"coverage": covered.mean(), "r2": model.score(X_test, y_test)}
