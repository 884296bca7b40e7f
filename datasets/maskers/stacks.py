"""Images that are read once and then used many times, as by the folds of a cross-validation."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.images.surface_files import by_side
from pyrogrove.datasets.layers import Layers, from_named_images, named_images
from pyrogrove.datasets.maskers.base import Masker, Settings
from pyrogrove.datasets.maskers.choice import choose_masker
from pyrogrove.datasets.maskers.masking import Tally, survey
from pyrogrove.datasets.maskers.profiles import ProfileMasker
from pyrogrove.datasets.maskers.reading import fills_curves, new_source
from pyrogrove.datasets.maskers.sources import Arrays, ImageStack, Source
from pyrogrove.datasets.maskers.space import Space, map_name, space_of
from pyrogrove.utils.memory import allocate

#: Each kind of stack has a length and `nbytes`, and an estimator takes any of them as X.
Stack = np.ndarray | ImageStack | Layers


def stack_images(X: Any, *, mask: Any = None, voxel_mm: float | None = None, mesh: Any = None) -> Stack:
    """Return X in a form whose rows `[indices]` can be fitted again and again without reading files."""
    masker, sources = choose_masker(X, Settings(mask=mask, voxel_mm=voxel_mm, mesh=mesh, profiles=False))

    def stacked(source: Source) -> Stack:
        if isinstance(source, ImageStack):
            return source
        if isinstance(source, Arrays) and not masker.stacks_arrays:
            return np.asanyarray(source.rows)
        if mask is None:
            return _stack_varying(masker, source, *survey(source))
        inside, _ = masker.place_mask(masker.open_mask(mask), source)
        return ImageStack(masker, source, inside)

    return from_named_images({name: stacked(source) for name, source in sources.items()})


def stack_new_images(X: Any, space: Space, *, whole: bool = False) -> Stack:
    """Read images once in a fitted model's space. `whole` images keep the voxels that an automatic mask left out."""

    def stacked(images: Any, layer: Space) -> Stack:
        masker, source = layer.geometry, new_source(images, layer)
        if isinstance(source, Arrays):
            return np.asanyarray(source.rows)
        if layer.mask_given or not whole:
            return ImageStack(masker, source, layer.mask)
        # There is no survey: a new image is judged by the model's mask, and not by the images beside it.
        tally = Tally(source.grid.size)
        return _stack_varying(masker, source, tally, source.scan(tally.add))

    return from_named_images({name: stacked(named_images(X)[name], x) for name, x in space.layers.items()})


def _stack_varying(masker: Masker, source: Source, tally: Tally, blocks: Any) -> ImageStack:
    """Store only the voxels that differ between the images."""
    keep = (tally.low < tally.high) | ((tally.missing > 0) & (tally.missing < len(source)))
    background = np.where(tally.missing > 0, np.nan, tally.low)
    return ImageStack(masker, source, keep, blocks, background)


def take_images(stack: Stack, rows: np.ndarray) -> Stack:
    """Return some rows of a stack. Images on disk may not fit in memory, so their copy goes where there is room."""
    if isinstance(stack, Layers):
        return stack.each(lambda images: take_images(images, rows))
    if not isinstance(stack, np.memmap):
        return stack[rows]
    taken = allocate(len(rows), stack[0].size, by_voxel=False).reshape(-1, *stack.shape[1:])
    for place, row in enumerate(rows):
        taken[place] = stack[row]
    return taken


def shows_profiles(stack: Stack) -> bool:
    """Return whether `profiles="auto"` takes these images as profiles."""
    return isinstance(choose_masker(stack, Settings())[0], ProfileMasker)


def has_uneven_gaps(stack: Stack, profiles: bool | str = "auto") -> bool:
    """Return whether a voxel is missing in some images but not all. Gaps in curves are filled, so they do not count."""
    settings = Settings(profiles=profiles)
    masker, sources = choose_masker(stack, settings)
    gaps = (sum((~np.isfinite(block)).sum(0) for block in source.blocks()) for source in sources.values())
    uneven = any(not np.isin(counts, (0, len(stack))).all() for counts in gaps)
    return uneven and not fills_curves(masker, sources, settings)


def lesion_volumes(sums: np.ndarray, space: Space, layer: int) -> np.ndarray:
    """Return the readers' `sums` of a subject's image number `layer`, in millilitres if voxels have a size."""
    own = np.atleast_2d(sums)[layer]
    if own.min() < 0:
        raise ValueError(
            f"Lesion volume is for maps of lesions, but image {(own < 0).argmax()} sums to less than zero."
        )
    return own * (space.geometry.millilitres or 1.0)


def whole_space(stack: Stack) -> Space:
    """Return the space of every voxel of the images' grid."""
    masker, sources = choose_masker(stack, Settings(profiles=False))
    return space_of(masker, np.ones(next(iter(sources.values())).grid.shape, bool))


def mask_contents(stack: Stack, mask: Any) -> Any:
    """Return all of a given mask that decides a result, for a hash: a file may change under its name."""
    opened = whole_space(stack).geometry.open_mask(mask)
    return opened.inside, opened.grid


def map_file_names(first: Any, mesh: Any, images: Sequence[str]) -> Callable[[str, bool], list[str]]:
    """Return what `Space.file_names` will be, from the `first` image of a study and the names of a subject's images."""
    with warnings.catch_warnings(action="ignore"):  # the fit gives them, about all the images
        masker, _ = choose_masker([first], Settings(mesh=mesh, profiles=False))
    names = images if len(images) > 1 else [""]
    return lambda stem, labels: [x for name in names for x in masker.file_names(map_name(stem, name), labels)]


def _row_names(pictures: Any, labels: pd.Index) -> list[str]:
    """Name files by their paths below the folder that they share, and any other images by their labels."""
    names = pictures.names if isinstance(pictures, ImageStack) else pictures
    listed = isinstance(names, list | tuple | np.ndarray | pd.Series) and len(names) == len(labels)
    names = [next(iter(by_side(name).values())) for name in names] if listed else [None]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return [f"image {label}" for label in labels]
    paths = [Path(name).absolute().parts for name in names]
    shared = len(os.path.commonprefix([path[:-1] for path in paths]))
    return [str(Path(*path[shared:])) for path in paths]


def names_by_image(pictures: Any, labels: pd.Index) -> list[list[str]]:
    """Name the rows of each of a subject's images, for messages."""
    return [
        [f"{name} ({column})" if column else name for name in _row_names(own, labels)]
        for column, own in named_images(pictures).items()
    ]
