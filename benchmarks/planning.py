"""Whether the power that `pyrogrove plan` gives is the power that separate studies have."""

import time

import numpy as np
import pandas as pd
from harness import OUT, cached, each, main, show, timed_fit
from planted import lesion_maps
from scipy import stats

from pyrogrove import SVNNRegressor, check_calibration
from pyrogrove.datasets.maskers.reading import learn_images
from pyrogrove.validation.power import PowerCurve

#: At this R² a test of the true region alone has t near 4.7, so a search for it should succeed only some of the time.
VOXEL_MM, SIZE, R2, SHARE = 12, 200, 0.1, 0.02


@cached
def separate_study(seed, settings):
    """Draw a study, fit it and score it, with none of the code behind `check_calibration`."""
    rng, maps = np.random.default_rng([1, seed]), lesion_maps(VOXEL_MM)
    voxels, space = learn_images(maps)
    points, variance = np.argwhere(space.mask), voxels.var(0, dtype=float)
    distance = np.linalg.norm(points - rng.choice(points, p=variance / variance.sum()), axis=1)
    ball = distance <= np.quantile(distance, SHARE)
    rows = rng.choice(len(voxels), SIZE, replace=False)
    load = stats.zscore(voxels[:, ball].sum(1, dtype=float))[rows]
    y = np.sqrt(R2) * load + np.sqrt(1 - R2) * rng.standard_normal(SIZE)
    model = SVNNRegressor(random_state=seed, n_jobs=1, progress=False, **settings)
    seconds = timed_fit(model, maps[rows], y)
    labels = model.find_regions(fdr=0.05).labels
    correct = set(labels[space.unmask(ball)].tolist()) - {0}
    sizes = [np.count_nonzero(labels == label) for label in correct]
    return {
        "found": bool(correct),
        "regions": int(labels.max()),
        "false_regions": int(labels.max()) - len(correct),
        "region_voxels": np.median(sizes) if sizes else np.nan,
        "seconds": seconds,
    }


def power(args):
    """A ball of 2% of the voxels, at R² 0.1 in the stroke study's lesion maps: 20 repeats against 30 separate fits."""
    model, start = SVNNRegressor(n_jobs=1, **args.settings), time.process_time()
    design = {"sizes": [SIZE], "r2": R2, "region": SHARE, "repeats": len(args.seeds(20))}
    resume = OUT / "cache" / "planning"
    table = check_calibration(model, lesion_maps(VOXEL_MM), **design, n_jobs=args.jobs, resume=resume)
    summary = PowerCurve(table).summary().set_index("method")
    show(f"The plan, after {time.process_time() - start:.0f} CPU seconds in this process", summary.T)
    fits = pd.DataFrame(each(args, separate_study, [(seed, args.settings) for seed in args.seeds(30)]))
    found = stats.binomtest(int(fits["found"].sum()), len(fits))
    separate = {"power": found.statistic} | found.proportion_ci()._asdict()
    separate |= dict(fits[["regions", "false_regions"]].sum()) | dict(
        fits[["region_voxels", "seconds"]].median()
    )
    show(f"{len(fits)} separate fits", pd.Series(separate))
    low, high = summary.loc["model", ["power_low", "power_high"]]
    print(
        f"Their power lies {'inside' if low <= found.statistic <= high else 'OUTSIDE'} the plan's interval."
    )


if __name__ == "__main__":
    main(__doc__, power)
