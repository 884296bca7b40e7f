"""The masker of values on the vertices of a mesh, and on any subcortical voxels beside it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, voxel_sizes
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from pyrogrove.datasets.geometry.grayordinates import CORTICES, Grayordinates
from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.geometry.mesh import UNSIDED, Mesh
from pyrogrove.datasets.geometry.spectra import Operator, decompose, mesh_laplacian, path_lengths
from pyrogrove.datasets.images import surface_maps
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.datasets.images.files import is_image
from pyrogrove.datasets.images.labels import only_regions
from pyrogrove.datasets.images.meshes import TEMPLATE, hemispheres_under, place_on_mesh, read_mesh
from pyrogrove.datasets.images.surface_files import (
    SurfaceFile,
    by_side,
    is_nilearns,
    is_pair,
    is_surface,
    open_surface,
)
from pyrogrove.datasets.maskers import messages
from pyrogrove.datasets.maskers.base import Masker, Settings, View, pairs_within
from pyrogrove.datasets.maskers.given_masks import Mask, binarise
from pyrogrove.datasets.maskers.sources import Arrays, Source, as_float32, holds_files
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.writing import atomic, write_image

_MARGIN = 2  # rings of neighbours about a small mask, which close its holes
_SMALL = 0.5  # a mask of less than this share of the cortex gets a basis of its own


@dataclass(frozen=True, eq=False)
class SurfaceMasker(Masker):
    """Its elements are the vertices of `mesh`, left and then right, or else a CIFTI file's `grayordinates`.

    Maps are written in `format`, which is that of the training images.
    """

    mesh: Mesh
    format: str = "gifti"
    grayordinates: Grayordinates | None = None

    peak_unit: ClassVar[str] = "in the mesh's millimetres"
    length_unit: ClassVar[str] = " mm along the surface"
    stacks_arrays: ClassVar[bool] = True

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached properties, so that equal surfaces hash alike."""
        return {"mesh": self.mesh, "format": self.format, "grayordinates": self.grayordinates}

    # Reading and masking

    @classmethod
    def recognises(cls, X: Any, settings: Settings) -> bool:
        first = X[0] if isinstance(X, list) and X else X
        return settings.mesh is not None or is_surface(first)

    @classmethod
    def open(cls, X: Any, settings: Settings) -> tuple[Masker, Source]:
        if settings.voxel_mm is not None:
            raise ValueError("`voxel_mm` resamples volumes, and these images lie on a surface. Leave it out.")
        if settings.coordinates is not None:
            raise ValueError("Give either `mesh` or `coordinates`, not both.")
        mesh = settings.mesh
        items, first = _open_first(X)
        if not first:
            masker, source = cls(read_mesh(mesh)), Arrays(X)
            if source.grid.shape != masker.vertices.shape:
                raise ValueError(
                    f"X has the shape {(len(source), *source.grid.shape)}, but the mesh has {masker.mesh}. Give an "
                    f"array (subjects, {len(masker.vertices)}), with the left hemisphere first."
                )
            return masker, source
        if mesh is None and not is_nilearns(items[0]):
            raise ValueError(
                f"{first[0].name} holds values on a surface, but not the surface itself. Give `mesh`: {TEMPLATE!r}, "
                "or the left and the right mesh file of its template."
            )
        mesh = hemispheres_under(first, read_mesh(items[0].mesh if mesh is None else mesh))
        masker = cls(mesh, first[0].format, first[0].grayordinates)
        return masker, SurfaceFiles(masker, items, first, series=items is not X, training=True)

    def open_beside(self, X: Any, first: Source, settings: Settings) -> Source:
        return self.open_new(X, first.grid, resample=False, training=True)

    def open_new(self, X: Any, grid: Grid, *, resample: bool, training: bool = False) -> Source:
        items, first = _open_first(X)
        if not first:
            return Arrays(X)
        return SurfaceFiles(self, items, first, series=items is not X, training=training)

    def open_mask(self, mask: Any) -> Mask:
        """If the mask is a file of labels, its regions are inside, and labels such as the medial wall are outside."""
        if is_image(mask) or is_surface(mask):
            files = open_surface(mask, "the mask")
            name = files[0].name
            if len(files[0].values) > 1:
                raise ValueError(f"{name} holds {len(files[0].values)} maps. Choose one, as in FILE#1.")
            values = self.place(list(map(_regions_only, files)), whole=False)[0]
        else:
            name, values = "the mask", np.asarray(mask)
        if values.shape != self.vertices.shape or values.dtype.kind not in "biuf":
            raise ValueError(
                f"The mask has the shape {values.shape}, but the surface has {len(self.vertices):,} {self.noun[1]}."
            )
        if values.dtype.kind == "i" and values.min() == -1 and values.max() > 1:  # labels, with -1 for none
            values = values.clip(0)
        return binarise(values, name, self._eroded_and_dilated)

    def _eroded_and_dilated(self, core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return core & (self.links @ ~core == 0), core | (self.links @ (self.links @ core) > 0)

    def excluded(self) -> dict[Callable[[int], Finding], np.ndarray]:
        return {messages.medial_wall: ~self.usable}

    def atlas_labels(self, atlas: Atlas, mask: np.ndarray) -> np.ndarray:
        if atlas.grid.affine is not None:
            raise ValueError(
                f"{atlas.source} labels a volume, but the images are not of that kind. Give an atlas of a surface."
            )
        return self.place(atlas.files, whole=False)[0] if atlas.files else super().atlas_labels(atlas, mask)

    def place(self, files: Sequence[SurfaceFile], *, whole: bool) -> np.ndarray:
        """Return the files' values (maps, elements). An image must be `whole`; gaps in a mask or atlas get zero."""
        first, wanted = files[0], self.grayordinates
        on_mesh, held = place_on_mesh(files, self.mesh, whole=whole)
        values, held = on_mesh[:, self.vertices], held[self.vertices]
        voxels, own = self.vertices < 0, first.grayordinates
        values[:, voxels], held[voxels] = 0, False
        if wanted is not None and voxels.any() and own is not None and own.affine is not None:
            if not own.same_volume(wanted):
                raise ValueError(
                    f"The voxels of {first.name} lie on another grid than the first training image's."
                )
            flat, sought = own.flat_voxels(), wanted.flat_voxels()
            order = np.argsort(flat)
            places = order[np.searchsorted(flat, sought, sorter=order).clip(max=len(flat) - 1)]
            held[voxels] = flat[places] == sought
            values[:, voxels] = first.values[:, own.vertex < 0][:, places] * held[voxels]
        if whole and (lacking := ~held & self.usable).any():
            raise ValueError(
                f"{first.name} lacks {lacking.sum():,} of the {len(held):,} {self.noun[1]} of the first training "
                f"image, such as some of the structure {str(self.structures()[lacking][0])!r}. Give every image the "
                "same hemispheres and brain models."
            )
        return values

    # Where the elements lie

    @cached_property
    def vertices(self) -> np.ndarray:
        """Each element's place among the mesh's vertices, or -1 for a voxel."""
        if (listed := self.grayordinates) is None:
            return np.arange(len(self.mesh.cortex))
        places, spans = listed.vertex.astype(int), dict(self.mesh.spans())
        for name in listed.sizes:
            places[listed.within(name)] += spans[CORTICES[name]].start
        return places

    @property
    def usable(self) -> np.ndarray:
        """Whether each element lies off the medial wall. A CIFTI file lists no others."""
        return self.mesh.cortex if self.grayordinates is None else np.ones(len(self.vertices), bool)

    def structures(self) -> np.ndarray:
        """Return each element's structure: "left", "right", or the name of a subcortical one."""
        if self.grayordinates is None:
            return np.repeat(self.mesh.sides, self.mesh.sizes)
        return self.grayordinates.described()

    def positions(self) -> np.ndarray:
        points, listed = self.mesh.coordinates[self.vertices].astype(float), self.grayordinates
        if listed is not None and listed.affine is not None:
            points[self.vertices < 0] = apply_affine(listed.affine, listed.voxel[self.vertices < 0])
        return points

    def _from_vertices(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Turn a matrix over the mesh's vertices into one over the elements."""
        on_mesh = np.flatnonzero(self.vertices >= 0)
        shape = len(self.vertices), len(self.mesh.cortex)
        picks = sparse.csr_array((np.ones(len(on_mesh)), (on_mesh, self.vertices[on_mesh])), shape)
        return picks @ matrix @ picks.T

    @cached_property
    def _voxel_links(self) -> sparse.csr_array:
        """One over the squared distance of voxels that share a face, within one structure."""
        shape, listed = (len(self.vertices),) * 2, self.grayordinates
        own = np.flatnonzero(self.vertices < 0)
        if listed is None or not len(own):
            return sparse.csr_array(shape)
        places = np.column_stack([listed.voxel[own], 2 * listed.structure[own]])
        one, other = own[KDTree(places).query_pairs(1.01, output_type="ndarray").T]
        apart = np.abs(listed.voxel[one] - listed.voxel[other]) @ voxel_sizes(listed.affine)
        links = sparse.csr_array((apart.clip(1e-9) ** -2, (one, other)), shape)
        return links + links.T

    @cached_property
    def links(self) -> sparse.csr_array:
        """The adjacency matrix of the elements."""
        return (self._from_vertices(self.mesh.links()) + self._voxel_links > 0).astype(np.float32)

    @property
    def _voxel_volume(self) -> float:
        affine = None if self.grayordinates is None else self.grayordinates.affine
        return 0.0 if affine is None else abs(float(np.linalg.det(affine[:3, :3])))

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        return pairs_within(np.array(sparse.triu(self.links, 1).nonzero()), mask)

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        """Distances run along the surface and around the medial wall. They are infinite to any other part."""
        inside = self.usable | mask
        lengths = path_lengths(self.links[inside][:, inside], self.positions()[inside])
        return dijkstra(lengths, indices=np.flatnonzero(mask[inside])[voxel])[mask[inside]]

    def prior_layout(self, mask: np.ndarray) -> dict[str, Any]:
        whole, near = self.usable | mask, mask
        for _ in range(_MARGIN):
            near = whole & (near | (self.links @ near > 0))
        stiffness, areas = mesh_laplacian(self.mesh.coordinates, self.mesh.faces)
        operator = Operator(
            self._from_vertices(stiffness) - self._voxel_volume * self._voxel_links,
            np.where(self.vertices < 0, self._voxel_volume, areas[self.vertices]),
            np.where(self.vertices < 0, 3, 2),
            self.links,
            self.positions(),
        )
        return {"spectra": decompose(operator, near if near.sum() < _SMALL * whole.sum() else whole)}

    # Tables, reports and plots

    def view(self) -> View:
        return "surface"

    @property
    def noun(self) -> tuple[str, str]:
        return ("vertex", "vertices") if self.vertices.min() >= 0 else ("grayordinate", "grayordinates")

    def describe_nodes(self, nodes: int, steps: tuple[int, ...]) -> Finding:
        return messages.coarse_mesh(nodes)

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        listed = self.grayordinates
        vertex = np.concatenate(list(map(np.arange, self.mesh.sizes))) if listed is None else listed.vertex
        places = {f"peak_{axis}": x for axis, x in zip("xyz", self.positions()[mask].T, strict=True)}
        return {"structure": self.structures()[mask], "vertex": vertex[mask]} | places

    def sizes(self, mask: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
        own = self.vertices[mask]
        areas: np.ndarray = np.bincount(groups, self.mesh.areas()[own] * (own >= 0), count)
        if not self._voxel_volume:
            return {"area_mm2": areas}
        return {"area_mm2": areas, "volume_mm3": self._voxel_volume * np.bincount(groups, own < 0, count)}

    # Export

    def on_vertices(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Split values (..., elements) into each side's (..., vertices), with zero where CIFTI lists none."""
        full = np.zeros((*values.shape[:-1], len(self.mesh.cortex)), values.dtype)
        full[..., self.vertices[self.vertices >= 0]] = values[..., self.vertices >= 0]
        return {side: full[..., span] for side, span in self.mesh.spans()}

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        raise ValueError("These maps lie on a surface. Use `to_surface`, `to_gifti` or `to_cifti`.")

    def to_surface(self, values: np.ndarray) -> Any:
        from nilearn.surface import SurfaceImage  # it is slow to import

        mesh, sides = self.mesh.to_nilearn(), self.on_vertices(values)
        return SurfaceImage(mesh, {side: x.T for side, x in zip(mesh.parts, sides.values(), strict=True)})

    def to_gifti(self, maps: Mapping[str, np.ndarray], labels: bool) -> dict[str, Any]:
        sides = self.on_vertices(np.array(list(maps.values())))
        return {
            side: surface_maps.gifti_of(side, dict(zip(maps, values, strict=True)), labels)
            for side, values in sides.items()
        }

    def to_cifti(self, maps: Mapping[str, np.ndarray], labels: bool) -> Any:
        if self.grayordinates is None:
            raise ValueError(
                "The training images were not CIFTI files, so they have no brain models. Use `to_gifti`."
            )
        return surface_maps.cifti_of(self.grayordinates, maps, labels)

    def file_names(self, name: str, labels: bool) -> list[str]:
        return surface_maps.file_names(self.format, self.mesh.sides, name, labels)

    def write(self, values: np.ndarray, paths: list[Path], name: str, labels: bool) -> None:
        if self.grayordinates is not None:
            write_image(self.to_cifti({name: values}, labels), paths[0])
            return
        for (side, own), path in zip(self.on_vertices(values).items(), paths, strict=True):
            with atomic(path) as partial:
                surface_maps.write_hemisphere(self.format, side, name, own, labels, partial)


@dataclass(eq=False)
class SurfaceFiles(Source):
    """Surface images, which are read one of the `items` at a time. The `first` has been read already.

    A `series` is one item, whose maps are the rows. `training` images may have no hemisphere that the first lacks.
    """

    masker: SurfaceMasker
    items: list[Any]
    first: list[SurfaceFile]
    series: bool
    training: bool

    def __post_init__(self) -> None:
        self.grid = self.native = Grid(self.masker.vertices.shape)
        firsts = [next(iter(by_side(item).values())) for item in self.items]
        self.names = [
            os.fspath(item) if isinstance(item, str | os.PathLike) else f"image {row}"
            for row, item in enumerate(firsts)
        ]
        if self.series and (maps := len(self.first[0].values)) > 1:
            self.names = [f"map {row} of {self.first[0].name}" for row in range(maps)]

    def blocks(self) -> Iterator[np.ndarray]:
        sides = self.masker.mesh.sides
        for row, item in enumerate(self.items):
            files = open_surface(item, f"image {row}") if row else self.first
            for file in files:
                file.check_measurements(series=self.series)
            if self.training and len(files) > len(sides) and UNSIDED not in sides:
                raise ValueError(
                    f"{files[0].name} comes with both hemispheres, but the first training image has only the "
                    f"{sides[0]}. Give every image the same."
                )
            yield from as_float32(self.masker.place(files, whole=True))[:, None]


def _open_first(X: Any) -> tuple[list[Any], list[SurfaceFile]]:
    """Return X as a list of items, which is a new list for a series, and the first one's files. Arrays have none."""
    series = not isinstance(X, list) or (is_pair(X) and _is_series(X))
    items = [X] if series else X
    if items and (is_image(items[0]) or is_surface(items[0])):
        return items, open_surface(items[0], "image 0")
    if holds_files(X):
        raise ValueError("X mixes arrays with images or paths. Give one kind.")
    return items, []


def _is_series(pair: Sequence[Any]) -> bool:
    """Return whether two files are the two hemispheres of the same subjects, and not two subjects."""
    files = [open_surface(item, f"image {at}")[0] for at, item in enumerate(pair)]
    if any(file.grayordinates is not None for file in files):
        return False
    return {file.side for file in files} == {"left", "right"} or len(files[0].values) > 1


def _regions_only(file: SurfaceFile) -> SurfaceFile:
    """Set labels that are no region to zero. Only in an .annot file may the number 0 be a region."""
    if not file.labels or file.format == "label":
        return file
    return replace(file, values=only_regions(file.values, file.labels[0], zero=file.format == "annot")[0])
