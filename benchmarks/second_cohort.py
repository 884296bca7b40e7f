"""`evaluate` on a second cohort: one half of the stroke study, and how often its intervals and alarms are right.

The parts `stroke` and `alarms` need PYROGROVE_DATA.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import OUT, cached, cpu_seconds, main, show, timed_fit
from planted import lesion_maps
from real_studies import stroke_study
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import pyrogrove

#: The shifts rest on summaries of the training set, which do not depend on the chains' length.
SHORTEST = {
    "chains": 1,
    "warmup": 4,
    "draws": 4,
    "thin": 1,
    "hidden_units": 1,
    "n_jobs": 1,
    "progress": False,
}


def halves(seed, sizes=None):
    """Two random parts of the stroke study, each as its lesion maps at 8 mm, its outcome and its covariates."""
    study, maps = stroke_study(), lesion_maps(8)
    order = np.random.default_rng(seed).permutation(len(study.y))
    first, second = sizes or (len(order) // 2, len(order))
    parts = np.sort(order[:first]), np.sort(order[first:][:second])
    return [(maps[rows], study.y.iloc[rows], study.X[["age", "sex"]].iloc[rows]) for rows in parts]


@cached
def shared_file(settings):
    """The bytes of model.nc alone, as a colleague would receive them."""
    model = pyrogrove.SVNNRegressor(voxel_mm=8, random_state=0, n_jobs=1, progress=False, **settings)
    timed_fit(model, *halves(0)[0])
    with tempfile.TemporaryDirectory() as folder:
        return model.save(Path(folder) / "model.nc").read_bytes()


def stroke(args):
    """Fit one half at the defaults, and score the other by `evaluate` and by scikit-learn."""
    (path := OUT / "second_cohort.nc").write_bytes(shared_file(args.settings))
    (_, trained_on, _), (X, y, covariates) = halves(0)
    with warnings.catch_warnings(action="ignore"):
        model = pyrogrove.load(path, private=False)
        result, predicted = model.evaluate(X, y, covariates), model.predict(X, covariates)
        low, high = model.predict_interval(X, covariates).T
        older = model.evaluate(X, y, covariates.assign(age=covariates["age"] + 15))
        seconds = cpu_seconds(lambda: model.evaluate(X, y, covariates).report(OUT / "second_cohort.html"))
    line = LinearRegression().fit(predicted[:, None], y)
    theirs = {
        "r2": metrics.r2_score(y, predicted),
        "rmse": metrics.root_mean_squared_error(y, predicted),
        "mae": metrics.mean_absolute_error(y, predicted),
        "coverage": y.between(low, high).mean(),
        "slope": line.coef_[0],
        "intercept": line.intercept_,
    }
    table = pd.concat([result.intervals(), result.calibration()]).assign(reference=pd.Series(theirs))
    show(result.design, table)
    print(
        f"The largest difference from the reference is {(table.estimate - table.reference).abs().max():.1g}."
    )
    guess = result.predictions["no predictors"][0]
    print(f"The baseline predicts {guess:.3f}, and the training mean is {trained_on.mean():.3f}.")
    show("By sex", result.scores(by="sex"))
    show("Shift", result.shift())
    print(f"Shifts named in the other half as it is: {list(result.shifts)}")
    print(f"With its ages moved by 15 years: {list(older.shifts)}")
    print(f"Evaluating and reporting took {seconds:.1f} CPU seconds.")


def alarms(args):
    """The share of random parts of the study in which any shift is named, as they are and after a change."""
    found = []
    for sizes in ((472, 472), (100, 100), (472, 30)):
        for seed in args.seeds(30):
            training, (X, y, covariates) = halves(seed + 1, sizes)
            timed_fit(model := pyrogrove.SVNNRegressor(voxel_mm=8, random_state=0, **SHORTEST), *training)
            sides = np.where(np.indices(X.grid.shape)[0].ravel() < X.grid.shape[0] / 2, 1, -1)
            one_side = np.flatnonzero(np.concatenate(list(X.blocks())) @ sides > 0)
            cohorts = {
                "as it is": (X, y, covariates),
                "15 years older": (X, y, covariates.assign(age=covariates["age"] + 15)),
                "one hemisphere": (X[one_side], y.iloc[one_side], covariates.iloc[one_side]),
            }
            with warnings.catch_warnings(action="ignore"):
                named = {
                    name: bool(model.evaluate(*x).shifts) for name, x in cohorts.items() if len(x[1]) > 9
                }
            found.append({"training": sizes[0], "cohort": sizes[1], **named})
    show("The share of splits with a shift", pd.DataFrame(found).groupby(["training", "cohort"]).agg("mean"))


def simulated(kind, rows, rng):
    """Two features and an outcome. With "people", each has four rows, which share much of both."""
    x, noise = rng.normal(size=(rows, 2)), rng.normal(size=rows)
    if kind == "people":
        x, noise = (0.6 * own + 0.8 * own[np.arange(rows) // 4 * 4] for own in (x, noise))
    if kind == "classes":
        return x, rng.random(rows) < special.expit(1.5 * x[:, 0] - 1)
    if kind == "survival":
        times, ends = np.exp(x[:, 0] + noise), np.exp(rng.normal(0.7, 1, rows))
        return x, pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})
    return x, x[:, 0] + noise


def coverage(args):
    """How often the 90% intervals of a cohort of 100 rows hold the value in a cohort of 20,000."""
    rng, table, quick = np.random.default_rng(0), {}, {"hidden_units": 1, "draws": 40, "random_state": 0}
    for kind in ("numbers", "people", "classes", "survival"):
        family = {} if kind == "classes" else {"family": "survival" if kind == "survival" else "gaussian"}
        model = (pyrogrove.BNNRegressor if family else pyrogrove.BNNClassifier)(
            **quick, **family, progress=False
        )
        timed_fit(model, *simulated(kind, 60, rng))
        with warnings.catch_warnings(action="ignore"):
            whole, rows = model.evaluate(*simulated(kind, 20_000, rng)), np.arange(20_000)
            (line,) = whole._recalibrations.values()
            truth, held = pd.Series(whole._statistics(rows) | line.coefficients(rows)), []
            for _ in args.seeds(200):
                groups = np.arange(100) // 4 if kind == "people" else None
                result = model.evaluate(*simulated(kind, 100, rng), groups=groups)
                found = pd.concat([result.intervals(), result.calibration()])
                held.append(truth.between(found["low"][truth.index], found["high"][truth.index]))
        table[kind] = pd.DataFrame(held).mean()
    show("The coverage of 90% confidence intervals", pd.DataFrame(table))


if __name__ == "__main__":
    main(__doc__, stroke, alarms, coverage)
