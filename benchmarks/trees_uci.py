"""Tables 2 and 3 of the Bayesian neural tree paper, beside the paper's figures and today's usual peers.

    python benchmarks/trees_uci.py [--quick] [--data concrete ...] [--models BNTRegressor ...]

Each figure is a mean over `train_test_split(test_size=0.3, random_state=0..9)`. Finished fits are kept in
out/cache, so a run resumes; delete that folder after changing a model.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import OUT, cached
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import pyrogrove as pg
from pyrogrove.datasets.public.uci import load_uci
from pyrogrove.inference.tables.networks import fit_by_evidence
from pyrogrove.inference.tables.published import PLAIN_SCALE, fit_cart
from pyrogrove.models import Gaussian
from pyrogrove.models.scaling import Scaling

PAPER = pd.read_csv(Path(__file__).with_name("trees_paper.csv"), comment="#", index_col=["data", "model"])
Result = tuple[np.ndarray, int, np.ndarray | None]  # predictions, features used, 90% intervals


def cart(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> Result:
    tree = fit_cart(x, y, 0.1, seed)
    return tree.predict(new), np.count_nonzero(tree.feature_importances_), None


def bcart(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> Result:
    """One chain of one tree, as in the paper. Its features are those that most draws split on."""
    model = pg.BayesianTreeRegressor(1, chains=1, warmup=250, thin=10, selection_sweeps=0, random_state=seed)
    used = (model.fit(x, y).model_.stages[0].forests[0].split_counts(x.shape[1]) > 0).mean(0) > 0.5
    return model.predict(new), used.sum(), model.predict_interval(new)


def two_units(scale: float | None) -> Callable[..., Result]:
    """The paper's networks alone: least squares with a `scale`, else the evidence method."""

    def run(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> Result:
        inputs, outcome, rng = Scaling.min_max(x), Scaling.min_max(y), np.random.default_rng(seed)
        fit, _ = fit_by_evidence(
            inputs.apply(x),
            outcome.apply(y),
            Gaussian(),
            range(2, 3),
            rng,
            draws=2,
            scales="shared",
            scale=scale,
        )
        return outcome.undo(fit.outputs(inputs.apply(new))[..., 0].mean(0)), x.shape[1], None

    return run


def estimator(kind: Any, **settings: Any) -> Callable[..., Result]:
    def run(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> Result:
        model = kind(random_state=seed, **settings).fit(x, y)
        used = model.support_.sum() + 1 if hasattr(model, "support_") else x.shape[1]
        return (
            model.predict(new),
            used,
            model.predict_interval(new) if hasattr(model, "predict_interval") else None,
        )

    return run


def stochtree(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> Result:
    from stochtree import BARTModel

    model = BARTModel()
    model.sample(x, y, X_test=new, general_params={"random_seed": seed, "num_threads": 1})
    return model.y_hat_test.mean(1), x.shape[1], None


# Inclusion probabilities change no prediction, so no fit here spends time on them.
MODELS = {
    "CART": cart,
    "BCART": bcart,
    "ANN": two_units(PLAIN_SCALE),
    "BNN": two_units(None),
    **{f"BNT-1 p={p}": estimator(pg.BNT1Regressor, p=p, selection_sweeps=0) for p in (0.3, 0.6, 0.9)},
    "BNT-2": estimator(pg.BNT2Regressor, selection_sweeps=0),
    "BNTRegressor": estimator(pg.BNTRegressor, selection_sweeps=0),
    "random forest": estimator(RandomForestRegressor),
    "histogram boosting": estimator(HistGradientBoostingRegressor),
    "stochtree": stochtree,
}
load = cache(load_uci)


def paper_scores(y: np.ndarray, predicted: np.ndarray, features: int) -> dict[str, float]:
    """The five measures of the paper's section 4.2. MAPE is a fraction, and skips outcomes of zero."""
    r2 = metrics.r2_score(y, predicted)
    residual_freedom = len(y) - features - 1
    return {
        "mae": metrics.mean_absolute_error(y, predicted),
        "mape": metrics.mean_absolute_percentage_error(y[y != 0], predicted[y != 0]),
        "rmse": metrics.root_mean_squared_error(y, predicted),
        "r2": r2,
        "adjusted_r2": 1 - (1 - r2) * (len(y) - 1) / residual_freedom if residual_freedom > 0 else np.nan,
    }


@cached
def evaluate(data: str, model: str, split: int) -> dict[str, float]:
    features, outcome = load(data)
    x, new, y, truth = train_test_split(
        features.to_numpy(), outcome.to_numpy(), test_size=0.3, random_state=split
    )
    start = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predicted, used, interval = MODELS[model](x, y, new, split)
        seconds = time.process_time() - start
        warned = any("Convergence" in w.category.__name__ for w in caught)
        scores = paper_scores(truth, predicted, used)
    covered = np.nan if interval is None else np.mean((interval[:, 0] <= truth) & (truth <= interval[:, 1]))
    return {"features": used, **scores, "coverage": covered, "warned": warned, "cpu_s": seconds}


def main() -> None:
    names = list(PAPER.index.unique("data"))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="one split of the smallest table")
    parser.add_argument("--data", nargs="+", choices=names, default=names)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    options = parser.parse_args()
    tables = {}
    for data in options.data[:1] if options.quick else options.data:
        splits = range(1 if options.quick else 10)
        runs = {model: pd.DataFrame([evaluate(data, model, s) for s in splits]) for model in options.models}
        table = pd.DataFrame({model: run.astype(float).mean() for model, run in runs.items()}).T
        tables[data] = table.join(PAPER.loc[data].add_prefix("paper_"))
        shown = table.map("{:.4g}".format).replace("nan", "")
        for column in PAPER:
            shown[column] += PAPER.loc[data, column].map(" ({:g})".format).reindex(shown.index, fill_value="")
        print(f"\n{data}: ours (the paper's)\n{shown.to_string()}", flush=True)
    pd.concat(tables, names=["data", "model"]).to_csv(OUT / "trees_uci.csv")
    print("\nMAPE leaves out outcomes of zero, which crime has. The paper's crime rows imply another scale.")


if __name__ == "__main__":
    main()
