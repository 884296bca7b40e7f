"""Families and random effects for images, at the defaults. The real data need PYROGROVE_DATA and `statsmodels`."""

import warnings

import numpy as np
import pandas as pd
from harness import cached, each, fit_summary, main, show, timed_fit
from planted import ellipsoid
from real_studies import stroke_study
from scipy import special, stats
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from pyrogrove import SVNNClassifier, SVNNRegressor
from pyrogrove.analysis.selection.fdr import size_ratios
from pyrogrove.datasets.maskers.reading import learn_images, read_training_images
from pyrogrove.datasets.maskers.stacks import stack_images
from pyrogrove.datasets.simulation import smooth_noise

SIDE = 20


@cached
def stroke_data(outcome, voxel_mm):
    study = stroke_study(outcome)
    return (
        stack_images(study.X["image"].tolist(), voxel_mm=voxel_mm),
        study.X[["age", "sex"]],
        study.y.to_numpy(float),
    )


def as_levels(model, X, covariates, y, top):
    """A Gaussian's log probability of each whole number, with its tails added to the scale's ends."""
    means, noise = (
        model.predict_draws(X, covariates),
        model.posterior_.fit.posterior["noise"].to_numpy().reshape(-1, 1),
    )
    low, high = np.where(y > 0, y - 0.5, -np.inf), np.where(y < top, y + 0.5, np.inf)
    return np.log((special.ndtr((means - low) / noise) - special.ndtr((means - high) / noise)).mean(0))


def ordered_probit(x, y, train, test):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    levels, x = np.unique(y[train]), stats.zscore(x)
    chances = OrderedModel(y[train], x[train]).fit(method="bfgs", disp=0).predict(x[test])
    log_scores = np.log(chances[np.arange(len(test)), np.searchsorted(levels, y[test])])
    return pd.DataFrame({"y": y[test], "predicted": chances @ levels, "log score": log_scores})


@cached
def stroke_fold(outcome, top, method, fold, voxel_mm, settings):
    """Score one method on one fold of the stroke study. `top` is the last level of the outcome's scale."""
    X, covariates, y = stroke_data(outcome, voxel_mm)
    train, test = list(KFold(5, shuffle=True, random_state=0).split(y))[fold]
    if method.startswith("ordered probit"):
        volume = read_training_images(X).sums ** (0.5 if "root" in method else 1)
        return ordered_probit(np.column_stack([volume, covariates["age"]]), y, train, test)
    model = SVNNRegressor(family=method, random_state=0, progress=False, **settings)
    facts, new = (
        fit_summary(model, X[train], y[train], covariates.iloc[train]),
        (X[test], covariates.iloc[test]),
    )
    with warnings.catch_warnings(action="ignore"):
        (low, high), predicted = model.predict_interval(*new).T, model.predict(*new)
        if method == "gaussian":
            log_scores = as_levels(model, *new, y[test], top)
        else:  # a score that no training row had shares the probability of the nearest level
            nearest = np.abs(np.arange(top + 1)[:, None] - model.levels_).argmin(1)
            shares = model.predict_proba(*new)[:, nearest] / np.bincount(nearest)[nearest]
            log_scores = np.log(shares[np.arange(len(test)), y[test].astype(int)])
    rows = {"y": y[test], "predicted": predicted, "log score": log_scores}
    rows |= {"coverage": (low <= y[test]) & (y[test] <= high), "leaves the scale": (low < 0) | (high > top)}
    return pd.DataFrame(rows | facts)


def stroke_scores(args, outcome, top, methods):
    found, voxel_mm = {}, 12 if args.quick else 4
    for method in args.methods or methods:
        calls = [(outcome, top, method, fold, voxel_mm, args.settings) for fold in range(5)]
        found[method] = pd.concat(each(args, stroke_fold, calls), ignore_index=True).astype(float)
    first = next(iter(found.values()))["log score"]
    table = {
        method: {"R²": r2_score(rows["y"], rows["predicted"]), **rows.iloc[:, 2:].mean()}
        | {"standard error of the difference in log score": (rows["log score"] - first).sem()}
        for method, rows in found.items()
    }
    show(f"{outcome} of {len(first)} patients, five folds", pd.DataFrame(table))


def severity(args):
    stroke_scores(args, "nihss", 42, ["ordinal", "gaussian"])


def rankin(args):
    stroke_scores(
        args, "gs_rankin_6isdeath", 6, ["ordinal", "ordered probit", "ordered probit, root of volume"]
    )


def planted_images(n, rng):
    """Smooth images, a region of 4% of them, and its standardised signal."""
    X = smooth_noise(n, (SIDE, SIDE), rng)
    space = learn_images(X)[1]
    region = ellipsoid(space, rng.integers(SIDE**2), SIDE**2 // 25, rng)
    return X, region, stats.zscore(X[:, region].mean(1, dtype=float))


@cached
def cohort_run(random, seed, settings, n=1855, sites=21):
    """Fit one simulated cohort of many sites, in which the planted region explains a tenth of the variance.

    Each site adds a smooth pattern to its images, and a shift to its outcomes. A third of the rows are siblings, who
    share half of their images' variance and a family's shift.
    """
    X, region, _ = planted_images(n, rng := np.random.default_rng(7000 + seed))
    family = np.append(np.arange(n - n // 6), np.arange(n // 6))
    site = rng.choice(sites, n, p=rng.dirichlet(np.full(sites, 4.0)))[family]
    X = (X + smooth_noise(n, (SIDE, SIDE), rng)[family]) / 2**0.5
    signal = stats.zscore(X[:, region].mean(1, dtype=float))
    X += 0.5 * smooth_noise(sites, (SIDE, SIDE), rng)[site]
    parts = (
        signal,
        stats.zscore(rng.standard_normal(sites)[site]),
        rng.standard_normal(n)[family],
        rng.standard_normal(n),
    )
    y, groups = np.sqrt([0.1, 0.2, 0.25, 0.45]) @ parts, pd.DataFrame({"site": site, "family": family})
    model = SVNNRegressor(
        random_effects=list(groups) if random else None, random_state=seed, progress=False, **settings
    )
    facts = fit_summary(model, X, y, groups if random else None)
    with warnings.catch_warnings(action="ignore"):
        ratios = size_ratios(labels := model.find_regions(0.05).labels, region.astype(int))
    counts = {"reported": len(ratios), "false": np.sum(~np.isfinite(ratios)), "found": labels[region].any()}
    shares = (
        model.posterior_.fit.posterior["group_share"].mean(("chain", "draw")).to_series() if random else {}
    )
    return counts | facts | dict(shares)


def cohort(args):
    for random in [method == "with" for method in args.methods or ("with", "without")]:
        runs = pd.DataFrame(
            each(args, cohort_run, [(random, s, args.settings) for s in args.seeds(20)])
        ).astype(float)
        show(
            f"A cohort like ABCD, {'with' if random else 'without'} random effects",
            runs.agg(["count", "sum", "mean"]),
        )


@cached
def family_run(family, seed, settings, n=200):
    """Each family's own outcome, from one signal that explains about half of it."""
    X, _, signal = planted_images(n + 1000, rng := np.random.default_rng(seed))
    latent, ends = signal + rng.standard_normal(len(X)), 1 + rng.standard_normal(len(X))
    rate = np.exp(1.5 + signal / 2)
    y = {
        "gaussian": latent,
        "student_t": signal + 0.8 * rng.standard_t(3, len(X)),
        "ordinal": np.digitize(latent, [-1.5, -0.5, 0, 1, 2]),
        "poisson": rng.poisson(rate),
        "negative_binomial": rng.poisson(rate * rng.gamma(4, 1 / 4, len(X))),
        "survival": np.exp(latent),
    }[family]
    censored = pd.DataFrame({"time": np.exp(np.minimum(latent, ends)), "event": latent < ends})
    model = SVNNRegressor(family=family, random_state=seed, progress=False, **settings)
    facts = fit_summary(model, X[:n], (censored if family == "survival" else y)[:n])
    low, high = model.predict_interval(X[n:]).T
    return facts | {"coverage": np.mean((low <= y[n:]) & (y[n:] <= high))}


def families(args):
    names = args.methods or ("gaussian", "student_t", "ordinal", "poisson", "negative_binomial", "survival")
    calls = [(family, seed, args.settings) for family in names for seed in args.seeds(5)]
    runs = pd.DataFrame(each(args, family_run, calls), [call[0] for call in calls]).astype(float)
    show("Each family on 200 smooth images", runs.groupby(level=0, sort=False).agg(["mean", "max"]))


@cached
def rare_run(n, classes, seed, settings):
    """The last class takes the top fiftieth of a score, which at odd seeds is nearly all noise."""
    X, _, signal = planted_images(n + 1000, rng := np.random.default_rng(seed))
    score = (signal + rng.logistic(size=len(X)) * (1 + 9 * (seed % 2)))[:n]
    y = rng.integers(classes - 1, size=n)
    y[score > np.quantile(score, 0.98)] = classes - 1
    timed_fit(model := SVNNClassifier(random_state=seed, progress=False, **settings), X[:n], y)
    return model.predict_proba(X[n:])[:, -1].mean()


def rare_classes(args):
    calls = [
        (n, classes, seed, args.settings) for n in (100, 400) for classes in (2, 3) for seed in args.seeds(2)
    ]
    runs = 100 * pd.Series(each(args, rare_run, calls), pd.MultiIndex.from_tuples(call[:3] for call in calls))
    show("The mean probability of one class in 50, in percent", runs.unstack())


if __name__ == "__main__":
    main(__doc__, severity, rankin, cohort, families, rare_classes)
