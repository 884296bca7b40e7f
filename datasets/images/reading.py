"""From users' images to a float32 matrix (images, voxels), holding no second copy of it on the way."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pyrogrove.datasets.geometry.arrays import PlainArray
from pyrogrove.datasets.geometry.base import Geometry
from pyrogrove.datasets.geometry.grids import Grid, with_voxel_size
from pyrogrove.datasets.geometry.layered import LayeredSpace
from pyrogrove.datasets.geometry.profiles import Profiles
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.agreement import check_new, check_training
from pyrogrove.datasets.images.coverage import check_first, check_near
from pyrogrove.datasets.images.curves import are_curve_columns, are_profiles, check_profiles, is_plain
from pyrogrove.datasets.images.given_masks import open_mask, surface_mask
from pyrogrove.datasets.images.layers import joined_matrix, joined_space, typical_deviation
from pyrogrove.datasets.images.masking import Tally, automatic_mask
from pyrogrove.datasets.images.sources import BLOCK, Arrays, Files, ImageStack, Source, open_rows
from pyrogrove.datasets.images.surface_sources import as_items, needs_mesh, surface_source
from pyrogrove.datasets.layers import Layers
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.memory import allocate, available_memory, scratch_folder, writing_in

_BYTES_PER_VOXEL = 64  # of the working copies of one image, and its tally


class TrainingImages(NamedTuple):
    """The matrix and its space; and of each image, whether it is empty or mostly missing, and its sum.

    With several images a subject, those three have a line for each. A sum takes in what an automatic mask left out.
    """

    voxels: np.ndarray
    space: Space
    blank: np.ndarray
    mostly_missing: np.ndarray
    sums: np.ndarray


class NewImages(NamedTuple):
    """The matrix, the imputed voxels of each row that has any, and the sums as in `TrainingImages`, (images, rows)."""

    voxels: np.ndarray
    gaps: dict[int, np.ndarray]
    sums: np.ndarray


def learn_images(X: Any, **options: Any) -> tuple[np.ndarray, Space]:
    """The matrix and the space of `read_training_images`."""
    return read_training_images(X, **options)[:2]


def read_training_images(
    X: Any,
    *,
    voxel_mm: float | None = None,
    mesh: Any = None,
    by_voxel: bool = True,
    profiles: bool | str = "auto",
    **options: Any,
) -> TrainingImages:
    """Read training images, and learn the `Space` in which `read_images` reads more.

    The matrix is uncentred, with its columns in the order of `np.flatnonzero(space.mask)`. It is the user's
    own array where that is float32 and complete, so it must not be written to. Otherwise `by_voxel` stores
    each voxel's images together, which suits full gradients; minibatches read whole images. The `options` are
    an estimator's `mask`, `coordinates` and `impute`, and `profiles` is its own too.
    """
    check_profiles(profiles)
    layered = isinstance(X, Layers)
    sources = training_sources(X, voxel_mm, mesh) if layered else {"": training_source(X, voxel_mm, mesh)}
    options |= {"resampled": voxel_mm is not None} | _curve_options(
        list(sources.values()), profiles, **options
    )
    if not layered:
        return _learn(sources[""], by_voxel, **options)
    spaces, matrices, looks = {}, [], []
    for name, source in sources.items():
        try:
            voxels, spaces[name], *look = _learn(source, by_voxel, **options)
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from error
        matrices.append(voxels)
        looks.append(look)
    del voxels
    space = joined_space(spaces, list(map(typical_deviation, spaces, matrices)))
    return TrainingImages(
        joined_matrix(matrices, space, by_voxel), space, *map(np.array, zip(*looks, strict=True))
    )


def _curve_options(
    sources: list[Source], profiles: bool | str, mask: Any = None, coordinates: Any = None, **_: Any
) -> dict[str, bool]:
    """Whether the images are `profiles`, and whether their gaps are `filled` as those of curves are."""
    plain = is_plain(sources[0]) and coordinates is None
    if not plain or (mask is not None and open_mask(mask).grid.affine is not None):
        if profiles and profiles != "auto":
            raise ValueError(
                "`profiles=True` is for plain arrays (n, ..., nodes), with no affine, `mesh` or `coordinates`."
            )
        return {}
    found = are_profiles(sources, profiles)
    if filled := found or are_curve_columns(sources, profiles):
        held = [np.concatenate([np.isfinite(block).any(1) for block in x.blocks()]) for x in sources]
        _refuse_empty(np.flatnonzero(~np.any(held, axis=0)).tolist())
    return {"profiles": found, "filled": filled}


def _refuse_empty(rows: list[int]) -> None:
    if rows:
        raise ValueError(f"All values of image {rows[0]} are NaN or infinite. Leave that subject out.")


def _filled_curves(voxels: np.ndarray, inside: np.ndarray) -> list[Finding]:
    """The note that counts the gaps in profiles, if there are any."""
    rows, columns = np.nonzero(~np.isfinite(voxels))
    curves = np.unique(rows * inside.size + Profiles(inside.shape).unit_groups(inside)[columns])
    return [messages.filled_curves(len(rows), len(curves), len(np.unique(rows)))] if len(rows) else []


def _learn(
    source: Source,
    by_voxel: bool,
    *,
    resampled: bool,
    mask: Any = None,
    coordinates: Any = None,
    impute: bool = False,
    profiles: bool = False,
    filled: bool = False,
) -> TrainingImages:
    grid, notes = source.grid, list(source.notes)
    if coordinates is not None and (mask is not None or grid.surface is not None):
        raise ValueError(f"Give either {'`mesh`' if mask is None else '`mask`'} or `coordinates`, not both.")
    if not grid.matches(source.native):
        notes.append(messages.resampled(str(source.native), str(grid)))
    given, own = mask is not None or coordinates is not None, grid.surface
    if isinstance(coordinates, Geometry):
        own, coordinates = coordinates, coordinates.positions()
    if given:
        if coordinates is not None:
            coordinates = _check_coordinates(coordinates, source)
        inside = np.ones(grid.shape, bool)
        if mask is not None:
            inside, grid, on_mask = given_mask(source, mask)
            notes += on_mask
        voxels = _gather(source, inside, by_voxel=by_voxel)
        tally = Tally(voxels.shape[1])
        for _, block in _row_blocks(voxels):
            tally.add(block)
        means = tally.means if impute or filled else None
        if not filled and (missing := int(tally.missing.sum())):
            voxels = _complete(voxels, source, means)
            notes.append(messages.imputed_voxels(missing))
    else:
        tally, again = survey(source)
        # A curve has no background to trim, and keeping its constant points lets it be used where it lies.
        curve = len(grid.shape) == 1 and grid.surface is None
        keep, left_out = automatic_mask(tally, grid, source.name, finite_only=curve, filled=filled)
        inside, means = keep.reshape(grid.shape), tally.means[keep] if impute or filled else None
        voxels = _gather(source, inside, again, by_voxel)
        notes += left_out
    blank, mostly_missing = np.array(tally.blank), tally.mostly_missing
    if profiles:
        own = Profiles(inside.shape)
        notes.insert(0, messages.taken_as_profiles(math.prod(inside.shape[:-1]), inside.shape[-1]))
    if filled:
        notes += _filled_curves(voxels, inside)
        voxels, held = _complete(voxels, source, means), np.array(tally.present) > 0
        blank, mostly_missing = blank & held, mostly_missing & held  # the subject has other curves
    space = Space(
        inside,
        grid.affine,
        coordinates,
        notes=tuple(notes),
        means=means,
        resampled=resampled,
        mask_given=given,
        sparse=tally.is_sparse(grid),
        own_geometry=own,
        frame=grid.frame,
    )
    sums = voxels.sum(1, dtype=float) if given else np.array(tally.sums)
    return TrainingImages(voxels, space, blank, mostly_missing, sums)


def read_images(X: Any, space: Space) -> np.ndarray:
    """The matrix of `read_new_images`."""
    return read_new_images(X, space).voxels


def read_new_images(X: Any, space: Space) -> NewImages:
    """Read new images as the training images were read."""
    new = _read_layers(X, space) if isinstance(space, LayeredSpace) else _read_one(X, space)
    if holds_curves(space):
        _refuse_empty([row for row, missing in new.gaps.items() if missing.all()])
    return new


def holds_curves(space: Space) -> bool:
    """Whether each subject has several curves: as profiles, or one in each of several columns."""
    first, *others = (layer.geometry for layer in space.layers.values())
    return isinstance(first, Profiles) or bool(others and type(first) is PlainArray and len(first.shape) == 1)


def _read_one(X: Any, space: Space) -> NewImages:
    source, gaps, sums = new_source(X, space), dict[int, np.ndarray](), []

    def summed() -> Iterator[np.ndarray]:
        for block in source.blocks():
            sums.extend(block.sum(1, float, where=np.isfinite(block)))
            yield block

    voxels = _gather(source, space.mask, None if space.mask_given else summed())
    if space.means is not None:
        for start, block in _row_blocks(voxels):
            missing = ~np.isfinite(block)
            gaps |= {start + row: missing[row] for row in np.flatnonzero(missing.any(1)).tolist()}
    voxels = _complete(voxels, source, space.means)
    return NewImages(voxels, gaps, np.array([sums or voxels.sum(1, dtype=float)]))


def _read_layers(X: Layers, space: LayeredSpace) -> NewImages:
    each, gaps = (
        [_read_one(X.images[name], layer) for name, layer in space.layers.items()],
        dict[int, np.ndarray](),
    )
    for own, span in zip(each, space.spans, strict=True):
        for row, missing in own.gaps.items():
            gaps.setdefault(row, np.zeros(int(space.mask.sum()), bool))[span] = missing
    return NewImages(joined_matrix([x.voxels for x in each], space), gaps, np.vstack([x.sums for x in each]))


def read_with_gaps(source: Source, space: Space) -> np.ndarray:
    """The model's voxels of new images, with the missing ones as they are."""
    return _gather(source, space.mask)


def new_source(X: Any, space: Space) -> Source:
    """X on the grid of a fitted model."""
    grid = space.grid
    rows = (
        open_rows(X)
        if grid.surface is None
        else surface_source(as_items(X), None, grid.surface, training=False)
    )
    if not isinstance(rows, Arrays) and grid.affine is None and grid.surface is None:
        raise ValueError(f"The model was fitted on arrays, so give it an array (n, {grid}), not image files.")
    source: Source
    if isinstance(rows, list):
        source = Files(rows, grid, resample=space.resampled, notes=check_new(rows, grid))
        source.check_cover(space.mask, "the model's mask")
    else:
        source = rows
    packed = space.mask_given and source.grid.shape == (space.mask.sum(),)
    if not packed and not source.grid.matches(grid):
        also = f", or of its mask's {space.mask.sum()} voxels" if space.mask_given else ""
        raise ValueError(
            f"X has the shape {(len(source), *source.grid.shape)}, but the model expects n images of shape "
            f"{grid.shape}{also}. For one image, pass X[None]."
        )
    return source


def training_sources(X: Layers, voxel_mm: float | None, mesh: Any) -> dict[str, Source]:
    """Each of a subject's images, on the grid of the first."""
    (first, images), *others = X.images.items()
    sources = {first: training_source(images, voxel_mm, mesh)}
    grid = sources[first].grid
    for name, images in others:
        try:
            own = (
                training_source(images, voxel_mm, mesh)
                if grid.surface is None
                else surface_source(as_items(images), None, grid.surface)
            )
            if isinstance(own, Files) and grid.affine is not None:
                notes = own.notes + check_new(own.files, grid)
                own = Files(own.files, grid, resample=voxel_mm is not None, notes=tuple(dict.fromkeys(notes)))
            if not own.grid.matches(grid) or (own.grid.affine is None) != (grid.affine is None):
                raise ValueError(f"They are of another shape or kind ({own.grid}, against {grid}).")
        except ValueError as error:
            raise ValueError(
                f"The images in {name!r} must lie where those in {first!r} do. {error}"
            ) from error
        sources[name] = own
    return sources


def training_source(X: Any, voxel_mm: float | None, mesh: Any = None) -> Source:
    """X on the grid of its first image, on cubes of `voxel_mm` over that, or on a surface."""
    if needs_mesh(X := as_items(X)) or mesh is not None:
        if voxel_mm is not None:
            raise ValueError("`voxel_mm` resamples volumes, and these images lie on a surface. Leave it out.")
        return surface_source(X, mesh)
    if voxel_mm is not None and not (isinstance(voxel_mm, Real) and 0 < voxel_mm < math.inf):
        raise ValueError(f"voxel_mm must be a positive number of millimetres; got {voxel_mm!r}.")
    rows = open_rows(X)
    if isinstance(rows, Arrays):
        if voxel_mm is not None:
            raise ValueError(
                "`voxel_mm` needs images with an affine; plain arrays have no size in millimetres."
            )
        return rows
    if isinstance(rows, ImageStack):  # resampled already
        return rows
    notes = check_training(rows)
    if voxel_mm is not None:
        check_first(rows)
    grid = rows[0].grid if voxel_mm is None else with_voxel_size(rows[0].grid, voxel_mm)
    if voxel_mm is not None and (needed := _BYTES_PER_VOXEL * math.prod(grid.shape)) > available_memory():
        raise MemoryError(
            f"A grid of {grid} over {rows[0].name} needs {needed / 1e9:.3g} GB to read. Use a larger `voxel_mm`."
        )
    return Files(rows, grid, resample=voxel_mm is not None, notes=notes)


def _check_coordinates(coordinates: Any, source: Source) -> np.ndarray:
    points = np.array(coordinates, dtype=float)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not points.size or source.grid.shape != points.shape[:1]:
        raise ValueError(
            f"With `coordinates` (p, d), X must be an array (n, p); got {points.shape} and "
            f"{(len(source), *source.grid.shape)}."
        )
    if not np.isfinite(points).all():
        raise ValueError(f"Row {np.argwhere(~np.isfinite(points))[0, 0]} of `coordinates` is not finite.")
    return points


def given_mask(source: Source, mask: Any) -> tuple[np.ndarray, Grid, tuple[Finding, ...]]:
    """The mask, the grid it lies on, and the notes on it. Arrays take their grid from the mask."""
    if source.grid.surface is not None:
        opened = surface_mask(mask, source.grid.surface)
        return opened.inside, source.grid, opened.alone()
    opened = open_mask(mask)
    if not isinstance(source, Arrays):
        inside, notes = opened.on(source.grid, source.native)
        source.check_cover(inside, "the mask")
        return inside, source.grid, notes
    inside = opened.inside
    if source.grid.shape not in (inside.shape, (inside.sum(),)):
        raise ValueError(
            f"X has the shape {(len(source), *source.grid.shape)}, but with this mask it must hold n images "
            f"of shape {inside.shape}, or n rows of the mask's {inside.sum()} voxels."
        )
    return inside, opened.grid, opened.alone()


def survey(source: Source) -> tuple[Tally, Iterator[np.ndarray]]:
    """The tally of training images that come with no mask, and their blocks again."""
    if isinstance(source, Files):
        check_near(source.files, source.native)
    tally = Tally(source.grid.size)
    again = first_pass(source, tally.add)
    source.check_cover(tally.varying, "the voxels that vary among the images")
    return tally, again


def first_pass(source: Source, look: Callable[[np.ndarray], None]) -> Iterator[np.ndarray]:
    """Show every block to `look`, and return the blocks again. Files are decoded and resampled only once."""
    if isinstance(source, Arrays | ImageStack):
        for block in source.blocks():
            look(block)
        return source.blocks()

    def spooled() -> Iterator[Any]:
        folder = scratch_folder()
        with writing_in(folder), tempfile.TemporaryFile(dir=folder) as spool:
            for block in source.blocks():
                look(block)
                spool.write(np.packbits(nonzero := block[0] != 0).tobytes())
                spool.write(block[0, nonzero].tobytes())
            spool.flush()
            yield None
            spool.seek(0)
            for _ in range(len(source)):
                image = np.zeros(source.grid.size, np.float32)
                bits = np.frombuffer(spool.read(-(-image.size // 8)), np.uint8)
                nonzero = np.unpackbits(bits, count=image.size).view(bool)
                image[nonzero] = np.frombuffer(spool.read(4 * int(np.count_nonzero(nonzero))), np.float32)
                yield image[None]

    next(blocks := spooled())  # runs the first pass; the file lives as long as the generator
    return blocks


def _gather(
    source: Source, mask: np.ndarray, blocks: Iterable[np.ndarray] | None = None, by_voxel: bool = True
) -> np.ndarray:
    """The mask's voxels of every image. A source with just that many voxels holds them already."""
    columns = np.flatnonzero(mask)
    if len(columns) == source.grid.size:
        if isinstance(source, Arrays) and (own := source.as_matrix()) is not None:
            return own
        columns = np.arange(len(columns))
    return fill(allocate(len(source), len(columns), by_voxel=by_voxel), blocks or source.blocks(), columns)


def fill(matrix: np.ndarray, blocks: Iterable[np.ndarray], columns: np.ndarray) -> np.ndarray:
    """Write several rows at a time: one row of a matrix stored by voxel touches all of its memory."""
    waiting, written, read = [], 0, 0
    for block in blocks:
        waiting.append(block[:, columns])
        read += len(block)
        if (read - written) * len(columns) >= BLOCK or read == len(matrix):
            matrix[written:read] = np.concatenate(waiting)
            waiting, written = [], read
    return matrix


def _row_blocks(voxels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    step = max(1, BLOCK // voxels.shape[1])
    return ((start, voxels[start : start + step]) for start in range(0, len(voxels), step))


def _complete(voxels: np.ndarray, source: Source, means: np.ndarray | None) -> np.ndarray:
    """Put `means` in place of missing values, or without them name the first image that has any."""
    for start, block in _row_blocks(voxels):
        if (finite := np.isfinite(block)).all():
            continue
        if means is None:
            row = int(np.argmin(finite.all(1)))
            raise ValueError(
                f"There are {(~finite[row]).sum():,} NaN or infinite voxels inside the mask in "
                f"{source.name(start + row)}. Fit with `impute=True` to use their training means, or with a "
                "mask that leaves them out."
            )
        if (
            isinstance(source, Arrays)
            and source.as_matrix() is not None
            and np.may_share_memory(voxels, source.rows)
        ):
            own = allocate(*voxels.shape, by_voxel=True)  # the user's array is not ours to change
            own[:] = voxels
            return _complete(own, source, means)
        np.copyto(block, means, where=~finite)
    return voxels
