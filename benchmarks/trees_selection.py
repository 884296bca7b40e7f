"""False and true discoveries of `select(fdr=0.1)` on tables, where the truth is known.

    python benchmarks/trees_selection.py [--quick]

Every tree estimator takes its inclusion probabilities from the same sparse forest, so the fits here keep the
predictive part as short as possible. Finished fits are kept in out/cache.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from harness import cached
from sklearn.datasets import make_friedman1

import pyrogrove as pg

Problem = tuple[np.ndarray, np.ndarray, int]  # X, y, and how many of the first features are true


def friedman(rng: np.random.Generator, rows: int = 500, features: int = 100, noise: float = 1) -> Problem:
    return *make_friedman1(rows, features, noise=noise, random_state=rng.integers(2**31)), 5


def pure_noise(rng: np.random.Generator, features: int) -> Problem:
    return rng.normal(size=(100, features)), rng.normal(size=100), 0


def correlated(rng: np.random.Generator) -> Problem:
    """Three linear effects among 30 features that all correlate by 0.5."""
    x = (rng.normal(size=(200, 30)) + rng.normal(size=(200, 1))) / np.sqrt(2)
    return x, x[:, :3] @ [1, -0.7, 0.5] + rng.normal(size=200), 3


def two_classes(rng: np.random.Generator) -> Problem:
    x, y, true = friedman(rng, 300, 30)
    return x, y > np.median(y), true


PROBLEMS = {
    "Friedman, 500 x 100": (friedman, 20),
    "Friedman, 100 x 10, noise 3": (lambda rng: friedman(rng, 100, 10, 3), 40),
    "Friedman as two classes, 300 x 30": (two_classes, 20),
    "correlated, 200 x 30": (correlated, 40),
    "noise, 100 x 20": (lambda rng: pure_noise(rng, 20), 100),
    "noise, 100 x 3": (lambda rng: pure_noise(rng, 3), 40),
}


@cached
def discoveries(problem: str, seed: int) -> dict[str, float]:
    x, y, true = PROBLEMS[problem][0](np.random.default_rng(seed))
    kind = pg.BayesianTreeClassifier if y.dtype == bool else pg.BayesianTreeRegressor
    with warnings.catch_warnings(action="ignore"):
        model = kind(1, chains=1, warmup=0, draws=1, thin=1, random_state=seed, progress=False).fit(x, y)
        mask = model.select(fdr=0.1).mask
    false = mask[true:].sum()
    return {
        "true found": mask[:true].sum(),
        "false discovery proportion": false / max(mask.sum(), 1),
        "any false": false > 0,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="two data sets a problem")
    quick, rows = parser.parse_args().quick, {}
    for problem, (_, repeats) in PROBLEMS.items():
        runs = pd.DataFrame([discoveries(problem, seed) for seed in range(2 if quick else repeats)])
        rows[problem] = {
            "data sets": len(runs),
            **runs.mean(),
            "its standard error": runs["false discovery proportion"].sem(),
        }
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
