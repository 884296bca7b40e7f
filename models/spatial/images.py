"""Images as the spatial layer reads them: centred and batched without a copy."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.spatial import products
from pyrogrove.models.spatial.coarsening import Interpolation
from pyrogrove.utils.cores import in_threads

#: Images with at most this share of non-zero values, such as lesion maps, are multiplied as sparse rows.
_SPARSE_SHARE = 0.1
#: Larger arrays are read in the order they have, which is slower but needs no second copy.
_LARGEST_COPY = 2**27
_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Images:
    """A set of n images of p voxels each, as the spatial models read them. Indexing picks images without a copy.

    Make one with `Images.of`. The attributes after `centre` are internal.

    Attributes
    ----------
    values : Tensor of shape (p, n)
        The voxels' values, as they were measured.
    centre : Tensor of shape (p,)
        The image that is subtracted from every image.
    rows : Tensor or None
        The images in use, or None if all are.
    sparse : tuple of arrays, or None
        The non-zero values voxel by voxel: where each voxel's run starts, their rows, and the values.
    centred : bool
        Whether the centre has been subtracted from `values` already, so that `centre` is zero.
    pooled : bool
        Whether the values are those of a coarse grid's nodes, as `pool` gives them.
    """

    values: Tensor
    centre: Tensor
    rows: Tensor | None = None
    sparse: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    centred: bool = field(default=False, kw_only=True)
    pooled: bool = field(default=False, kw_only=True)
    _pools: dict[Interpolation, "Images"] = field(
        default_factory=dict, kw_only=True, compare=False, repr=False
    )

    @classmethod
    def of(cls, voxels: np.ndarray, centre: np.ndarray | None = None) -> "Images":
        """Wrap an array of images.

        Parameters
        ----------
        voxels : ndarray of shape (n, p)
            One image in each row.
        centre : ndarray of shape (p,), default=None
            The image to subtract. With None it is the mean of these images. New images need the training centre.

        Returns
        -------
        Images
            The images, which a model takes as its first argument.

        Examples
        --------
        >>> import numpy as np
        >>> from pyrogrove.models import Images
        >>> Images.of(np.array([[1.0, 2.0], [3.0, 6.0]])).centre.tolist()
        [2.0, 4.0]
        """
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
        sample = values[:: max(1, len(values) // 500)]
        sparse = (
            products.compress(values) if np.count_nonzero(sample) <= _SPARSE_SHARE * sample.size else None
        )
        return cls(tensor, tensor.new_tensor(centre), sparse=sparse)

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the values."""
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        """The device that holds the values."""
        return self.values.device

    def __len__(self) -> int:
        return self.values.shape[1] if self.rows is None else len(self.rows)

    def __getitem__(self, rows: Tensor) -> "Images":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def part(self, voxels: slice) -> "Images":
        """Internal: return a run of the voxels, without a copy."""
        if voxels == slice(0, len(self.values)):
            return self
        sparse = self.sparse and (self.sparse[0][voxels.start : voxels.stop + 1], *self.sparse[1:])
        return replace(self, values=self.values[voxels], centre=self.centre[voxels], sparse=sparse, _pools={})

    def in_use(self) -> Tensor:
        """Internal: return the images in use, centred, (p, rows).

        Centring comes before any product: in single precision, a large mean would swallow the differences.
        """
        values = self.values if self.rows is None else self.values.index_select(1, self.rows)
        return values if self.centred else values - self.centre.unsqueeze(1)

    def blocks(self, centred: bool = True) -> Iterator[tuple[slice, np.ndarray]]:
        """Internal: yield all the images a few at a time, as a slice of the rows and an array (p, images)."""
        values, centre = self.values.numpy(), self.centre.numpy()[:, None] * centred
        step = max(1, _NUMBERS_AT_ONCE // len(values))
        for start in range(0, values.shape[1], step):
            span = slice(start, start + step)
            yield span, np.subtract(values[:, span], centre, order="C")

    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Internal: return each voxel's root mean square about `centre`, and in how many images it is not zero."""
        squares, nonzero = np.zeros(len(self.values)), np.zeros(len(self.values), np.int32)

        def sums(some: tuple[slice, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            block, count = some[1], np.count_nonzero(some[1], axis=1).astype(np.int32)
            block -= self.centre.numpy()[:, None]
            return np.einsum("vr,vr->v", block, block, dtype=float), count

        for more_squares, more_nonzero in in_threads(sums, self.blocks(centred=False)):
            squares += more_squares
            nonzero += more_nonzero
        return np.sqrt(squares / self.values.shape[1]), nonzero

    def pool(self, interpolation: Interpolation | None) -> "Images":
        """Internal: return what each node's weight multiplies. It is computed once for all batches, on a CPU only."""
        if self.pooled or interpolation is None or self.device.type != "cpu":
            return self
        if len(self.values) != len(interpolation.corners):
            raise ValueError(
                f"The prior has {len(interpolation.corners)} voxels, and the images have {len(self.values)}."
            )
        if interpolation not in self._pools:
            values = self.values.new_empty(interpolation.pooling.shape[0], self.values.shape[1]).numpy()
            dense = self.sparse is None  # centring would fill the zeros that sparse products skip
            pooling = interpolation.pooling
            for span, block in in_threads(
                lambda some: (some[0], pooling @ some[1]), self.blocks(centred=dense)
            ):
                values[:, span] = block
            centre = np.zeros(len(values)) if dense else pooling @ self.centre.numpy()
            pooled = Images.of(values.T, centre)
            self._pools[interpolation] = replace(pooled, centred=dense, pooled=True)
        return replace(self._pools[interpolation], rows=self.rows)

    def to(self, device: torch.device | str) -> "Images":
        """Move the images in use to a device, where they are centred once.

        Parameters
        ----------
        device : torch.device or str
            The device.

        Returns
        -------
        Images
            The same images on that device.
        """
        if (centre := self.centre.to(device)) is self.centre:
            return self
        values = (self.values if self.rows is None else self.values.index_select(1, self.rows)).to(device)
        values -= centre.unsqueeze(1)
        return Images(values, torch.zeros_like(centre), centred=True, pooled=self.pooled)
