"""The one loop that runs every gradient back end: warm-up, thinning, progress and checkpoints."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from tqdm.auto import tqdm

from pyrogrove.inference.approximate.map import MAP
from pyrogrove.inference.approximate.svi import SVI
from pyrogrove.inference.backend import Backend, Length, State
from pyrogrove.inference.checkpoints import fingerprint, read_checkpoint, write_checkpoint
from pyrogrove.inference.samplers.hamiltonian import HMC, NUTS
from pyrogrove.inference.samplers.sghmc import SGHMC
from pyrogrove.inference.samplers.sgld import PSGLD, SGLD
from pyrogrove.inference.settings import check_counts
from pyrogrove.inference.targets import Target

BACKENDS: dict[str, Backend] = {b.name: b for b in (SGHMC(), SGLD(), PSGLD(), HMC(), NUTS(), SVI(), MAP())}
CHECKPOINT_SECONDS = 30.0
#: Steps run in blocks of about this length, or of one step. Progress, checkpoints and Ctrl-C act between blocks.
BLOCK_SECONDS = 0.1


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

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_rescue": None}


def resolve_backend(inference: str | Backend) -> Backend:
    """The back end that a name stands for. "auto" is SGHMC, which gives the most effective draws a second."""
    if isinstance(inference, Backend):
        return inference
    if not isinstance(inference, str) or inference not in ("auto", *BACKENDS):
        raise ValueError(
            f"inference must be 'auto', {', '.join(map(repr, BACKENDS))} or an object of "
            f"pyrogrove.inference; got {inference!r}."
        )
    return BACKENDS["sghmc" if inference == "auto" else inference]


def resolve_length(
    backend: Backend, chains: int, warmup: int | None, draws: int | None, thin: int | None
) -> Length:
    """Check the counts, and fill in the back end's own for those left out."""
    given = {k: v for k, v in {"warmup": warmup, "draws": draws, "thin": thin}.items() if v is not None}
    for name, count in (given | {"chains": chains}).items():
        check_counts(0 if name == "warmup" else 1, **{name: count})
    return backend.default_length._replace(**{name: int(count) for name, count in given.items()})


def sample(
    target: Target,
    inference: str | Backend = "auto",
    *,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int | None = None,
    random_state: int | None = None,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Run:
    """Draw from `target`, in `warmup + draws * thin` steps of all chains together.

    With `checkpoint`, progress is written to that file twice a minute, at Ctrl-C and at the end, and the
    same call picks it up again. Without one, Ctrl-C writes a temporary checkpoint and says where.
    """
    run = run_backend(target, inference, chains, warmup, draws, thin, random_state, progress, checkpoint)
    if "diverging" in run.stats and (count := int(run.stats["diverging"].sum())):
        warnings.warn(
            f"The sampler diverged in {count} draws. Try a longer `warmup` or smaller steps.",
            RuntimeWarning,
            stacklevel=2,
        )
    return run


def run_backend(
    target: Target,
    inference: str | Backend,
    chains: int,
    warmup: int | None,
    draws: int | None,
    thin: int | None,
    seed: int | None,
    progress: bool,
    checkpoint: str | os.PathLike[str] | None = None,
    resumable: bool = True,
) -> Run:
    """`sample` for the estimators, which judge the run themselves. Ctrl-C rescues a `resumable` one."""
    backend = resolve_backend(inference)
    length = resolve_length(backend, chains, warmup, draws, thin)
    steps = length.warmup + length.draws * length.thin
    identity = cache(
        lambda: fingerprint(target.identity(), target.device.type, backend, chains, length, seed)
    )
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    generator = torch.Generator(target.device)
    generator.manual_seed(int(np.random.default_rng(seed).integers(2**63)))

    if path and path.exists():
        done = read_checkpoint(path, identity())
        done["state"] = {name: value.to(target.device) for name, value in done["state"].items()}
        generator.set_state(done["generator"])
    else:
        state = backend.start(target, target.initial(chains, generator), generator)
        kept = {name: torch.zeros(chains, length.draws) for name in backend.statistics}
        kept["position"] = torch.zeros(chains, length.draws, target.size, dtype=target.dtype)
        done = {"t": 0, "state": state, "generator": generator.get_state(), "kept": kept}
        if path:  # a path that cannot be written fails now, not after the work
            write_checkpoint(path, identity(), done)

    def rescue(interrupt: KeyboardInterrupt) -> None:
        file = path or Path(tempfile.mkdtemp(prefix="pyrogrove-")) / "interrupted.pt"
        write_checkpoint(file, identity(), done)
        interrupt.add_note(f"Stopped at step {done['t']} of {steps}. Go on with checkpoint={str(file)!r}.")

    written, block = time.monotonic(), 1
    try:
        with tqdm(desc=backend.name, total=steps, initial=done["t"], disable=not progress) as bar:
            while done["t"] < steps:
                began, span = time.monotonic(), range(done["t"], min(done["t"] + block, steps))
                state = _run_block(backend, done["state"], target, span, length, generator, done["kept"])
                # One assignment, so that an interrupt finds the end of a block, never its middle.
                done = done | {"t": span.stop, "state": state, "generator": generator.get_state()}
                bar.update(len(span))
                block = 2 * block if time.monotonic() - began < BLOCK_SECONDS else max(1, block // 2)
                if path and (span.stop == steps or time.monotonic() - written > CHECKPOINT_SECONDS):
                    write_checkpoint(path, identity(), done)
                    written = time.monotonic()
    except KeyboardInterrupt as interrupt:
        if resumable:
            rescue(interrupt)
        raise
    return Run(*_labelled(target, backend, dict(done["kept"])), backend.name, backend.markov, rescue)


def _run_block(
    backend: Backend,
    state: State,
    target: Target,
    span: range,
    length: Length,
    generator: torch.Generator,
    kept: dict[str, torch.Tensor],
) -> State:
    """Make the steps of `span`, and write the draws among them into `kept`."""
    for t in span:
        state = backend.step(state, target, t, length.warmup, generator)
        draw, rest = divmod(t + 1 - length.warmup, length.thin)
        if draw > 0 and not rest:
            for name, values in kept.items():
                values[:, draw - 1] = state[name]
    return state


def label(sites: dict[str, dict[str, int]], values: dict[str, Any]) -> xr.Dataset:
    """Sites of shape (chain, draw, *site) as a data set with named axes."""
    data = xr.Dataset(
        {name: (("chain", "draw", *sites.get(name, ())), np.asarray(x)) for name, x in values.items()}
    )
    return data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in ("chain", "draw")})


def _labelled(
    target: Target, backend: Backend, kept: dict[str, torch.Tensor]
) -> tuple[xr.Dataset, xr.Dataset]:
    position = kept.pop("position")
    if not position.sum(-1).isfinite().all():
        raise FloatingPointError(
            f"The {backend.name} chains left the range of numbers. Try a longer `warmup` or smaller steps."
        )
    stats = {name: values.numpy() for name, values in kept.items()}
    if "divergences" in stats:
        stats["diverging"] = np.diff(stats.pop("divergences"), prepend=0) > 0
    return label(target.axes, target.constrain(position)), label({}, stats)
