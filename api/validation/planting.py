"""The design of a simulation on the user's own images: where the effect lies, and who is in each subsample."""

import difflib
import os
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from pyrogrove.analysis.messages import percent
from pyrogrove.datasets.features.groupings import participant_codes
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.images.files import is_image
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.utils.findings import shortened
from pyrogrove.utils.paths import exists

_VOXELS_AT_ONCE = 2048
_SMALLEST_SIZE = 10


def blocks(voxels: np.ndarray) -> list[np.ndarray]:
    """Split a matrix (images, voxels) into views of a few columns each."""
    return [voxels[:, span] for span in gen_batches(voxels.shape[1], _VOXELS_AT_ONCE)]


def given_region(region: Any, atlas: Any, space: Space) -> np.ndarray | None:
    """Return whether each voxel inside the mask belongs to the user's region, or None if that is only a size."""
    if atlas is not None:
        inside = _named(region, atlas, space)
    elif isinstance(region, Real):
        return None
    elif isinstance(region, str | os.PathLike) or is_image(region):
        if isinstance(region, str) and not exists(region):
            raise ValueError(f"The region {region!r} is no file. If it is a name, give its atlas too.")
        inside = read_atlas(region).labels_in(space) != 0
    elif np.shape(region) != space.mask.shape:
        raise ValueError(f"region must have the maps' shape {space.mask.shape}; got {np.shape(region)}.")
    else:
        inside = np.asarray(region, dtype=bool)
    return inside[space.mask]


def _named(region: Any, atlas: Any, space: Space) -> np.ndarray:
    """Return the map of the regions that have these names in an atlas."""
    names, atlas = np.atleast_1d(region).tolist(), read_atlas(atlas)
    if not all(isinstance(name, str) for name in names):
        raise ValueError("With an atlas, give the name of the region in which to plant the effect.")
    known = {label: atlas.name(label) for label in np.unique(atlas.labels).tolist() if label}
    for name in names:
        if name not in known.values():
            close = difflib.get_close_matches(name, known.values(), n=3) or list(known.values())
            raise ValueError(f"{atlas.source} has no region {name!r}. It has {shortened(close, 8)}.")
    return np.isin(atlas.labels_in(space), [label for label, name in known.items() if name in names])


def described(region: Any, atlas: Any, space: Space) -> str:
    """Say where the effect is planted, for a report."""
    if atlas is not None:
        return " and ".join(np.atleast_1d(region))
    if isinstance(region, Real):
        return f"a ball of {percent(float(region))} of the {space.geometry.noun[1]}, at a new place in each repeat"
    return "the region that was given"


def random_ball(share: float, variance: np.ndarray, space: Space, rng: np.random.Generator) -> np.ndarray:
    """Return whether each voxel inside the mask belongs to a ball that holds this `share` of them."""
    # The centre is drawn where the images vary, because only there could a study find anything.
    centre = int(rng.choice(len(variance), p=variance / variance.sum()))
    distance = space.geometry.distances(space.mask, centre)
    reached = np.isfinite(distance)  # another hemisphere, or another image, is infinitely far away
    return distance <= np.quantile(distance[reached], min(1.0, share / reached.mean()))


def checked_sizes(sizes: Sequence[int] | str, available: int, what: str) -> list[int]:
    """Return the distinct sizes in order, and refuse any that so many `available` participants cannot fill."""
    listed = np.ravel(sizes).tolist()
    if listed == ["auto"]:
        listed = [max(available // part, _SMALLEST_SIZE) for part in (4, 2, 1)]
    if not listed or not all(isinstance(size, int) and size >= _SMALLEST_SIZE for size in listed):
        raise ValueError(f"The sizes must be whole numbers of at least {_SMALLEST_SIZE}; got {sizes!r}.")
    if max(listed) > available:
        raise ValueError(
            f"A size of {max(listed):,} is more than the {available:,} {what}, and copies of images would "
            f"overstate the power. Give sizes up to {available:,}, or add images from a similar study."
        )
    return sorted(set(listed))


def people_of(X: Any, rows: int) -> np.ndarray:
    """Return a code for each row's participant. Rows share one only if X is a data frame whose ids repeat."""
    found = participant_codes(X)
    return np.arange(rows) if found is None else found[1]


def one_row_each(people: pd.Series, rng: np.random.Generator) -> np.ndarray:
    """Return one random row of each participant, with the participants in random order.

    `people` holds their codes by row. Those who have many rows are no more likely to come first.
    """
    chosen = people.iloc[rng.permutation(len(people))].drop_duplicates()
    return rng.permutation(chosen.index.to_numpy())
