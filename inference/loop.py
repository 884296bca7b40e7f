"""The one loop that runs every gradient back end: warm-up, thinning, progress, checkpoints and when to stop."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from tqdm.auto import tqdm

from pyrogrove.inference.backend import Backend, Length, State
from pyrogrove.inference.checkpoints import (
    fingerprint,
    read_checkpoint,
    unreadable,
    unwritten_checkpoint,
    write_checkpoint,
)
from pyrogrove.inference.replay import Replay, replay_of
from pyrogrove.inference.runs import FinalState, Run, labelled, unlabelled
from pyrogrove.inference.targets import Target

CHECKPOINT_SECONDS = 30.0
#: Steps run in blocks of about this length, or of one step. Progress, checkpoints and Ctrl-C act between blocks.
BLOCK_SECONDS = 0.1
_LOOKS = 4  # while a run's length doubles
_JUMP_EVERY = 20  # steps, from the middle of warm-up on


@dataclass(frozen=True)
class Until:
    """A run goes on while `waiting_for` names something, but to `most_steps` at most.

    Its draws grow to twice their first number. Then every second one is dropped, and they grow again. If the later half
    of the draws would do by itself, a chain came late, and the earlier half counts as warm-up.
    """

    waiting_for: Callable[[Run], str]
    most_steps: int


class Loop:
    """One run of a back end on a target. Ctrl-C writes a checkpoint if it is `resumable`.

    `as_finding` decorates the function that words a warning, since this layer knows no findings.
    """

    def __init__(
        self,
        target: Target,
        backend: Backend,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        resumable: bool = True,
        as_finding: Callable[[Callable[..., str]], Callable[..., str]] = lambda sentence: sentence,
    ) -> None:
        self.target, self.backend, self.progress, self.resumable = target, backend, progress, resumable
        self.path = None if checkpoint is None else Path(checkpoint).expanduser()
        self.generator = torch.Generator(target.device)
        #: All that a checkpoint holds. It is replaced whole, so that an interrupt never finds half a block.
        self.done: dict[str, Any] = {}
        self._settings: Any = None
        self._as_finding, self._warned = as_finding, False

    def start(self, chains: int, length: Length, seed: int | None, until: Until | None = None) -> Run:
        """Run new chains for `length`, and then as `until` asks."""
        target, backend = self.target, self.backend
        self.generator.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        if not self._resumed(chains, (chains, length, seed, until and until.most_steps)):
            state = backend.start(target, target.initial(chains, self.generator), self.generator)
            kept = {name: torch.zeros(chains, length.draws, device="cpu") for name in backend.statistics}
            kept["position"] = torch.zeros(
                chains, length.draws, target.recorded_size, dtype=target.dtype, device="cpu"
            )
            self._begin(0, state, kept, length)
        return self._finish(length.draws, until)

    def extend(self, ending: FinalState, draws: xr.Dataset, stats: xr.Dataset, more: int) -> Run:
        """Add `more` draws to each chain of an earlier run."""
        before = Length(ending.warmup, draws.sizes["draw"], ending.thin)
        length = before._replace(draws=before.draws + more)
        if not self._resumed(draws.sizes["chain"], (ending, length)):
            if ending.device == self.target.device.type:
                self.generator.set_state(torch.tensor(ending.generator, device="cpu"))
            else:  # its generator is of another kind
                self.generator.manual_seed(int(fingerprint(ending)[:15], 16))
            state = {name: torch.tensor(x, device=self.target.device) for name, x in ending.state.items()}
            kept = unlabelled(self.target, draws, stats, length.draws)
            if "divergences" in kept:
                state["divergences"] = kept["divergences"][:, before.draws - 1].to(state["lp"], copy=True)
            if state["position"].shape != (len(kept["position"]), self.target.size):
                raise ValueError("The saved state of the chains does not fit this model. Fit it again.")
            self._begin(before.steps, state, kept, length)
        return self._finish(length.draws, None)

    @cached_property
    def _identity(self) -> str:
        return fingerprint(self.target.identity(), self.target.device.type, self.backend, self._settings)

    @cached_property
    def _replay(self) -> Replay | None:
        return replay_of(self.backend, self.target, self.done["state"], self.generator)

    @property
    def _length(self) -> Length:
        return Length(*self.done["length"])

    def _resumed(self, chains: int, settings: tuple[Any, ...]) -> bool:
        """Pick up the checkpoint of the run with these settings, if there is one."""
        self._settings = settings
        if not (self.path and self.path.exists()):
            return False
        done = read_checkpoint(self.path, self._identity)
        try:
            _check_progress(done, self.target, chains)
            self.generator.set_state(done["generator"])
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise unreadable(self.path) from error
        self.done = done | {"state": {name: x.to(self.target.device) for name, x in done["state"].items()}}
        return True

    def _begin(self, t: int, state: State, kept: dict[str, torch.Tensor], length: Length) -> None:
        generator = self.generator.get_state()
        self.done = {"t": t, "state": state, "generator": generator, "kept": kept, "length": tuple(length)}
        if self.path:  # a path that cannot be written fails now, not after the work
            write_checkpoint(self.path, self._identity, self.done)

    def _rescue(self, interrupt: KeyboardInterrupt) -> None:
        """Write the checkpoint, or failing that a temporary one, and say which."""
        stopped = f"Stopped at step {self.done['t']} of {self._length.steps}."
        for path in [self.path, None] if self.path else [None]:
            try:
                file = path or Path(tempfile.mkdtemp(prefix="pyrogrove-")) / "interrupted.pt"
                write_checkpoint(file, self._identity, self.done)
            except OSError as error:
                interrupt.add_note(str(error))
            else:
                interrupt.add_note(f"{stopped} Go on with checkpoint={str(file)!r}.")
                return

    def _keep_progress(self, path: Path) -> None:
        """A disk that fills up costs the checkpoint, and not the run."""
        try:
            write_checkpoint(path, self._identity, self.done)
        except OSError as error:
            if not self._warned:
                warnings.warn(self._as_finding(unwritten_checkpoint)(str(path), str(error)), stacklevel=2)
            self._warned = True

    def _finish(self, first_draws: int, until: Until | None) -> Run:
        shown = {"total": self._length.steps, "initial": self.done["t"], "disable": not self.progress}
        try:
            with tqdm(desc=self.backend.name, **shown) as bar:
                self._advance(bar)
                while until:
                    longer, awaited = _longer(self._length, first_draws), self._look(until)
                    if not awaited or longer.steps > until.most_steps:
                        bar.set_postfix_str(f"gave up on {awaited}" if awaited else "converged")
                        break
                    self._make_room(longer, 2 * first_draws)
                    bar.total = longer.steps
                    bar.set_postfix_str(f"waiting for {awaited}; at most {until.most_steps:,} steps")
                    self._advance(bar)
                if self.path:
                    self._keep_progress(self.path)
        except KeyboardInterrupt as interrupt:
            if self.resumable:
                self._rescue(interrupt)
            raise
        return self._run(self.done)

    def _look(self, until: Until) -> str:
        """What the run waits for."""
        if not (awaited := until.waiting_for(self._run(self.done))):
            return ""
        (warmup, draws, thin), kept = self._length, self.done["kept"]
        early = draws // 2
        later = {name: values[:, early:] for name, values in kept.items()}
        if "divergences" in kept:
            later["divergences"] = later["divergences"] - kept["divergences"][:, early - 1 : early]
        half = self.done | {"kept": later, "length": (warmup + early * thin, draws - early, thin)}
        if until.waiting_for(self._run(half)):
            return awaited
        self.done = half | {"kept": {name: values.clone() for name, values in later.items()}}
        return ""

    def _make_room(self, longer: Length, room: int) -> None:
        """The draws grow inside arrays of `room` draws, so that they are copied only to be thinned."""
        every, kept = longer.thin // self._length.thin, {}
        for name, values in self.done["kept"].items():
            shape, staying = (len(values), longer.draws, *values.shape[2:]), values[:, every - 1 :: every]
            if every == 1 and values.stride(0) == room * values.stride(1):
                kept[name] = values.as_strided(shape, values.stride())
            else:  # numpy's zeros take no memory until they are written
                reserved = np.zeros((shape[0], room, *shape[2:]), values.numpy().dtype)
                kept[name] = torch.from_numpy(reserved)[:, : shape[1]]
                kept[name][:, : staying.shape[1]] = staying
        self.done = self.done | {"kept": kept, "length": tuple(longer)}

    def _advance(self, bar: tqdm) -> None:
        written, block, steps = time.monotonic(), 1, self._length.steps
        while (t := self.done["t"]) < steps:
            began, stop = time.monotonic(), min(t + block, steps)
            state = self._block(self.done["state"], t, stop)
            self.done = self.done | {"t": stop, "state": state, "generator": self.generator.get_state()}
            bar.update(stop - t)
            block = 2 * block if time.monotonic() - began < BLOCK_SECONDS else max(1, block // 2)
            if self.path and time.monotonic() - written > CHECKPOINT_SECONDS:
                self._keep_progress(self.path)
                written = time.monotonic()

    def _block(self, state: State, t: int, stop: int) -> State:
        """Make the steps from `t` to `stop`, and keep the draws among them."""
        warmup, _, thin = self._length
        while t < stop:
            # Up to the first draw, steps are eager: they set what the transition reads.
            if t >= warmup + thin and self._replay is not None:
                count = min(stop - t, thin - (t - warmup) % thin, _JUMP_EVERY - t % _JUMP_EVERY)
                state, t = self._replay(state, count), t + count
            else:
                state, t = self.backend.step(state, self.target, t, warmup, self.generator), t + 1
            if t % _JUMP_EVERY == 0 and 2 * t > warmup:
                state = self.backend.jump(state, self.target, self.generator)
            draw, rest = divmod(t - warmup, thin)
            if draw > 0 and not rest:
                position = self.target.recorded(state["position"], self.generator)
                found = state | {
                    "position": self.target.rounded(position) if self.backend.markov else position
                }
                for name, values in self.done["kept"].items():
                    values[:, draw - 1] = found[name]
        return state

    def _run(self, done: dict[str, Any]) -> Run:
        target, backend, (warmup, _, thin) = self.target, self.backend, done["length"]
        state = {name: x.detach().cpu().numpy() for name, x in done["state"].items()}
        ending = FinalState(
            backend, warmup, thin, target.batch_size, target.device.type, state, done["generator"].numpy()
        )
        return Run(
            *labelled(target, backend, done["kept"]), backend.name, backend.markov, self._rescue, ending
        )


def _check_progress(done: dict[str, Any], target: Target, chains: int) -> None:
    """Refuse a checkpoint whose parts do not fit the run, or each other."""
    state, kept, length = done["state"], done["kept"], Length(*done["length"])
    rows = [state[name] for name in ("order", "rows") if name in state]
    if not (
        min(length.warmup, length.draws - 1, length.thin - 1) >= 0
        and 0 <= done["t"] <= length.steps
        and all(x.nbytes <= x.untyped_storage().nbytes() * chains for x in (*state.values(), *kept.values()))
        and state["position"].shape == (chains, target.size)
        and kept["position"].shape == (chains, length.draws, target.recorded_size)
        and all(x.shape == (chains, length.draws) for name, x in kept.items() if name != "position")
        and all(0 <= x.min() <= x.max() < target.rows for x in rows)
    ):
        raise ValueError("Its parts do not fit.")


def _longer(length: Length, first_draws: int) -> Length:
    """The length at the next look."""
    if length.draws >= 2 * first_draws:
        length = Length(length.warmup, first_draws, 2 * length.thin)
    return length._replace(draws=min(length.draws + -(-first_draws // _LOOKS), 2 * first_draws))
