"""From the user's images to a float32 matrix (images, voxels), without a second copy of it on the way.

The steps here are the same for every geometry. Whatever depends on the geometry is asked of its masker.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyrogrove.datasets.layers import named_images
from pyrogrove.datasets.maskers import messages
from pyrogrove.datasets.maskers.base import Masker, Settings
from pyrogrove.datasets.maskers.choice import choose_masker
from pyrogrove.datasets.maskers.layered import LayeredSpace
from pyrogrove.datasets.maskers.masking import Tally, automatic_mask, survey
from pyrogrove.datasets.maskers.sources import ImageStack, Source, as_items, in_blocks
from pyrogrove.datasets.maskers.space import Space, space_of
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.memory import allocate


class TrainingImages(NamedTuple):
    """The matrix and its space, and for each image whether it is blank or mostly missing, and its sum.

    With several images a subject, the last three have a row for each. A sum includes what an automatic mask left out.
    """

    voxels: np.ndarray
    space: Space
    blank: np.ndarray
    mostly_missing: np.ndarray
    sums: np.ndarray


class NewImages(NamedTuple):
    """The matrix, the imputed voxels of each row that has any, and the sums (a subject's images, rows)."""

    voxels: np.ndarray
    gaps: dict[int, np.ndarray]
    sums: np.ndarray


def learn_images(X: Any, **options: Any) -> tuple[np.ndarray, Space]:
    """Return only the matrix and the space of `read_training_images`."""
    return read_training_images(X, **options)[:2]


def read_training_images(X: Any, *, by_voxel: bool = True, **options: Any) -> TrainingImages:
    """Read training images, and learn the `Space` in which `read_new_images` reads more.

    The matrix is uncentred, with its columns in the order of `np.flatnonzero(space.mask)`. It is the user's own array
    if that is float32 and complete, so it must not be written to. Otherwise `by_voxel` stores each voxel's images
    together, which suits full gradients, whereas minibatches read whole images. The `options` are the `Settings`.
    """
    settings = Settings(**options)
    masker, sources = choose_masker(X, settings)
    curves = fills_curves(masker, sources, settings)
    if curves:
        held = [np.concatenate([np.isfinite(block).any(1) for block in x.blocks()]) for x in sources.values()]
        _refuse_empty(np.flatnonzero(~np.any(held, axis=0)).tolist())
    if len(sources) == 1:
        return _learn(masker, sources[""], settings, curves, by_voxel)
    spaces, matrices, summaries = {}, [], []
    for name, source in sources.items():
        try:
            voxels, spaces[name], *summary = _learn(masker, source, settings, curves, by_voxel)
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from error
        matrices.append(voxels)
        summaries.append(summary)
    del voxels  # so that joining the matrices can free each in turn
    space = LayeredSpace.of(spaces, matrices)
    blank, mostly_missing, sums = map(np.array, zip(*summaries, strict=True))
    return TrainingImages(space.join(matrices, by_voxel), space, blank, mostly_missing, sums)


def fills_curves(masker: Masker, sources: dict[str, Source], settings: Settings) -> bool:
    """Return whether each subject has several curves, whose gaps get the training means even without `impute`."""
    return bool(settings.profiles) and masker.holds_curves(len(sources))


def _learn(
    masker: Masker, source: Source, settings: Settings, curves: bool, by_voxel: bool
) -> TrainingImages:
    """Mask and read one of a subject's images."""
    notes = list(source.notes)
    if not source.grid.matches(source.native):
        notes.append(messages.resampled(str(source.native), str(source.grid)))
    given = settings.mask is not None or settings.coordinates is not None
    if given:
        inside = np.ones(source.grid.shape, bool)
        if settings.mask is not None:
            inside, on_mask = masker.place_mask(masker.open_mask(settings.mask), source)
            notes += on_mask
        voxels = source.gather(inside, by_voxel=by_voxel)
        tally = Tally(voxels.shape[1])
        for rows in in_blocks(*voxels.shape):
            tally.add(voxels[rows])
        means, missing = tally.means, int(tally.missing.sum())
    else:
        tally, blocks = survey(source)
        keep, left_out = automatic_mask(tally, masker, source.names, fills_gaps=curves)
        notes += left_out
        inside = keep.reshape(source.grid.shape)
        voxels = source.gather(inside, blocks, by_voxel)
        means, missing = tally.means[keep], int(tally.missing[keep].sum())
    imputes = settings.impute or curves
    if missing:
        notes.append(_filled_curves(voxels, inside) if curves else messages.imputed_voxels(missing))
        voxels = _complete(voxels, source, means if imputes else None)
    blank, mostly_missing = np.array(tally.blank), tally.mostly_missing
    if curves:  # a subject who lacks this image altogether has other curves, and so is not odd
        held = np.array(tally.present) > 0
        blank, mostly_missing = blank & held, mostly_missing & held
    space = space_of(
        masker,
        inside,
        notes=tuple(notes),
        means=means if imputes else None,
        resampled=settings.voxel_mm is not None,
        mask_given=given,
        sparse=tally.is_sparse(masker.sparse_share),
    )
    sums = voxels.sum(1, dtype=float) if given else np.array(tally.sums)
    return TrainingImages(voxels, space, blank, mostly_missing, sums)


def _filled_curves(voxels: np.ndarray, inside: np.ndarray) -> Finding:
    """Return the note that counts the missing values, and the curves and subjects that have any."""
    rows, columns = np.nonzero(~np.isfinite(voxels))
    curves = np.unique(rows * inside.size + np.flatnonzero(inside)[columns] // inside.shape[-1])
    return messages.filled_curves(len(rows), len(curves), len(np.unique(rows)))


def _refuse_empty(rows: list[int]) -> None:
    if rows:
        raise ValueError(f"All values of image {rows[0]} are NaN or infinite. Leave that subject out.")


def read_images(X: Any, space: Space) -> np.ndarray:
    """Return only the matrix of `read_new_images`."""
    return read_new_images(X, space).voxels


def read_new_images(X: Any, space: Space) -> NewImages:
    """Read new images as the training images were read."""
    matrices, sums, spans = [], [], space.spans
    gaps: dict[int, np.ndarray] = {}
    for (name, layer), span in zip(space.layers.items(), spans, strict=True):
        source = new_source(named_images(X)[name], layer)
        totals: list[float] = []
        voxels = source.gather(layer.mask, None if layer.mask_given else _summed(source, totals))
        for rows in in_blocks(*voxels.shape) if layer.means is not None else ():
            missing = ~np.isfinite(voxels[rows])
            for row in np.flatnonzero(missing.any(1)).tolist():
                gaps.setdefault(rows.start + row, np.zeros(spans[-1].stop, bool))[span] = missing[row]
        matrices.append(_complete(voxels, source, layer.means))
        sums.append(totals or matrices[-1].sum(1, dtype=float))
    if space.geometry.holds_curves(len(spans)):
        _refuse_empty([row for row, missing in gaps.items() if missing.all()])
    return NewImages(space.join(matrices), gaps, np.array(sums))


def _summed(source: Source, sums: list[float]) -> Iterator[np.ndarray]:
    """Yield the source's blocks, and on the way add the sum of each whole image to `sums`."""
    for block in source.blocks():
        sums.extend(block.sum(1, float, where=np.isfinite(block)))
        yield block


def new_source(X: Any, space: Space) -> Source:
    """Open one of a subject's images on the grid of a fitted model."""
    X, grid = as_items(X), space.grid
    source = X if isinstance(X, ImageStack) else space.geometry.open_new(X, grid, resample=space.resampled)
    source.check_cover(space.mask, "the model's mask")
    packed = space.mask_given and source.grid.shape == (space.mask.sum(),)
    if not packed and not source.grid.matches(grid):
        also = f", or of its mask's {space.mask.sum()} voxels" if space.mask_given else ""
        raise ValueError(
            f"X has the shape {(len(source), *source.grid.shape)}, but the model expects n images of shape "
            f"{grid.shape}{also}. For one image, pass X[None]."
        )
    return source


def _complete(voxels: np.ndarray, source: Source, means: np.ndarray | None) -> np.ndarray:
    """Put `means` in place of missing values. Without `means`, refuse the first image that has any."""
    for rows in in_blocks(*voxels.shape):
        finite = np.isfinite(voxels[rows])
        if finite.all():
            continue
        if means is None:
            row = int(np.argmin(finite.all(1)))
            raise ValueError(
                f"There are {(~finite[row]).sum():,} NaN or infinite voxels inside the mask in "
                f"{source.names[rows.start + row]}. Fit with `impute=True` to use their training means, or with a "
                "mask that leaves them out."
            )
        users = source.as_matrix()
        if users is not None and np.may_share_memory(voxels, users):  # the user's array is not ours to change
            voxels = allocate(*users.shape, by_voxel=True)
            voxels[:] = users
        np.copyto(voxels[rows], means, where=~finite)
    return voxels
