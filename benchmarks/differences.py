"""Whether a region's effect is found to differ between the sexes, and between two outcomes, when it does and only then.

Effects are planted in AAL regions of 400 real lesion maps, which need PYROGROVE_DATA.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import AAL, SHORT_CHAINS, cached, cpu_seconds, each, main, show, timed_fit, warned
from planted import lesion_maps
from real_studies import stroke_study
from sklearn.base import clone

from pyrogrove import SVNNRegressor, compare_outcomes
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.reading import learn_images

ROWS, VOXEL_MM = 400, 8
R2 = 0.4  # of a planted region, among the patients in whom it acts
SHARED = 0.3  # the correlation between the noises of two outcomes
FIRST_SEED = 40_200  # the methods were developed on lower seeds


def planted(seed, voxel_mm):
    """Split the maps, and pick two regions where lesions vary. Each gives a signal for noise of unit variance."""
    rng, maps = np.random.default_rng(seed), lesion_maps(voxel_mm)
    order = rng.permutation(len(maps))
    voxels, space = learn_images(maps)
    labels = read_atlas(AAL).labels_in(space)[space.mask]
    loads = pd.DataFrame(voxels.T, dtype=float).groupby(labels).mean().drop(0, errors="ignore").T
    loads = loads.loc[
        :, (loads > 0.05).mean() >= 0.05
    ]  # a study could say nothing of a region that is rarely hit
    chosen = rng.choice(loads.columns, 2, replace=False, p=loads.var() / loads.var().sum())
    effects = np.sqrt(R2 / (1 - R2)) / loads[chosen].std()
    return rng, maps, np.sort(order[:ROWS]), np.sort(order[ROWS:]), effects, loads[chosen] * effects


def excludes_zero(table):
    table = table.dropna(subset="effect")
    return ((table["lower"] > 0) | (table["upper"] < 0)).set_axis(table["label"])


def fitted_by_sex(case, seed, moderators, settings, voxel_mm=VOXEL_MM):
    """Return the fit, its CPU seconds and held-out R², the planted region, and its true effect in women minus men."""
    rng, maps, train, test, effects, signals = planted(seed, voxel_mm)
    sex = stroke_study().X[["sex"]].reset_index(drop=True)
    acts = (sex["sex"] == "F") | (case == "equal")
    y = (signals.iloc[:, 0] * acts).to_numpy() + rng.standard_normal(len(maps))
    model = SVNNRegressor(moderators=moderators, random_state=seed, progress=False, **settings)
    seconds = timed_fit(model, maps[train], y[train], sex.iloc[train])
    with warnings.catch_warnings(
        action="ignore"
    ):  # some held-out lesions lie where no training patient had one
        r2 = model.score(maps[test], y[test], covariates=sex.iloc[test])
    return model, seconds, r2, effects.index[0], effects.iloc[0] * (case != "equal")


def scored_by_sex(model, label, truth):
    table = model.region_effects(AAL, by="sex").query("difference")
    found, own = excludes_zero(table), table.set_index("label").loc[label]
    return {
        "excludes zero": found.get(label, False),
        "covers": own["lower"] <= -truth <= own["upper"],  # the table has men minus women
        "other regions": found.drop(label, errors="ignore").mean(),
    }


@cached
def by_sex(case, seed, settings):
    model, seconds, r2, label, truth = fitted_by_sex(case, seed, ["sex"], settings)
    found = scored_by_sex(model, label, truth) | {"warned": warned(model), "seconds": seconds, "R2": r2}
    if case == "equal":
        _, found["seconds without"], found["R2 without"], *_ = fitted_by_sex(case, seed, None, settings)
    return found


def moderators(args):
    for case in ("women alone", "equal"):
        calls = [(case, FIRST_SEED + 100 + seed, args.settings) for seed in args.seeds(20)]
        show(f"{len(calls)} problems, {case}", pd.DataFrame(each(args, by_sex, calls)).astype(float).mean())


def fitted_outcomes(seed, settings, voxel_mm=VOXEL_MM):
    """Fit two outcomes of one region and a third of another. Their noises correlate, and each lacks a tenth."""
    rng, maps, rows, _, effects, signals = planted(seed, voxel_mm)
    noise = np.sqrt(SHARED) * rng.standard_normal((len(maps), 1))
    noise = noise + np.sqrt(1 - SHARED) * rng.standard_normal((len(maps), 3))
    Y = pd.DataFrame(signals.to_numpy()[:, [0, 0, 1]] + noise, columns=["a", "same", "other"]).iloc[rows]
    Y = Y.mask(rng.random(Y.shape) < 0.1).reset_index(drop=True)
    with warnings.catch_warnings(action="ignore"):
        found = compare_outcomes(SVNNRegressor(random_state=seed, progress=False, **settings), maps[rows], Y)
    return found, effects


def scored_outcomes(found, effects):
    sds, rows = found.table()["sd"], {}
    (own, another), sizes = effects.index, effects.to_numpy()
    for case, second, label, truth in (
        ("region in common", "same", own, sizes[0] * (1 / sds["a"] - 1 / sds["same"])),
        ("the first's region", "other", own, sizes[0] / sds["a"]),
        ("the second's region", "other", another, -sizes[1] / sds["other"]),
    ):
        table = found.difference("a", second, AAL)
        clear, row = excludes_zero(table), table.set_index("label").loc[label]
        rows[case] = {
            "excludes zero": clear[label],
            "covers": row["lower"] <= truth <= row["upper"],
            "other regions": clear.drop([own, another]).mean(),
        }
    return pd.DataFrame(rows).T.astype(float)


@cached
def between_outcomes(seed, settings):
    return scored_outcomes(*fitted_outcomes(seed, settings))


def outcomes(args):
    calls = [(FIRST_SEED + seed, args.settings) for seed in args.seeds(20)]
    show(f"{len(calls)} problems", pd.concat(each(args, between_outcomes, calls)).groupby(level=0).mean())


def cost(args):
    """Time one outcome and three, from the stroke study's files at 4 mm. Two are noisy copies of its score."""
    study, rng = stroke_study(), np.random.default_rng(FIRST_SEED)
    Y = pd.DataFrame({"nihss": study.y})
    for name in ("second", "third"):
        Y[name] = (study.y + rng.normal(0, 3, len(Y))).round().clip(0, 42)
    model, seconds = SVNNRegressor(voxel_mm=4, random_state=0, progress=False, **args.settings), {}
    timed_fit(
        clone(model).set_params(**SHORT_CHAINS), study.X[:60], study.y[:60]
    )  # which loads the compiled code
    for name, work in (
        ("one", partial(model.fit, study.X, study.y)),
        ("three", partial(compare_outcomes, model, study.X, Y)),
    ):
        start = time.perf_counter()
        seconds[name] = {"CPU": cpu_seconds(work), "clock": time.perf_counter() - start}
    show("seconds", pd.DataFrame(seconds).assign(ratio=lambda table: table["three"] / table["one"]))


if __name__ == "__main__":
    main(__doc__, moderators, outcomes, cost)
