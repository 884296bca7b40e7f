"""What a run gives: labelled draws, and the place from which its chains can go on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import xarray as xr

from pyrogrove.inference.backend import Backend
from pyrogrove.inference.targets import Target


@dataclass(frozen=True)
class FinalState:
    """Where the chains of `backend` stopped: its state, and that of a generator on this kind of `device`."""

    backend: Backend
    warmup: int
    thin: int
    batch_size: int
    device: str
    state: dict[str, np.ndarray]
    generator: np.ndarray


@dataclass(frozen=True)
class Run:
    """The `draws` of each site and the back end's `stats`, on (chain, draw, ...).

    `markov` is False where the draws come from an approximation rather than from Markov chains.
    """

    draws: xr.Dataset
    stats: xr.Dataset
    backend: str
    markov: bool
    #: Writes the checkpoint, for a caller that is interrupted while it works on the draws.
    _rescue: Callable[[KeyboardInterrupt], None] = field(repr=False, compare=False)
    _ending: FinalState | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_rescue": None, "_ending": None}


def label(sites: dict[str, dict[str, int]], values: dict[str, Any]) -> xr.Dataset:
    """Sites of shape (chain, draw, *site) as a data set with named axes."""
    data = xr.Dataset(
        {name: (("chain", "draw", *sites.get(name, ())), np.asarray(x)) for name, x in values.items()}
    )
    return data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in ("chain", "draw")})


def labelled(
    target: Target, backend: Backend, kept: dict[str, torch.Tensor]
) -> tuple[xr.Dataset, xr.Dataset]:
    """The draws and the statistics among what a run has `kept`."""
    kept = dict(kept)
    position = kept.pop("position")
    if not position.sum(-1).isfinite().all():
        raise FloatingPointError(
            f"The {backend.name} chains left the range of numbers. Try a longer `warmup` or smaller steps."
        )
    stats = {name: values.numpy() for name, values in kept.items()}
    if "divergences" in stats:
        stats["diverging"] = np.diff(stats.pop("divergences"), prepend=0) > 0
    return label(target.axes, target.constrain(position)), label({}, stats)


def unlabelled(target: Target, draws: xr.Dataset, stats: xr.Dataset, room: int) -> dict[str, torch.Tensor]:
    """The inverse of `labelled` for unconstrained sites, with `room` for so many draws in all."""
    chains, count = draws.sizes["chain"], draws.sizes["draw"]
    position = torch.zeros(chains, room, target.recorded_size, dtype=target.dtype, device="cpu")
    for name, site in target.constrain(position).items():
        site.numpy()[:, :count] = draws[name].to_numpy()
    found = {str(name): values.to_numpy() for name, values in stats.items()}
    if "diverging" in found:
        found["divergences"] = found.pop("diverging").cumsum(1)
    kept = {name: torch.zeros(chains, room, device="cpu") for name in found}
    for name, values in found.items():
        kept[name].numpy()[:, :count] = values
    return kept | {"position": position}
