"""A run's chains in groups, each with compiled code of its own, so that threads can move them side by side."""

from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from pyrogrove.models.sites import Sites
from pyrogrove.models.svnn.compiled import CompiledGradient, chains_together
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.cores import share_out


class Group(NamedTuple):
    """Some of a run's `chains`, which one thread moves, and their `density`."""

    chains: slice
    density: CompiledGradient


def make_groups(model: SVNN, sites: Sites, chains: int, rows: int, dtype: torch.dtype) -> list[Group]:
    """Group the chains by the size of the model alone, so that no result depends on the number of threads."""
    real = torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
    spans = gen_batches(chains, chains_together(model, rows))
    return [Group(some, CompiledGradient(model, sites, some.stop - some.start, real)) for some in spans]


def load_data(
    groups: list[Group],
    inputs: Any,
    y: Tensor,
    working_response: Tensor | None = None,
    weights: Tensor | None = None,
) -> None:
    """Give each group its data. `y` is (rows,) or (chains, rows), and so is each half of a `working_response`."""
    for some, density in groups:
        own = None if y.dim() == 1 else some if len(y) > 1 else slice(None)
        working = None if working_response is None else working_response.numpy()[:, own]
        density.load(inputs, y.numpy()[own], None if weights is None else weights.numpy(), working)


def slowest_first(groups: list[Group]) -> list[Group]:
    """Order groups so that threads finish them at about the same time. Chains with more weights take longer."""
    return sorted(groups, key=lambda group: -group.density.weights_in_use)


def evaluate(groups: list[Group], position: Tensor) -> tuple[Tensor, Tensor]:
    """Return each chain's log posterior density, and its gradient."""
    given, size = position.detach().numpy(), groups[0].density.position.shape[1]
    if given.shape[1:] != (size,):
        raise ValueError(f"Give positions of the shape (chains, {size}); got {given.shape}.")
    values, gradient = np.empty(len(given), given.dtype), np.empty(given.shape, given.dtype)

    def of_group(group: Group) -> None:
        some, density = group
        density.position[:] = given[some]
        density()
        values[some], gradient[some] = density.values, density.gradient

    share_out(of_group, slowest_first(groups))
    return torch.from_numpy(values), torch.from_numpy(gradient)
