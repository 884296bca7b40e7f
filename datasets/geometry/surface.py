"""Values on the vertices of a mesh, and on any subcortical voxels beside it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, voxel_sizes
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from pyrogrove.datasets.geometry import surface_maps
from pyrogrove.datasets.geometry.base import Geometry, View, pairs_within
from pyrogrove.datasets.geometry.grayordinates import CORTICES, Grayordinates
from pyrogrove.datasets.geometry.mesh import Mesh
from pyrogrove.datasets.geometry.spectra import Operator, decompose, mesh_laplacian, path_lengths
from pyrogrove.utils.findings import Finding, finding

_MARGIN = 2  # rings of neighbours about a small mask, which close its holes
_SMALL = 0.5  # of the cortex. A smaller mask gets a basis of its own.


@finding
def coarse_mesh(nodes: int) -> str:
    return (
        f"The weights are sampled at {nodes:,} evenly spread nodes, which is as fine as their prior, and are "
        "interpolated between those along the surface."
    )


@dataclass(frozen=True, eq=False)
class Surface(Geometry):
    """Its elements are the vertices of `mesh`, left then right, or else a CIFTI file's `grayordinates`.

    `format` is that of the training images, in which maps are written.
    """

    mesh: Mesh
    format: str = "gifti"
    grayordinates: Grayordinates | None = None

    peak_unit: ClassVar[str] = "in the mesh's millimetres"
    length_unit: ClassVar[str] = " mm along the surface"

    def __getstate__(self) -> dict[str, Any]:
        """Without what it has worked out, so that equal surfaces hash alike."""
        return {"mesh": self.mesh, "format": self.format, "grayordinates": self.grayordinates}

    @property
    def noun(self) -> tuple[str, str]:
        return ("vertex", "vertices") if self.vertices.min() >= 0 else ("grayordinate", "grayordinates")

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
        """The elements off the medial wall. A CIFTI file has left that out itself."""
        return self.mesh.cortex if self.grayordinates is None else np.ones(len(self.vertices), bool)

    def structures(self) -> np.ndarray:
        """Of each element: "left", "right", or a subcortical structure's name."""
        if self.grayordinates is None:
            return np.repeat(self.mesh.sides, self.mesh.sizes)
        return self.grayordinates.described()

    def positions(self) -> np.ndarray:
        points, listed = self.mesh.coordinates[self.vertices].astype(float), self.grayordinates
        if listed is not None and listed.affine is not None:
            points[self.vertices < 0] = apply_affine(listed.affine, listed.voxel[self.vertices < 0])
        return points

    def _from_vertices(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """A matrix over the mesh's vertices as one over the elements."""
        on_mesh = np.flatnonzero(self.vertices >= 0)
        shape = len(self.vertices), len(self.mesh.cortex)
        picks = sparse.csr_array((np.ones(len(on_mesh)), (on_mesh, self.vertices[on_mesh])), shape)
        return picks @ matrix @ picks.T

    @cached_property
    def _voxel_links(self) -> sparse.csr_array:
        """One over the squared distance of voxels that share a face, within one structure."""
        shape, listed = (len(self.vertices),) * 2, self.grayordinates
        if listed is None or not len(own := np.flatnonzero(self.vertices < 0)):
            return sparse.csr_array(shape)
        places = np.column_stack([listed.voxel[own], 2 * listed.structure[own]])
        one, other = own[KDTree(places).query_pairs(1.01, output_type="ndarray").T]
        apart = np.abs(listed.voxel[one] - listed.voxel[other]) @ voxel_sizes(listed.affine)
        links = sparse.csr_array((apart.clip(1e-9) ** -2, (one, other)), shape)
        return links + links.T

    @cached_property
    def links(self) -> sparse.csr_array:
        """One for each pair of neighbours, both ways."""
        return (self._from_vertices(self.mesh.links()) + self._voxel_links > 0).astype(np.float32)

    @property
    def _voxel_volume(self) -> float:
        affine = None if self.grayordinates is None else self.grayordinates.affine
        return 0.0 if affine is None else abs(float(np.linalg.det(affine[:3, :3])))

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        return pairs_within(np.array(sparse.triu(self.links, 1).nonzero()), mask)

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        """Along the surface, and around the medial wall. They are infinite to any other part."""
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

    def describe_nodes(self, nodes: int, steps: tuple[int, ...]) -> Finding:
        return coarse_mesh(nodes)

    def view(self) -> View:
        return View("surface", surface=self)

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        listed = self.grayordinates
        vertex = np.concatenate(list(map(np.arange, self.mesh.sizes))) if listed is None else listed.vertex
        places = {f"peak_{axis}": x for axis, x in zip("xyz", self.positions()[mask].T, strict=True)}
        return {"structure": self.structures()[mask], "vertex": vertex[mask]} | places

    def sizes(self, mask: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
        own = self.vertices[mask]
        columns: dict[str, np.ndarray] = {
            "area_mm2": np.bincount(groups, self.mesh.areas()[own] * (own >= 0), count)
        }
        if self._voxel_volume:
            columns["volume_mm3"] = self._voxel_volume * np.bincount(groups, own < 0, count)
        return columns

    def on_vertices(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """(..., elements) as each side's (..., vertices), with zero where CIFTI lists none."""
        full = np.zeros((*values.shape[:-1], len(self.mesh.cortex)), values.dtype)
        full[..., self.vertices[self.vertices >= 0]] = values[..., self.vertices >= 0]
        return {side: full[..., span] for side, span in self.mesh.spans()}

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        raise ValueError("These maps lie on a surface. Use `to_surface`, `to_gifti` or `to_cifti`.")

    def file_names(self, labels: bool) -> list[str]:
        return surface_maps.file_names(self.format, self.mesh.sides, labels)

    def write(self, values: np.ndarray, paths: list[Path], name: str, labels: bool) -> None:
        if self.grayordinates is not None:
            surface_maps.write(surface_maps.cifti_of(self.grayordinates, {name: values}, labels), paths[0])
            return
        for (side, own), path in zip(self.on_vertices(values).items(), paths, strict=True):
            surface_maps.write(surface_maps.hemisphere_of(self.format, side, name, own, labels), path)
