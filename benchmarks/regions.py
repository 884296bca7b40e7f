"""`find_regions` and `explain` at the defaults, beside hidimstat and nilearn.

Needs PYROGROVE_DATA, `pip install hidimstat`, and for the stroke study the AAL atlas.
"""

import time
import warnings

import numpy as np
import pandas as pd
from harness import AAL, cached, each, main, show, timed_fit, warned
from nilearn.mass_univariate import permuted_ols
from planted import BY_SIZE, Design, designs, problem
from real_studies import emotion_study, stroke_study
from scipy import ndimage, sparse, stats
from sklearn.cluster import FeatureAgglomeration

from pyrogrove import SVNNRegressor
from pyrogrove.analysis.selection.clusters import label_clusters
from pyrogrove.analysis.selection.fdr import size_ratios

LEVEL, CLUSTERS, EXPLAINED = 0.05, 200, 40
REPEATS = {"lesions": {200: 7, 944: 7}, "smooth": {200: 6, 944: 1}}


def fitted(design, case, settings):
    model = SVNNRegressor(random_state=design.seed, progress=False, **settings)
    return model, timed_fit(model, case.X, case.y)


def scored(labels, truth):
    found = np.count_nonzero(np.unique(truth[labels > 0]))
    return {"planted": truth.max(), "found": found, "ratios": size_ratios(labels, truth)}


@cached
def ours(design, settings, **shape):
    case = problem(design, **shape)
    model, seconds = fitted(design, case, settings)
    start = time.process_time()
    labels = model.find_regions(LEVEL).labels
    facts = {"time over the fit's": (time.process_time() - start) / seconds, "fit's CPU seconds": seconds}
    facts["warned"] = warned(model)
    if design.regions:
        X, truth = case.X[:EXPLAINED], case.truth > 0
        why = model.explain(X)
        total = why.baseline + why.maps.reshape(EXPLAINED, -1).sum(1) + why.covariates
        facts["error of the sum"] = np.abs(total - model.predict(X)).max() / case.y.std()
        weight, even = np.abs(why.maps).sum(0), model.space_.unmask(np.abs(case.voxels[:EXPLAINED]).sum(0))
        for name, where in (("inside", truth), ("within a voxel", ndimage.binary_dilation(truth))):
            facts[f"share of the explanation {name}"] = weight[where].sum() / weight.sum()
            facts[f"share of the images {name}"] = even[where].sum() / even.sum()
        if design.outcome == "linear":
            table = model.region_effects(case.truth)
            facts["region's effect over the truth"] = np.mean(table["effect"] / case.effects)
            facts["its 90% interval covers"] = np.mean(
                (table["lower"] <= case.effects) & (case.effects <= table["upper"])
            )
    voxels = label_clusters(model.select(LEVEL).mask, case.space)
    return {"find_regions": scored(labels, case.truth), "select": scored(voxels, case.truth)}, facts


@cached
def peers(design):
    """Score hidimstat and nilearn. Their regions are the clusters of touching voxels that they select."""
    from hidimstat import CluDL

    case = problem(design)
    voxels, y, space = case.voxels.astype(float), stats.zscore(case.y), case.space
    pairs, count = space.geometry.neighbours(space.mask), voxels.shape[1]
    touching = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    with warnings.catch_warnings(action="ignore"):
        clustered = CluDL(FeatureAgglomeration(CLUSTERS, connectivity=touching), random_state=0)
        clustered.fit_importance(stats.zscore(voxels), y)
        permuted = permuted_ols(y[:, None], voxels, n_perm=1000, random_state=0, verbose=0)
    p, spread = clustered.desparsified_lasso_.pvalues_, clustered.clustering_.labels_
    selected = {
        "hidimstat, Bonferroni": (p <= LEVEL / CLUSTERS)[spread],
        "hidimstat, FDR": (stats.false_discovery_control(p) <= LEVEL)[spread],
        "permuted_ols": permuted["logp_max_t"][0] >= -np.log10(LEVEL),
    }
    return {name: scored(label_clusters(space.unmask(x), space), case.truth) for name, x in selected.items()}


def pooled(rows):
    ratios = np.concatenate(rows["ratios"].tolist())
    true = ratios[np.isfinite(ratios)]
    counts = {"problems": len(rows), "planted": rows["planted"].sum(), "found": rows["found"].sum()}
    sizes = {"median size": np.median(true) if len(true) else np.nan}
    return pd.Series(counts | {"reported": len(ratios), "false": len(ratios) - len(true)} | sizes)


def compared(args, images):
    chosen = designs(images, {n: len(args.seeds(count)) for n, count in REPEATS[images].items()})
    own, others = (
        each(args, ours, [(d, args.settings) for d in chosen]),
        [{}] * len(chosen) if args.methods == ["SV-NN"] else each(args, peers, [(d,) for d in chosen]),
    )
    table = pd.DataFrame(
        design._asdict() | {"method": method} | score
        for design, (scores, _), theirs in zip(chosen, own, others, strict=True)
        for method, score in (scores | theirs).items()
    )
    show(f"Regions planted in {images} images", table.groupby(["n", "method"], sort=False).apply(pooled))
    for by in ("regions", "outcome"):
        show(f"Ours, by {by}", table[table["method"] == "find_regions"].groupby(["n", by]).apply(pooled))
    facts = pd.DataFrame([facts for _, facts in own], [design.n for design in chosen]).astype(float)
    show("Fits and explanations", facts.groupby(level=0).agg(["mean", "median", "max"]).T)
    print(
        f"The largest error of a sum is {facts['error of the sum'].max():.1e} standard deviations of the outcome."
    )


def lesions(args):
    compared(args, "lesions")


def smooth(args):
    compared(args, "smooth")


def noise_run(design, settings, shape):
    return len(ours(design, settings, **shape)[0]["find_regions"]["ratios"]) > 0


def noise(args):
    for images, n, first, shape in (
        ("smooth", 100, 2000, {"side": 10}),
        ("lesions", 200, 3000, {"voxel_mm": 20}),
    ):
        calls = [(Design(images, n, 0, "linear", first + s), args.settings, shape) for s in args.seeds(100)]
        print(f"Pure noise, {images}: a region in {sum(each(args, noise_run, calls))} of {len(calls)} runs.")


def size_alone(args):
    for at, outcome in enumerate(BY_SIZE):
        sizes = [(200, 400, 944)[seed % 3] for seed in args.seeds(10)]
        chosen = [Design("lesions", n, 0, outcome, 21_000 + 100 * at + seed) for seed, n in enumerate(sizes)]
        found = each(args, noise_run, [(design, args.settings, {"voxel_mm": 12}) for design in chosen])
        print(f"An outcome that follows {outcome} alone: a region in {sum(found)} of {len(found)} fits.")


def stroke(args):
    study, found = stroke_study(), []
    for seed in args.seeds(3):
        model = SVNNRegressor(
            voxel_mm=12 if args.quick else 4, random_state=seed, progress=False, **args.settings
        )
        seconds, start = timed_fit(model, study.X, study.y), time.process_time()
        found.append(regions := model.find_regions(LEVEL))
        share, first = (time.process_time() - start) / seconds, found[0].labels
        held = [
            np.bincount(regions.labels[first == k], minlength=2)[1:].max() for k in range(1, first.max() + 1)
        ]
        show(f"Seed {seed}, in {share:.1%} of the fit's {seconds:.0f} CPU seconds", regions.table(AAL))
        print(
            "The largest share of each of the first seed's regions that one of these covers:",
            (held / np.bincount(first.ravel())[1:]).round(2),
        )


def emotion(args):
    model = SVNNRegressor(random_state=0, progress=False, **args.settings)
    seconds = timed_fit(model, *emotion_study())
    print(f"Emotion regulation, {seconds:.0f} CPU seconds:", model.find_regions(LEVEL), model.select(LEVEL))
    print(*model.diagnostics().attrs["problems"] or ["The fit converged."])


if __name__ == "__main__":
    main(__doc__, lesions, smooth, noise, size_alone, stroke, emotion)
