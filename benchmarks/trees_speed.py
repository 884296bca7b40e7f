"""The tree sampler's speed against stochtree's in one run, and how the default's cost grows with the rows.

    python benchmarks/trees_speed.py [--quick]

Times are CPU seconds on one thread. Both samplers start from stumps, use the same tree prior and keep every
draw of the second half of their run. The fits of the growth table are kept in out/cache.
"""

import argparse
import tracemalloc
from typing import Any

import numpy as np
import pandas as pd
from harness import cached, cpu_seconds
from sklearn.datasets import make_friedman1
from stochtree import BARTModel
from threadpoolctl import threadpool_limits

import pyrogrove as pg
from pyrogrove.datasets.public.uci import load_uci
from pyrogrove.inference.trees.chains import sample_trees
from pyrogrove.models.trees.model import BayesianTrees


def ours(x: np.ndarray, y: np.ndarray, trees: int, half: int) -> None:
    model = BayesianTrees(trees, min_samples_leaf=5)  # stochtree's default
    sample_trees(model, x, (y - y.mean()) / y.std(), warmup=half, draws=half, seed=0)


def theirs(x: np.ndarray, y: np.ndarray, trees: int, half: int) -> None:
    general, forest = {"random_seed": 0, "num_threads": 1}, {"num_trees": trees, "sample_sigma2_leaf": False}
    BARTModel().sample(
        x, y, num_gfr=0, num_burnin=half, num_mcmc=half, general_params=general, mean_forest_params=forest
    )


def sweeps_a_second(data: str, trees: int, half: int) -> dict[str, Any]:
    x, y = (part.to_numpy().copy() for part in load_uci(data))
    rates = {
        name: 2 * half / min(cpu_seconds(sampler, x, y, trees, half) for _ in range(2))
        for name, sampler in {"pyrogrove": ours, "stochtree": theirs}.items()
    }
    return {"data": data, "trees": trees, **rates, "ratio": rates["pyrogrove"] / rates["stochtree"]}


@cached
def growth(rows: int, **settings: int) -> dict[str, float]:
    """Memory is the peak of what Python and numpy allocate during the fit."""
    x, y = make_friedman1(rows, 10, noise=1, random_state=0)
    tracemalloc.start()
    spent = cpu_seconds(pg.BNTRegressor(random_state=0, progress=False, **settings).fit, x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"rows": rows, "cpu_s": spent, "peak_mb": peak / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="short runs on small tables")
    quick = parser.parse_args().quick
    x, y = load_uci("concrete")
    pg.BNTRegressor(2, sweeps=3, selection_sweeps=3).fit(x[:50], y[:50])  # compile, or load compiled code
    runs = [(1, 200), (200, 10)] if quick else [(1, 2000), (200, 100)]
    tables = ["concrete"] if quick else ["concrete", "power"]
    rates = pd.DataFrame([sweeps_a_second(data, *run) for data in tables for run in runs])
    print(f"Sweeps a second\n{rates.round(1).to_string(index=False)}")
    for rows in 721, len(x):
        spent = cpu_seconds(pg.BNTRegressor(random_state=0, progress=False).fit, x[:rows], y[:rows])
        print(f"BNTRegressor() on {rows} rows of concrete: {spent:.1f} s", flush=True)
    # Chains a third as long as the default's: the cost of a sweep is what grows with the rows.
    sizes = [300, 3000] if quick else [10_000, 100_000]
    print(
        pd.DataFrame([growth(n, sweeps=300, selection_sweeps=1000) for n in sizes])
        .round(1)
        .to_string(index=False)
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
