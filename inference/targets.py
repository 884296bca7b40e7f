"""What a gradient back end samples: a log density over one flat vector, for all chains in one call."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrogrove.inference.settings import check_counts
from pyrogrove.models.sites import Sites, site_sizes, split_sites
from pyrogrove.models.whitened import WhitenedModel

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)  # the normaliser of each standard normal site


class Target(ABC):
    """An unnormalised log density over positions of shape (chains, size).

    Attributes
    ----------
    sites
        How a position splits into named, unconstrained sites.
    rows, batch_size
        The number of observations, and how many of them one gradient reads.
    """

    sites: Sites
    rows: int
    batch_size: int
    dtype: torch.dtype
    device: torch.device

    @abstractmethod
    def value_and_gradient(self, position: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The log density (chains,) and its gradient; given `rows`, their unbiased estimates from those."""

    @abstractmethod
    def initial(self, chains: int, generator: torch.Generator) -> Tensor:
        """Dispersed starting positions."""

    @abstractmethod
    def identity(self) -> Any:
        """The model and data, by which a checkpoint knows its run."""

    @cached_property
    def size(self) -> int:
        """The length of a position."""
        return sum(site_sizes(self.sites))

    @property
    def minibatched(self) -> bool:
        """Whether a gradient reads only some of the rows."""
        return self.batch_size < self.rows

    def split(self, position: Tensor) -> dict[str, Tensor]:
        """Views of each site, (..., *site), in positions (..., size)."""
        return split_sites(position, self.sites)

    @property
    def axes(self) -> Sites:
        """The axes of what `constrain` gives."""
        return self.sites

    def constrain(self, position: Tensor) -> dict[str, Tensor]:
        """The sites as the model sees them."""
        return self.split(position)

    def differentiable(self, position: Tensor, rows: Tensor | None = None) -> Tensor:
        """The log density as a node of autograd, for Pyro's kernels and objectives."""
        value, gradient = self.value_and_gradient(position.detach(), rows)
        return value + ((position - position.detach()) * gradient).sum(-1)

    def noise(self, shape: Sequence[int], generator: torch.Generator) -> Tensor:
        """Standard normal numbers where the positions live."""
        return torch.randn(shape, generator=generator, dtype=self.dtype, device=self.device)


class ModelTarget(Target):
    """The fast path: a model of the zoo with its data, evaluated without Pyro's tracing.

    `inputs` are the model's arguments, each with one entry a row of `y`. They move to `device` once.
    """

    def __init__(
        self,
        model: WhitenedModel,
        inputs: Sequence[Any],
        y: Tensor,
        batch_size: int | None = None,
        device: str = "cpu",
    ) -> None:
        if batch_size is not None:
            check_counts(1, batch_size=batch_size)
        self.model, self.sites = model, model.sites
        self.rows = self.batch_size = len(y)
        if batch_size and batch_size < self.rows:  # even batches, so that a pass leaves out few rows
            self.batch_size = self.rows // math.ceil(self.rows / batch_size)
        self.dtype, self.device = inputs[0].dtype, resolve_device(device)
        self.inputs, self.y = tuple(x.to(self.device) for x in inputs), y.to(self.device)
        if self.rows:
            model.check_sites(self._somewhere(), *self.inputs, y=self.y)

    def _somewhere(self) -> dict[str, Tensor]:
        """One chain's sites, at fixed values that are not special."""
        return self.split(torch.linspace(-2, 2, self.size, dtype=self.dtype, device=self.device)[None])

    def value_and_gradient(self, position: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        inputs, y = (self.inputs, self.y) if rows is None else ([x[rows] for x in self.inputs], self.y[rows])
        value = torch.linalg.vecdot(position, position).mul_(-0.5).sub_(self.size * _LOG_ROOT_TWO_PI)
        if not self.rows:
            return value, -position
        likelihood, gradient = self.model.likelihood_gradient(position, *inputs, y=y)
        if rows is not None:
            likelihood, gradient = (x.mul_(self.rows / len(rows)) for x in (likelihood, gradient))
        return value.add_(likelihood), gradient.sub_(position)

    def initial(self, chains: int, generator: torch.Generator) -> Tensor:
        position = self.noise((chains, self.size), generator)
        for site in self.split(position).values():
            if site.dim() == 1:  # a scale that starts in its prior's tail wastes the warm-up
                site.mul_(0.3)
        return position

    def identity(self) -> Any:
        # The code of a user's model or likelihood cannot be read, but it shows in the density.
        density = (
            self.model.log_likelihood(self._somewhere(), *self.inputs, y=self.y).sum() if self.rows else 0
        )
        return self.model, f"{float(density):.4g}", self.inputs, self.y, self.batch_size


def resolve_device(device: str, needed: int = 0) -> torch.device:
    """The device that a name stands for; "auto" is the GPU if there is one with `needed` bytes free."""
    if device == "auto":
        return torch.device(
            "cuda" if torch.cuda.is_available() and needed <= torch.cuda.mem_get_info()[0] else "cpu"
        )
    if str(device).split(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda'; got {device!r}.")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("device='cuda' needs a GPU and a CUDA build of torch. Use device='auto' or 'cpu'.")
    if str(device).startswith("cuda") and needed > (free := torch.cuda.mem_get_info(device)[0]):
        raise MemoryError(
            f"This fit needs about {needed / 1e9:.3g} GB on the GPU, and {free / 1e9:.3g} GB are free. "
            "Use device='cpu', fewer `chains` or a larger `voxel_mm`."
        )
    return torch.device(device)
