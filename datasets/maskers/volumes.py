"""The masker of images whose voxels have positions in millimetres."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, ClassVar

import numpy as np
from nibabel import Nifti1Image, orientations
from nibabel.affines import apply_affine, voxel_sizes

from pyrogrove.datasets.geometry.grids import Frame, Grid, average, nearest, reorient, with_voxel_size
from pyrogrove.datasets.images import agreement
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.datasets.images.files import ImageFile, is_image, open_image, open_images
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.datasets.maskers import messages
from pyrogrove.datasets.maskers.arrays import ArrayMasker
from pyrogrove.datasets.maskers.base import Masker, Settings, View
from pyrogrove.datasets.maskers.given_masks import Mask
from pyrogrove.datasets.maskers.sources import Arrays, Source, as_float32, holds_files
from pyrogrove.utils.cores import in_threads
from pyrogrove.utils.findings import Finding, warn
from pyrogrove.utils.memory import available_memory

_FULL_BOX = 0.7  # a brain takes up about half of its bounding box
_BYTES_PER_VOXEL = 64  # for the working copies of one image, and its tally


@dataclass(frozen=True, eq=False)
class VolumeMasker(ArrayMasker):
    """A grid with an `affine` from its indices to millimetres, in the space that `frame` names."""

    affine: np.ndarray
    frame: Frame = Frame()

    peak_unit: ClassVar[str] = "in millimetres"
    total_name: ClassVar[str] = "lesion volume"
    length_unit: ClassVar[str] = " mm"
    sparse_share: ClassVar[float] = 0.5
    _views: ClassVar[tuple[View, ...]] = ("curve", "curve", "section", "brain")

    @classmethod
    def recognises(cls, X: Any, settings: Settings) -> bool:
        return holds_files(X) or is_image(settings.mask)

    @classmethod
    def open(cls, X: Any, settings: Settings) -> tuple[Masker, Source]:
        """Files give their own grid, and arrays take the grid of the mask."""
        source = _training_source(X, settings)
        grid = source.grid if holds_files(X) else open_image(settings.mask, "the mask").grid
        assert grid.affine is not None
        return cls(grid.shape, grid.affine, grid.frame), source

    def open_beside(self, X: Any, first: Source, settings: Settings) -> Source:
        own = _training_source(X, settings)
        if not (isinstance(own, Files) and isinstance(first, Files)):
            return own
        notes = tuple(dict.fromkeys(own.notes + agreement.check_new(own.files, first.grid)))
        return Files(own.files, first.grid, resample=settings.voxel_mm is not None, notes=notes)

    def open_new(self, X: Any, grid: Grid, *, resample: bool) -> Source:
        if not holds_files(X):
            return Arrays(X)
        files = open_images(X)
        return Files(files, grid, resample=resample, notes=agreement.check_new(files, grid))

    def place_mask(self, mask: Mask, source: Source) -> tuple[np.ndarray, tuple[Finding, ...]]:
        """A mask on another grid is resampled. A plain array may have the images' shape before they were resampled."""
        if isinstance(source, Arrays):
            return super().place_mask(mask, source)
        inside, own, grid, native = mask.inside, mask.grid, source.grid, source.native
        notes = mask.report(over=native)
        if not own.matches(grid):
            if own.affine is None and not own.matches(native):
                raise ValueError(f"The mask has the shape {own.shape}, but the images have {native.shape}.")
            own = native if own.affine is None else own
            inside = nearest(inside.astype(np.uint8), own, grid).astype(bool)
        if not inside.any():
            raise ValueError(
                f"{mask.name} ({own}) is empty on the images' grid ({grid}). Are they in one space?"
            )
        source.check_cover(inside, "the mask")
        return inside, notes

    def atlas_labels(self, atlas: Atlas, mask: np.ndarray) -> np.ndarray:
        grid = Grid(self.shape, self.affine, self.frame)
        agreement.check_overlay(atlas.source, atlas.grid, grid)
        if atlas.grid.affine is None or atlas.grid.matches(grid):
            return super().atlas_labels(atlas, mask)
        labels = nearest(atlas.labels, atlas.grid, grid)
        if not labels[mask].any():
            raise ValueError(f"The atlas ({atlas.grid}) misses the images ({grid}). Are they in one space?")
        return labels

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(voxel_sizes(self.affine).tolist())

    @property
    def voxel_size(self) -> str:
        return f"{' × '.join(f'{size:.3g}' for size in self.spacing)} mm"

    @property
    def _cubic_mm(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3])))

    @property
    def millilitres(self) -> float:
        return self._cubic_mm / 1000

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        places = apply_affine(self.affine, np.argwhere(mask))
        return {f"peak_{axis}": x for axis, x in zip("xyz", places.T, strict=True)}

    def sizes(self, mask: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
        return {"volume_mm3": np.bincount(groups, minlength=count) * self._cubic_mm}

    def overfills(self, mask: np.ndarray) -> bool:
        return min(self.shape) > 1 and bool(mask.mean() > _FULL_BOX)

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        return self.frame.image(values.reshape((*self.shape, 1, 1)[:3]), self.affine)


def _training_source(X: Any, settings: Settings) -> Source:
    """Open X on the grid of its first image, or on cubes of `voxel_mm` that cover that grid."""
    if not holds_files(X):
        return Arrays(X, settings.voxel_mm)
    files = open_images(X)
    notes, grid = agreement.check_training(files), files[0].grid
    if settings.voxel_mm is None:
        return Files(files, grid, resample=False, notes=notes)
    agreement.check_first(files)
    grid = with_voxel_size(grid, settings.voxel_mm)
    if (needed := _BYTES_PER_VOXEL * math.prod(grid.shape)) > available_memory():
        raise MemoryError(
            f"A grid of {grid} over {files[0].name} needs {needed / 1e9:.3g} GB to read. Use a larger `voxel_mm`."
        )
    if settings.mask is None:
        agreement.check_near(files)
    return Files(files, grid, resample=True, notes=notes)


class Files(Source):
    """Image files or nibabel images, which are reoriented to one grid, and with `resample` averaged onto it."""

    def __init__(
        self, files: list[ImageFile], grid: Grid, *, resample: bool, notes: tuple[Finding, ...]
    ) -> None:
        self.files, self.grid, self.native, self.notes = files, grid, files[0].grid, notes
        self.names = [file.name for file in files]
        if files[0].count > 1:
            self.names = [f"volume {row} of {files[0].name}" for row in range(files[0].count)]
        self._resample, self._warned = resample, False
        self._turns = [reorient(file.grid, grid) for file in files]
        for file, (_, turned) in zip(files, self._turns, strict=True):
            if not resample and not turned.matches(grid):
                first = f", {files[0].name}" if grid is files[0].grid else ""
                raise ValueError(
                    f"{file.name} lies on another grid ({file.grid}) than the first training image{first} ({grid}). "
                    "If they are registered to one space, fit with `voxel_mm` to resample them."
                )

    def blocks(self) -> Iterator[np.ndarray]:
        def read(item: tuple[int, np.ndarray | None]) -> tuple[ImageFile, np.ndarray, np.ndarray]:
            file, (turn, turned) = self.files[item[0]], self._turns[item[0]]
            stored = file.only_volume() if item[1] is None else item[1]
            volume = orientations.apply_orientation(stored, turn)
            volume = volume if turned.matches(self.grid) else average(volume, turned, self.grid)
            return file, stored, as_float32(volume).reshape(1, -1)

        # Separate files are unpacked side by side, but the volumes of a series follow each other in one stream.
        series = self.files[0].count > 1
        items = (
            zip(repeat(0), self.files[0].volumes()) if series else zip(range(len(self.files)), repeat(None))
        )
        for file, stored, block in in_threads(read, items):
            if file.header.labels:
                self._check_labels(file, stored)
            yield block

    def check_cover(self, needed: np.ndarray, what: str) -> None:
        if self._resample:
            agreement.check_cover(self.files, self.grid, needed, what)

    def _check_labels(self, file: ImageFile, volume: np.ndarray) -> None:
        """Refuse several labels. One label is a lesion, and fractions are measurements under a copied header."""
        values = volume[np.isfinite(volume) & (volume != 0)]
        if not values.size or values.min() == values.max():
            return
        labels = whole_numbers(values, file.step)
        if labels is None and not self._warned:
            warn(messages.not_labels(file.name))
            self._warned = True
        if labels is not None and len(np.unique(labels[labels != 0])) > 1:
            raise ValueError(
                f"{file.name} holds labels, by its header's intent, and their numbers measure nothing. Give a map of "
                "one label, as 0 and 1; or if the values are measurements, clear the intent."
            )
