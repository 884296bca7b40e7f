"""A run that is stopped, in any way, goes on to the draws of an unbroken one."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pyrogrove.inference import NUTS, sample
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import SVNN, Gaussian, Images, SpatialPrior

LENGTH = {"chains": 2, "warmup": 24, "draws": 8, "thin": 2, "random_state": 3}


def target(batch_size=None, stop_after=None, stop=KeyboardInterrupt, data_seed=0):
    """A small SV-NN that counts its gradients, and calls `stop` in the middle of one."""
    rng = np.random.default_rng(data_seed)
    model = SVNN(SpatialPrior.on(np.ones(9, bool), units=2), Gaussian(), 0.3)
    made = ModelTarget(
        model,
        [Images.of(rng.random((12, 9), np.float32))],
        torch.tensor(rng.random(12, np.float32)),
        batch_size,
    )
    gradient, made.calls = made.value_and_gradient, 0

    def counted(*arguments):
        made.calls += 1
        if made.calls == stop_after:
            raise stop()
        return gradient(*arguments)

    made.value_and_gradient = counted
    return made


@pytest.mark.parametrize("share", [0.45, 0.9])
@pytest.mark.parametrize(
    ("inference", "batch_size"),
    [("sghmc", None), ("sgld", 4), (NUTS(max_tree_depth=2), None), ("svi", 4), ("map", None)],
    ids=str,
)
def test_ctrl_c_loses_no_finished_block(inference, batch_size, share, tmp_path, monkeypatch):
    unbroken = target(batch_size)
    whole = sample(unbroken, inference, **LENGTH)
    monkeypatch.setattr("pyrogrove.inference.loop.BLOCK_SECONDS", 0)  # from here on, blocks of one step
    stop_after = int(share * unbroken.calls)
    with pytest.raises(KeyboardInterrupt):
        sample(target(batch_size, stop_after), inference, checkpoint=tmp_path / "run.pt", **LENGTH)
    second = target(batch_size)
    resumed = sample(second, inference, checkpoint=tmp_path / "run.pt", **LENGTH)
    assert resumed.draws.equals(whole.draws) and resumed.stats.equals(whole.stats)
    assert second.calls <= unbroken.calls - stop_after + 10


def test_ctrl_c_without_a_checkpoint_leaves_one_and_says_where(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt) as stopped:
        sample(target(stop_after=30), **LENGTH)
    path = re.search(r"checkpoint='(.*)'", stopped.value.__notes__[0])[1]
    assert sample(target(), checkpoint=path, **LENGTH).draws.equals(sample(target(), **LENGTH).draws)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_process_resumes(tmp_path):
    script = f"""
import os, runpy, pyrogrove.inference.loop as loop
loop.CHECKPOINT_SECONDS = loop.BLOCK_SECONDS = 0
tests = runpy.run_path({str(Path(__file__))!r})
doomed = tests["target"](stop_after=40, stop=lambda: os.kill(os.getpid(), 9))
tests["sample"](doomed, checkpoint="run.pt", **tests["LENGTH"])
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    second = target()
    assert sample(second, checkpoint=tmp_path / "run.pt", **LENGTH).draws.equals(
        sample(target(), **LENGTH).draws
    )
    assert second.calls < 15


def test_another_runs_checkpoint_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.pt"
    sample(target(), checkpoint=path, **LENGTH)
    before = path.read_bytes()
    for other, change in (
        (target(data_seed=1), {}),
        (target(), {"random_state": 4}),
        (target(), {"inference": "sgld"}),
    ):
        with pytest.raises(ValueError, match="other data, settings or seed"):
            sample(other, checkpoint=path, **LENGTH | change)
    assert path.read_bytes() == before
    torch.save(torch.load(path) | {"format": 1}, path)
    with pytest.raises(ValueError, match="another version of pyrogrove"):
        sample(target(), checkpoint=path, **LENGTH)
    path.write_bytes(before[:100])
    with pytest.raises(ValueError, match="not a readable checkpoint"):
        sample(target(), checkpoint=path, **LENGTH)
