"""Whether a plain array holds several curves a subject, or one picture."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from pyrogrove.datasets.images.sources import BLOCK, Source

#: Correlation falls at least so many times faster across curves than along them, and at most so many in a picture.
_CURVES, _PICTURE = 20, 4
_UNRELATED, _RELATED = 0.01, 0.2  # correlations of neighbours
_FEWEST_NODES, _MOST_CURVES = 8, 1000
_FEWEST_SUBJECTS, _ENOUGH_SUBJECTS = 5, 200
_MEASURES = 4  # so short an axis may list measures that are nearly the same, such as two diffusivities


def check_profiles(profiles: object) -> None:
    if not isinstance(profiles, bool | np.bool_) and not (isinstance(profiles, str) and profiles == "auto"):
        raise ValueError(f"profiles must be 'auto', True or False; got {profiles!r}.")


def is_plain(source: Source) -> bool:
    return source.grid.affine is None and source.grid.surface is None


def are_profiles(sources: Iterable[Source], profiles: bool | str) -> bool:
    """Whether a subject's images are taken as profiles. They share one geometry, so any of them can show it."""
    return any(map(_shows_curves, sources)) if profiles == "auto" else bool(profiles)


def are_curve_columns(sources: list[Source], profiles: bool | str) -> bool:
    """Whether each of a subject's several images is one curve, which may be missing as a profile may."""
    return (
        bool(profiles) and len(sources) > 1 and all(is_plain(x) and len(x.grid.shape) == 1 for x in sources)
    )


def _shows_curves(source: Source) -> bool:
    *leading, nodes = source.grid.shape
    sized = 1 < math.prod(leading) <= _MOST_CURVES and nodes >= _FEWEST_NODES
    if not (sized and is_plain(source) and len(source) >= _FEWEST_SUBJECTS):
        return False
    scores = _scores(source)
    axes = [axis for axis, length in enumerate(leading, 1) if length > min(_MEASURES, max(leading) - 1)]
    along, across = _likeness(scores, -1), max(_likeness(scores, axis) for axis in axes)
    if along**_CURVES > max(across, _UNRELATED):
        return True
    return across < max(along**_PICTURE, _RELATED) and _lacks_whole_lines(source)


def _scores(source: Source) -> np.ndarray:
    """The first subjects' values, standardised at each place. They are NaN where missing or constant."""
    count = min(max(BLOCK // source.grid.size, _FEWEST_SUBJECTS), _ENOUGH_SUBJECTS)
    values = np.array(list(itertools.islice(itertools.chain.from_iterable(source.blocks()), count)), float)
    seen = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        values = np.where(seen, values - values.sum(0, where=seen) / seen.sum(0), np.nan)
        values /= np.sqrt(np.square(values).sum(0, where=seen) / seen.sum(0))
    return values.reshape(-1, *source.grid.shape)


def _likeness(scores: np.ndarray, axis: int) -> float:
    """The mean correlation over subjects of neighbours along an axis, or zero if that is negative."""
    lined = np.moveaxis(scores, axis, 0)
    products = lined[1:] * lined[:-1]
    return float(np.clip(np.nansum(products) / max(np.isfinite(products).sum(), 1), 0, 1))


def _lacks_whole_lines(source: Source) -> bool:
    """Whether some subject lacks a line along the last axis, and no line has a gap between two of its values."""
    lacking = np.zeros(source.grid.size // source.grid.shape[-1], int)
    held = lacking > 0
    for block in source.blocks():
        seen = np.isfinite(block).reshape(len(block), len(lacking), -1)
        if (np.count_nonzero(np.diff(seen, prepend=False, append=False), axis=-1) > 2).any():
            return False
        lines = seen.any(-1)
        lacking += (~lines[lines.any(1)]).sum(0)
        held |= lines.any(0)
    return bool(lacking[held].any())
