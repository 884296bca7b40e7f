"""Images that are read once and then used many times, as by the folds of a cross-validation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyrogrove.datasets.geometry.space import Space, map_name
from pyrogrove.datasets.images.curves import are_curve_columns, are_profiles
from pyrogrove.datasets.images.masking import Tally, read_mask
from pyrogrove.datasets.images.reading import (
    fill,
    first_pass,
    given_mask,
    new_source,
    read_with_gaps,
    survey,
    training_source,
    training_sources,
)
from pyrogrove.datasets.images.sources import Arrays, ImageStack, Source
from pyrogrove.datasets.images.surface_sources import needs_mesh, surface_source
from pyrogrove.datasets.layers import Layers, each_image
from pyrogrove.utils.memory import allocate

#: Each has a length and `nbytes`, and an estimator takes any as X.
Stack = np.ndarray | ImageStack | Layers


def stack_images(X: Any, *, mask: Any = None, voxel_mm: float | None = None, mesh: Any = None) -> Stack:
    """X in a form whose rows `[indices]` can be fitted again and again without reading files."""
    if isinstance(X, Layers):
        return Layers(training_sources(X, voxel_mm, mesh)).each(lambda source: _stacked(source, mask))
    return _stacked(training_source(X, voxel_mm, mesh), mask)


def _stacked(source: Source, mask: Any, *, training: bool = True) -> Stack:
    if isinstance(source, Arrays) and source.grid.surface is None:
        return source.rows if isinstance(source.rows, np.ndarray) else np.asarray(source.rows)
    if isinstance(source, ImageStack):
        return source
    if mask is None:
        if training:
            tally, blocks = survey(source)
        else:  # a new image is judged by the model's mask, and not by the images beside it
            blocks = first_pass(source, (tally := Tally(source.grid.size)).add)
        keep = (tally.low < tally.high) | ((tally.missing > 0) & (tally.missing < len(source)))
        background = np.where(tally.missing > 0, np.nan, tally.low)
    else:
        blocks, keep = source.blocks(), given_mask(source, mask)[0].ravel()
        background = np.full(source.grid.size, np.nan, np.float32)
    columns, rows = np.flatnonzero(keep), np.arange(len(source))
    values = fill(allocate(len(rows), len(columns), by_voxel=False), blocks, columns)
    names = tuple(map(source.name, range(len(source))))
    return ImageStack(
        source.grid, source.native, values, columns, background, names, rows, notes=source.notes
    )


def stack_new_images(X: Any, space: Space, *, whole: bool = False) -> Stack:
    """Images read once in a fitted model's space. `whole` ones keep the voxels that an automatic mask left out."""
    if isinstance(X, Layers):
        return Layers(
            {name: stack_new_images(X.images[name], own, whole=whole) for name, own in space.layers.items()}
        )
    source = new_source(X, space)
    if whole and not space.mask_given:
        return _stacked(source, None, training=False)
    voxels, grid = read_with_gaps(source, space), space.grid
    rows, background = np.arange(len(voxels)), np.full(grid.size, np.nan, np.float32)
    names = tuple(map(source.name, range(len(source))))
    return ImageStack(grid, grid, voxels, np.flatnonzero(space.mask), background, names, rows)


def take_images(stack: Stack, rows: np.ndarray) -> Stack:
    """Some of the images. Those on disk may not fit in memory, so their copy goes where there is room."""
    if isinstance(stack, Layers):
        return stack.each(lambda images: take_images(images, rows))
    if not isinstance(stack, np.memmap):
        return stack[rows]
    taken = allocate(len(rows), stack[0].size, by_voxel=False).reshape(-1, *stack.shape[1:])
    for place, row in enumerate(rows):
        taken[place] = stack[row]
    return taken


def _sources(stack: Stack) -> list[Source]:
    return [x if isinstance(x, ImageStack) else Arrays(x) for x in each_image(stack)]


def shows_profiles(stack: Stack) -> bool:
    """Whether `profiles="auto"` takes these images as profiles."""
    return are_profiles(_sources(stack), "auto")


def has_uneven_gaps(stack: Stack, profiles: bool | str = "auto") -> bool:
    """Whether any voxel is missing in some images, and not in all. Gaps in curves are filled, so they do not count."""
    sources = _sources(stack)
    gaps = (sum((~np.isfinite(block)).sum(0) for block in source.blocks()) for source in sources)
    uneven = any(not np.isin(counts, (0, len(stack))).all() for counts in gaps)
    return uneven and not (are_curve_columns(sources, profiles) or are_profiles(sources, profiles))


def image_totals(stack: Stack, voxels: np.ndarray) -> np.ndarray:
    """Each image's sum. Files give the whole lesion, rarely lesioned voxels included; arrays, the `voxels` in use."""
    if not isinstance(stack, ImageStack):
        return voxels.sum(1)
    return np.concatenate([np.where(np.isfinite(block), block, 0).sum(1) for block in stack.blocks()])


def lesion_volumes(sums: np.ndarray, space: Space, layer: int) -> np.ndarray:
    """From the readers' `sums`, those of a subject's image number `layer`: in millilitres where voxels have a size."""
    if (own := np.atleast_2d(sums)[layer]).min() < 0:
        raise ValueError(
            f"Lesion volume is for maps of lesions, but image {(own < 0).argmax()} sums to less than zero."
        )
    return own * (space.geometry.millilitres or 1.0)


def whole_space(stack: ImageStack | Layers) -> Space:
    """Every voxel of the images' grid."""
    grid = each_image(stack)[0].grid
    return Space(np.ones(grid.shape, bool), grid.affine, own_geometry=grid.surface, frame=grid.frame)


def mask_contents(stack: Stack, mask: Any) -> Any:
    """Return all of a given mask that decides a result, for a hash: a file may change under its name."""
    return read_mask(mask, _sources(stack)[0].grid.surface is not None)


def map_file_names(first: Any, mesh: Any, images: Sequence[str]) -> Callable[[str, bool], list[str]]:
    """Return what `Space.file_names` will be, from the `first` image of a study and the names of a subject's images."""
    surface = surface_source([first], mesh).grid.surface if mesh is not None or needs_mesh([first]) else None

    def file_names(stem: str, labels: bool) -> list[str]:
        patterns = ["{}.nii.gz"] if surface is None else surface.file_names(labels)
        names = images if len(images) > 1 else [""]
        return [pattern.format(map_name(stem, name)) for name in names for pattern in patterns]

    return file_names
