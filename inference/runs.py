"""What a run gives: labelled draws, and the final state from which its chains can go on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pyrogrove.inference.backend import Backend
from pyrogrove.inference.targets import Target


@dataclass(frozen=True)
class FinalState:
    """Where the chains of `backend` stopped: its flattened state, and that of a generator on this kind of `device`."""

    backend: Backend
    warmup: int
    thin: int
    batch_size: int
    device: str
    state: dict[str, np.ndarray]
    generator: np.ndarray


@dataclass(frozen=True)
class Run:
    """The result of `sample`.

    Attributes
    ----------
    draws : xarray.Dataset
        The draws of each latent site, with the dimensions (chain, draw, ...).
    stats : xarray.Dataset
        The back end's statistics of each draw, such as the log density "lp" and "diverging".
    backend : str
        The name of the back end.
    markov : bool
        False if the draws come from an approximation rather than from Markov chains.
    """

    draws: xr.Dataset
    stats: xr.Dataset
    backend: str
    markov: bool
    #: Writes the checkpoint, for a caller that is interrupted while it works on the draws.
    _rescue: Callable[[KeyboardInterrupt], None] = field(repr=False, compare=False)
    _final_state: FinalState | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_rescue": None, "_final_state": None}


def label(sites: dict[str, dict[str, int]], values: dict[str, Any]) -> xr.Dataset:
    """Turn sites of shape (chain, draw, *site) into a data set with named axes."""
    data = xr.Dataset(
        {name: (("chain", "draw", *sites.get(name, ())), np.asarray(x)) for name, x in values.items()}
    )
    return data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in ("chain", "draw")})


def empty_trace(target: Target, statistics: Iterable[str], chains: int, draws: int) -> dict[str, Tensor]:
    """Allocate the arrays in which a run records each draw's position and `statistics`."""
    trace = {name: torch.zeros(chains, draws, device="cpu") for name in statistics}
    trace["position"] = torch.zeros(chains, draws, target.recorded_size, dtype=target.dtype, device="cpu")
    return trace


def labelled(target: Target, backend: Backend, trace: dict[str, Tensor]) -> tuple[xr.Dataset, xr.Dataset]:
    """Split a trace into its draws and its statistics."""
    if not trace["position"].sum(-1).isfinite().all():
        raise FloatingPointError(
            f"The {backend.name} chains left the range of numbers. Try a longer `warmup` or smaller steps."
        )
    stats = {name: values.numpy() for name, values in trace.items() if name != "position"}
    if "divergences" in stats:
        stats["diverging"] = np.diff(stats.pop("divergences"), prepend=0) > 0
    return label(target.axes, target.constrain(trace["position"])), label({}, stats)


def unlabelled(target: Target, draws: xr.Dataset, stats: xr.Dataset, room: int) -> dict[str, Tensor]:
    """Invert `labelled` for unconstrained sites, into a trace with `room` for so many draws in all."""
    found = {str(name): values.to_numpy() for name, values in stats.items()}
    if "diverging" in found:
        found["divergences"] = found.pop("diverging").cumsum(1)
    trace, count = empty_trace(target, found, draws.sizes["chain"], room), draws.sizes["draw"]
    for name, values in found.items():
        trace[name].numpy()[:, :count] = values
    for name, site in target.constrain(trace["position"]).items():
        site.numpy()[:, :count] = draws[name].to_numpy()
    return trace
