"""Progress with the time left: a bar on a terminal or in a notebook, and now and then a plain line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from tqdm.auto import tqdm

SECONDS_BETWEEN_LINES = 30.0
_later_fits: ContextVar[float] = ContextVar("later_fits", default=0.0)


@contextmanager
def followed_by(fits: float) -> Iterator[None]:
    """Let progress meanwhile also estimate the time left for a whole study, which has so many more `fits` of splits."""
    token = _later_fits.set(fits)
    try:
        yield
    finally:
        _later_fits.reset(token)


class Progress:
    """The progress of a task of `total` units, each of which is as much work as so many `fits` of a split.

    A task that is not `lasting` leaves no trace when it ends, and so is silent in a log unless it is slow.
    """

    def __init__(
        self,
        title: str,
        total: int,
        unit: str,
        shown: bool,
        *,
        done: int = 0,
        fits: float = 0.0,
        lasting: bool = True,
    ) -> None:
        self.title, self.total, self.unit, self.done, self.note = title, total, unit, done, ""
        self._fits, self._lasting, self._first = fits, lasting, done
        self._began = self._printed = time.monotonic()
        live = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._logs = shown and not live
        self._bar = tqdm(
            desc=title, total=total, initial=done, unit=unit, leave=lasting, disable=not (shown and live)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.set_postfix_str(self.note)
        self._bar.close()
        if self._logs and self._lasting:
            self._print(f"in {_clock(time.monotonic() - self._began)}", self.note)

    def update(self, units: int = 1) -> None:
        self.done += units
        now = time.monotonic()
        each = (now - self._began) / max(self.done - self._first, 1)
        left, later = each * (self.total - self.done), _later_fits.get()
        study = (
            f"about {_clock(left + each * later / self._fits)} left in the study"
            if later and self._fits
            else ""
        )
        self._bar.total = self.total
        self._bar.set_postfix_str("; ".join(filter(None, [self.note, study])), refresh=False)
        self._bar.update(units)
        if self._logs and now - self._printed >= SECONDS_BETWEEN_LINES:
            self._print(f"in {_clock(now - self._began)}, {_clock(left)} left", self.note, study)
            self._printed = now

    def _print(self, times: str, *notes: str) -> None:
        line = f"{self.title}: {self.done}/{self.total} {self.unit}s {times}"
        print("; ".join(filter(None, [line, *notes])), file=sys.stderr, flush=True)


def _clock(seconds: float) -> str:
    return str(tqdm.format_interval(seconds))
