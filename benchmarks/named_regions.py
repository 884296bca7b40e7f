"""Whether the 90% intervals of `region_effects` hold the effects that were planted in an atlas's regions.

The lesion maps need PYROGROVE_DATA and the AAL atlas.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import AAL, cached, each, main, show, timed_fit
from planted import lesion_maps
from scipy import stats

from pyrogrove import SVNNClassifier, SVNNRegressor
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.reading import learn_images
from pyrogrove.datasets.simulation import smooth_noise

FAMILIES = ("gaussian", "binary", "ordinal")
#: The variance that each region adds to a latent outcome whose noise has a variance of one.
SIZES = {"large": [0.35] * 2, "small": [0.03] * 3}
LOGISTIC = np.pi / np.sqrt(3)
FIRST_SEED = 30_000  # the method was developed on seeds below 200


class Problem(NamedTuple):
    """One simulated study. `truth` has the effect and the size of each region that is not null, by its label."""

    X: Any
    y: np.ndarray
    atlas: Any
    truth: pd.DataFrame


def problem(images, family, seed, voxel_mm=12):
    """Plant effects in 200 smooth images of 16 squares, or in 400 lesion maps with the AAL atlas.

    Two classes get all 944 maps. Effects lie where the images vary. An ordinal outcome has six levels, and its effects
    are in points.
    """
    rng, lesions = np.random.default_rng([seed, FAMILIES.index(family)]), images == "lesions"
    if lesions:
        maps = lesion_maps(voxel_mm)
        X, atlas = maps[np.sort(rng.permutation(len(maps))[: 944 if family == "binary" else 400])], AAL
    else:
        X = smooth_noise(200, (16, 16), rng)
        atlas = np.kron(np.arange(1, 17).reshape(4, 4), np.ones((4, 4), int))
    voxels, space = learn_images(X)
    labels = read_atlas(atlas).labels_in(space)[space.mask]
    loads = pd.DataFrame(voxels.T, dtype=float).groupby(labels).mean().drop(0, errors="ignore").T
    sizes = pd.Series(SIZES).explode()
    chosen = rng.choice(loads.columns, len(sizes), replace=False, p=loads.var() / loads.var().sum())
    effects = np.sqrt(sizes.to_numpy(float)) / loads[chosen].std().to_numpy()
    effects *= 1 if lesions else rng.choice([-1, 1], len(sizes))
    signal = loads[chosen].to_numpy() @ effects
    y = signal + rng.standard_normal(len(signal))
    if family == "binary":
        effects = LOGISTIC * effects
        y = (LOGISTIC * (signal - signal.mean()) + rng.logistic(size=len(signal)) > 0).astype(int)
    if family == "ordinal":
        cuts = signal.mean() + np.hypot(signal.std(), 1) * stats.norm.ppf([0.15, 0.35, 0.55, 0.75, 0.9])
        y = np.searchsorted(cuts, y)
        if lesions:
            effects = (stats.norm.cdf(effects[:, None] - cuts) - stats.norm.cdf(-cuts)).sum(1)
        else:
            effects = effects * stats.norm.pdf(signal[:, None] - cuts).sum(1).mean()
    return Problem(X, y, atlas, pd.DataFrame({"truth": effects, "size": sizes.index}, chosen))


def fitted(case, family, seed, settings):
    model = (SVNNClassifier if family == "binary" else SVNNRegressor)(
        random_state=seed, progress=False, **settings
    )
    timed_fit(model, case.X, case.y)
    return model


def scored(table, truth):
    table = table.join(truth, on="label").fillna({"truth": 0.0, "size": "null"})
    return pd.DataFrame(
        {
            "size": table["size"],
            "covers": table["truth"].between(table["lower"], table["upper"]),
            "excludes zero": (table["lower"] > 0) | (table["upper"] < 0),
            "estimate over truth": table["effect"] / table["truth"].replace(0, np.nan),
        }
    )


@cached
def ours(images, family, seed, settings):
    case = problem(images, family, seed)
    return scored(fitted(case, family, seed, settings).region_effects(case.atlas), case.truth)


def compared(args, images):
    for family in FAMILIES:
        calls = [(images, family, FIRST_SEED + seed, args.settings) for seed in args.seeds(40)]
        found = pd.concat(each(args, ours, calls)).groupby("size")
        show(f"{len(calls)} problems in {images} images, {family}", found.mean().assign(regions=found.size()))


def lesions(args):
    compared(args, "lesions")


def smooth(args):
    compared(args, "smooth")


if __name__ == "__main__":
    main(__doc__, lesions, smooth)
