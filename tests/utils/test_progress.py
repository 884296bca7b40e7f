"""Progress is a bar on a terminal, and plain lines with the time left in a log."""

import sys

import pytest

from pyrogrove.utils import progress
from pyrogrove.utils.progress import Progress, followed_by


@pytest.fixture
def run(monkeypatch):
    """Runs four folds of 20 seconds each, on a clock of its own."""
    clock = [0.0]
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])

    def folds(shown=True):
        with Progress("folds", 4, "fold", shown, fits=1) as bar:
            for _ in range(4):
                clock[0] += 20
                bar.update()

    return folds


def test_a_log_gets_a_line_now_and_then_with_the_time_left_for_the_whole_study(run, capsys):
    with followed_by(10):
        run()
    assert capsys.readouterr().err.splitlines() == [
        "folds: 2/4 folds in 00:40, 00:40 left; about 04:00 left in the study",
        "folds: 4/4 folds in 01:20, 00:00 left; about 03:20 left in the study",
        "folds: 4/4 folds in 01:20",
    ]
    run(shown=False)
    assert not capsys.readouterr().err


def test_a_terminal_gets_a_bar(run, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run()
    assert "\rfolds: 100%" in capsys.readouterr().err
