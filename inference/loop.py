"""The one loop that runs every gradient back end: warm-up, thinning, progress, checkpoints and when to stop."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pyrogrove.inference.backend import Backend, Length
from pyrogrove.inference.checkpoints import fingerprint, read_checkpoint, unreadable, write_checkpoint
from pyrogrove.inference.replay import Replay, replay_of
from pyrogrove.inference.runs import FinalState, Run, empty_trace, labelled, unlabelled
from pyrogrove.inference.state import flatten, unflatten
from pyrogrove.inference.targets import Target
from pyrogrove.utils.cores import in_threads
from pyrogrove.utils.findings import finding, warn
from pyrogrove.utils.progress import Progress

CHECKPOINT_SECONDS = 30.0
#: Steps run in blocks of about this length, or of one step. Progress, checkpoints and Ctrl-C act between blocks.
BLOCK_SECONDS = 0.2
_CONVERGENCE_CHECKS = 4  # while a run's length doubles
_DRAWS_AT_ONCE = 4  # that threads complete and store side by side
_JUMP_EVERY = 20  # steps, from the middle of warm-up on


@dataclass(frozen=True)
class Until:
    """A stopping rule: the run goes on while `waiting_for` names something that has not converged, up to `most_steps`.

    Each chain's draws grow to twice `draws`. Then every second one is dropped, and they grow again. If the later half
    of the draws has converged by itself, then a chain arrived late, and the earlier half counts as warm-up.
    """

    waiting_for: Callable[[Run], str]
    most_steps: int
    draws: int


class Done(NamedTuple):
    """All that a checkpoint holds, after `t` steps: the flat state, the generator's state, and the draws so far."""

    t: int
    state: dict[str, Tensor]
    generator: Tensor
    trace: dict[str, Tensor]
    length: Length
    device: str  # the kind whose generator that is


@finding
def unwritten_checkpoint(path: str, reason: str) -> str:
    return f"{reason} The run goes on, but if it stops, the steps since {path} was last written are lost."


class Loop:
    """One run of a back end on a target. If it is `resumable`, Ctrl-C writes a checkpoint."""

    #: This is replaced whole after each block, so that an interrupt never finds half of one.
    done: Done

    def __init__(
        self,
        target: Target,
        backend: Backend,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        resumable: bool = True,
    ) -> None:
        self.target, self.backend, self.progress, self.resumable = target, backend, progress, resumable
        self.path = None if checkpoint is None else Path(checkpoint).expanduser()
        self.generator = torch.Generator(target.device)
        #: What a stopping rule was still waiting for when the run gave up.
        self.awaited = ""
        self._warned = False

    def start(self, chains: int, length: Length, seed: int | None, until: Until | None = None) -> Run:
        """Run new chains for `length`, and then for as long as `until` asks."""
        target, backend = self.target, self.backend
        self.generator.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        if not self._resumed(chains, (chains, length, seed, until and until.most_steps)):
            state = backend.start(target, target.initial(chains, self.generator), self.generator)
            self._begin(
                0, flatten(state), empty_trace(target, backend.statistics, chains, length.draws), length
            )
        return self._finish(until)

    def extend(self, final: FinalState, draws: xr.Dataset, stats: xr.Dataset, more: int) -> Run:
        """Add `more` draws to each chain of an earlier run."""
        chains, before = draws.sizes["chain"], Length(final.warmup, draws.sizes["draw"], final.thin)
        length = before._replace(draws=before.draws + more)
        if not self._resumed(chains, (final, length)):
            self._restore(torch.tensor(final.generator, device="cpu"), final.device)
            state = {name: torch.tensor(x, device=self.target.device) for name, x in final.state.items()}
            if state["position"].shape != (chains, self.target.size):
                raise ValueError("The saved state of the chains does not fit this model. Fit it again.")
            trace = unlabelled(self.target, draws, stats, length.draws)
            if "divergences" in trace:
                state["divergences"] = trace["divergences"][:, before.draws - 1].to(state["lp"], copy=True)
            self._begin(before.steps, state, trace, length)
        return self._finish(None)

    @cached_property
    def _identity(self) -> str:
        return fingerprint(self.target.identity(), self.backend, self._settings)

    @cached_property
    def _replay(self) -> Replay | None:
        state = unflatten(self.backend.state_type, self.done.state)
        return replay_of(self.backend, self.target, state, self.generator)

    def _resumed(self, chains: int, settings: tuple[Any, ...]) -> bool:
        """Load the checkpoint of the run with these settings, and say whether there was one."""
        self._settings = settings
        if not (self.path and self.path.exists()):
            return False
        saved = read_checkpoint(self.path, self._identity)
        try:
            done = Done(**saved)._replace(length=Length(*saved["length"]))
            _check_progress(done, self.target, chains)
            self._restore(done.generator, done.device)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise unreadable(self.path) from error
        state = {name: x.to(self.target.device) for name, x in done.state.items()}
        self.done = done._replace(
            state=state, generator=self.generator.get_state(), device=self.target.device.type
        )
        return True

    def _restore(self, saved: Tensor, device: str) -> None:
        """Set the generator to a saved state. Another kind of device has another kind, which that state then seeds."""
        if device == self.target.device.type:
            self.generator.set_state(saved)
        else:
            self.generator.manual_seed(_seed_from(saved))

    def _begin(self, t: int, state: dict[str, Tensor], trace: dict[str, Tensor], length: Length) -> None:
        self.done = Done(t, state, self.generator.get_state(), trace, length, self.target.device.type)
        if self.path:  # a path that cannot be written fails now, and not after the work
            self._write(self.path)

    def _write(self, path: Path) -> None:
        write_checkpoint(path, self._identity, self.done._asdict() | {"length": tuple(self.done.length)})

    def _write_or_warn(self, path: Path) -> None:
        """Write the checkpoint. A disk that fills up costs the checkpoint, and not the run."""
        try:
            self._write(path)
        except OSError as error:
            if not self._warned:
                warn(unwritten_checkpoint(str(path), str(error)))
            self._warned = True

    def _rescue(self, interrupt: KeyboardInterrupt) -> None:
        """Write the checkpoint, or failing that a temporary one, and note on the interrupt where it is."""
        stopped = f"Stopped at step {self.done.t} of {self.done.length.steps}."
        for path in [self.path, None] if self.path else [None]:
            try:
                file = path or Path(tempfile.mkdtemp(prefix="pyrogrove-")) / "interrupted.pt"
                self._write(file)
            except OSError as error:
                interrupt.add_note(str(error))
            else:
                interrupt.add_note(f"{stopped} Go on with checkpoint={str(file)!r}.")
                return

    def _finish(self, until: Until | None) -> Run:
        backend, done = self.backend, self.done
        # The fit of a split is usually about as long as a default warm-up.
        fits = 1 / max(backend.default_length.warmup, 1)
        try:
            with Progress(
                backend.name, done.length.steps, "step", self.progress, done=done.t, fits=fits
            ) as bar:
                self._advance(bar)
                while until:
                    longer = _next_length(self.done.length, until.draws)
                    awaited = self.awaited = self._check_convergence(until)
                    if not awaited or longer.steps > until.most_steps:
                        bar.note = f"gave up on {awaited}" if awaited else "converged"
                        break
                    self._make_room(longer, 2 * until.draws)
                    bar.total, bar.note = (
                        longer.steps,
                        f"waiting for {awaited}; at most {until.most_steps:,} steps",
                    )
                    self._advance(bar)
                if self.path:
                    self._write_or_warn(self.path)
        except KeyboardInterrupt as interrupt:
            if self.resumable:
                self._rescue(interrupt)
            raise
        return self._run(self.done)

    def _check_convergence(self, until: Until) -> str:
        """Return what has not converged, or "". If the later half of the draws has converged, keep only that."""
        if not (awaited := until.waiting_for(self._run(self.done))):
            return ""
        warmup, draws, thin = self.done.length
        early, trace = draws // 2, self.done.trace
        later = {name: values[:, early:] for name, values in trace.items()}
        if "divergences" in trace:
            later["divergences"] = later["divergences"] - trace["divergences"][:, early - 1 : early]
        half = self.done._replace(trace=later, length=Length(warmup + early * thin, draws - early, thin))
        if until.waiting_for(self._run(half)):
            return awaited
        self.done = half._replace(trace={name: values.clone() for name, values in later.items()})
        return ""

    def _make_room(self, longer: Length, room: int) -> None:
        """Let the trace grow inside arrays of `room` draws, so that it is copied only to be thinned."""
        every, trace = longer.thin // self.done.length.thin, {}
        for name, values in self.done.trace.items():
            chains, _, *rest = values.shape
            if every == 1 and values.stride(0) == room * values.stride(1):
                trace[name] = values.as_strided((chains, longer.draws, *rest), values.stride())
            else:  # numpy's zeros take no memory until they are written
                reserved = np.zeros((chains, room, *rest), values.numpy().dtype)
                thinned = values[:, every - 1 :: every]
                trace[name] = torch.from_numpy(reserved)[:, : longer.draws]
                trace[name][:, : thinned.shape[1]] = thinned
        self.done = self.done._replace(trace=trace, length=longer)

    def _advance(self, bar: Progress) -> None:
        written, block, steps = time.monotonic(), 1, self.done.length.steps
        while (t := self.done.t) < steps:
            began, stop = time.monotonic(), t + block
            stop = min(
                stop - stop % _JUMP_EVERY * (block > _JUMP_EVERY), steps
            )  # threads meet at a jump anyway
            state = self._block(unflatten(self.backend.state_type, self.done.state), t, stop)
            self.done = self.done._replace(t=stop, state=flatten(state), generator=self.generator.get_state())
            bar.update(stop - t)
            block = 2 * block if time.monotonic() - began < BLOCK_SECONDS else max(1, block // 2)
            if self.path and time.monotonic() - written > CHECKPOINT_SECONDS:
                self._write_or_warn(self.path)
                written = time.monotonic()

    def _block(self, state: Any, t: int, stop: int) -> Any:
        """Make the steps from `t` to `stop`, and record the draws among them."""
        backend, target = self.backend, self.target
        (warmup, _, thin), kept = self.done.length, []
        while t < stop:
            # The first step after warm-up is not replayed, because it sets what the transition reads.
            if t > warmup and self._replay is not None:
                count = min(stop - t, thin - (t - warmup) % thin, _JUMP_EVERY - t % _JUMP_EVERY)
                state, t = self._replay(state, count), t + count
            else:
                state, t = backend.step(state, target, t, warmup, self.generator), t + 1
            if t % _JUMP_EVERY == 0 and 2 * t > warmup:
                state = backend.jump(state, target, self.generator)
            if t == warmup and "divergences" in backend.statistics:  # those of warm-up do not count
                flat = flatten(state)
                state = unflatten(backend.state_type, flat | {"divergences": 0 * flat["divergences"]})
            draw, rest = divmod(t - warmup, thin)
            if draw > 0 and not rest:
                # Seeded from the generator without moving it, so that how many draws are kept changes no chain.
                kept.append((flatten(state), draw - 1, _seed_from(self.generator.get_state()) + t))
            if len(kept) == _DRAWS_AT_ONCE or t == stop:
                list((in_threads if target.device.type == "cpu" else map)(lambda x: self._record(*x), kept))
                kept = []
        return state

    def _record(self, state: dict[str, Tensor], draw: int, seed: int) -> None:
        position = self.target.recorded(
            state["position"], torch.Generator(self.target.device).manual_seed(seed)
        )
        found = state | {"position": self.target.rounded(position) if self.backend.markov else position}
        for name, values in self.done.trace.items():
            values[:, draw] = found[name]

    def _run(self, done: Done) -> Run:
        target, backend, length = self.target, self.backend, done.length
        state = {name: x.detach().cpu().numpy() for name, x in done.state.items()}
        final = FinalState(
            backend,
            length.warmup,
            length.thin,
            target.batch_size,
            target.device.type,
            state,
            done.generator.numpy(),
        )
        return Run(*labelled(target, backend, done.trace), backend.name, backend.markov, self._rescue, final)


def _seed_from(generator_state: Tensor) -> int:
    return int(fingerprint(generator_state)[:15], 16)


def _check_progress(done: Done, target: Target, chains: int) -> None:
    """Refuse a checkpoint whose parts do not fit the run, or each other."""
    state, trace, length = done.state, done.trace, done.length
    rows = [state[name] for name in ("order", "rows") if name in state]
    if not (
        min(length.warmup, length.draws - 1, length.thin - 1) >= 0
        and 0 <= done.t <= length.steps
        and all(x.nbytes <= x.untyped_storage().nbytes() * chains for x in (*state.values(), *trace.values()))
        and state["position"].shape == (chains, target.size)
        and trace["position"].shape == (chains, length.draws, target.recorded_size)
        and all(x.shape == (chains, length.draws) for name, x in trace.items() if name != "position")
        and all(0 <= x.min() <= x.max() < target.rows for x in rows)
    ):
        raise ValueError("The checkpoint's parts do not fit.")


def _next_length(length: Length, kept: int) -> Length:
    """Return the run's length at its next convergence check."""
    if length.draws >= 2 * kept:
        length = Length(length.warmup, kept, 2 * length.thin)
    draws = length.draws + math.ceil(min(kept, 2 * length.draws) / _CONVERGENCE_CHECKS)
    return length._replace(draws=min(draws, 2 * kept))
