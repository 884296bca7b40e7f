"""Images as the spatial layer reads them: centred and batched without a copy."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.spatial import products
from pyrogrove.models.spatial.coarsening import Interpolation
from pyrogrove.models.spatial.workspace import Workspace

#: Images with at most this share of non-zero values, such as lesion maps, are multiplied as sparse rows.
_SPARSE_SHARE = 0.1
#: Larger arrays are read in the order they have, which is slower but needs no second copy.
_LARGEST_COPY = 2**27
_NUMBERS_AT_ONCE = 2**23


@dataclass(frozen=True)
class Images:
    """n images of p voxels. Indexing picks rows lazily.

    Make one with `Images.of`. The attributes after `centre` are internal.

    Attributes
    ----------
    values
        (p, n), as they were measured.
    centre
        (p,), subtracted from every image.
    rows
        The images in use, or None for all.
    sparse
        The non-zero values voxel by voxel: where each voxel's run starts, their rows, and the values.
    threads
        How many chains of a large model are multiplied at once. The results do not depend on it.
    workspace
        Scratch arrays for those products, shared with every batch of these images.
    centred
        Whether `centre` has been taken out of `values` already, and is zero.
    pooled
        Whether the values are those of a coarse grid's nodes, as `pool` gives them.
    """

    values: Tensor
    centre: Tensor
    rows: Tensor | None = None
    sparse: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    threads: int = field(default=1, compare=False)
    workspace: Workspace = field(default_factory=Workspace, compare=False, repr=False)
    centred: bool = field(default=False, kw_only=True)
    pooled: bool = field(default=False, kw_only=True)
    _pools: dict[Interpolation, "Images"] = field(
        default_factory=dict, kw_only=True, compare=False, repr=False
    )

    @classmethod
    def of(cls, voxels: np.ndarray, centre: np.ndarray | None = None, threads: int = 1) -> "Images":
        """Wrap an (n, p) array. `centre` defaults to its mean image; new images need the training one."""
        if voxels.ndim != 2:
            raise ValueError(
                f"Give an array (images, voxels), such as X[:, mask]; got the shape {voxels.shape}."
            )
        values = (voxels if voxels.dtype in (np.float32, np.float64) else voxels.astype(np.float32)).T
        if values.nbytes <= _LARGEST_COPY or not voxels.flags.forc:
            values = np.ascontiguousarray(values)
        if centre is None:
            centre = values.mean(axis=1, dtype=np.float64)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
            tensor = torch.from_numpy(values)
        glimpse = values[:: max(1, len(values) // 500)]
        sparse = (
            products.compress(values) if np.count_nonzero(glimpse) <= _SPARSE_SHARE * glimpse.size else None
        )
        return cls(
            tensor,
            torch.tensor(centre, dtype=tensor.dtype, device=tensor.device),
            sparse=sparse,
            threads=threads,
        )

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def __len__(self) -> int:
        return self.values.shape[1] if self.rows is None else len(self.rows)

    def __getitem__(self, rows: Tensor) -> "Images":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def part(self, voxels: slice) -> "Images":
        """Internal: some of the voxels, with no copy."""
        sparse = self.sparse and (self.sparse[0][voxels.start : voxels.stop + 1], *self.sparse[1:])
        return replace(self, values=self.values[voxels], centre=self.centre[voxels], sparse=sparse, _pools={})

    def in_use(self) -> Tensor:
        """Internal: the images in use, centred, (p, rows).

        Centring comes before any product: in single precision, a large mean would swallow the differences.
        """
        values = self.values if self.rows is None else self.values.index_select(1, self.rows)
        return values if self.centred else values - self.centre.unsqueeze(1)

    def blocks(self, centred: bool = True) -> Iterator[tuple[slice, np.ndarray]]:
        """Internal: all the images, a few at a time: their place, and an array (p, images)."""
        values, centre = self.values.numpy(), self.centre.numpy()[:, None] * centred
        step = max(1, _NUMBERS_AT_ONCE // len(values))
        for start in range(0, values.shape[1], step):
            span = slice(start, start + step)
            yield span, np.subtract(values[:, span], centre, order="C")

    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Internal: each voxel's root mean square about `centre`, and in how many images it is not zero."""
        squares, nonzero = np.zeros(len(self.values)), np.zeros(len(self.values), np.int32)
        for _, block in self.blocks(centred=False):
            nonzero += np.count_nonzero(block, axis=1).astype(np.int32)
            block -= self.centre.numpy()[:, None]
            squares += np.einsum("vr,vr->v", block, block, dtype=float)
        return np.sqrt(squares / self.values.shape[1]), nonzero

    def pool(self, interpolation: Interpolation) -> "Images":
        """Internal: what each node's weight multiplies. It is worked out once for all batches of these images."""
        if self.pooled:
            return self
        if len(self.values) != len(interpolation.corners):
            raise ValueError(
                f"The prior has {len(interpolation.corners)} voxels, and the images have {len(self.values)}."
            )
        if interpolation not in self._pools:
            values = self.values.new_empty(interpolation.pooling.shape[0], self.values.shape[1]).numpy()
            dense = self.sparse is None  # centring would fill the zeros that sparse products skip
            for span, block in self.blocks(centred=dense):
                values[:, span] = interpolation.pooling @ block
            centre = np.zeros(len(values)) if dense else interpolation.pooling @ self.centre.numpy()
            pooled = Images.of(values.T, centre, self.threads)
            self._pools[interpolation] = replace(pooled, centred=dense, pooled=True)
        return replace(self._pools[interpolation], rows=self.rows)

    def to(self, device: torch.device | str) -> "Images":
        """The same images on another device, where they are centred once."""
        if (values := self.values.to(device)) is self.values:
            return self
        rows, centre = None if self.rows is None else self.rows.to(device), self.centre.to(device)
        values -= centre.unsqueeze(1)
        return Images(values, torch.zeros_like(centre), rows, centred=True, pooled=self.pooled)
