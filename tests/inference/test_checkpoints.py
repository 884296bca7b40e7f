"""A run that is stopped, in any way, goes on to the draws of an unbroken one."""

import io
import re
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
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


@contextmanager
def disk_that_fills():
    """Gives the function after which no file can grow beyond 1 kB."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_checkpoint_that_cannot_be_written_is_named_before_the_run(tmp_path):
    (tmp_path / "file").touch()
    unused = target()
    with pytest.raises(OSError, match="checkpoint .*file.run.pt.*another folder"):
        sample(unused, checkpoint=tmp_path / "file" / "run.pt", **LENGTH)
    with pytest.raises(OSError, match=r"run.pt \(File too large\)"), disk_that_fills() as fill:
        fill()
        sample(unused, checkpoint=tmp_path / "run.pt", **LENGTH)
    assert unused.calls < 5 and [file.name for file in tmp_path.iterdir()] == ["file"]


def test_a_disk_that_fills_costs_the_checkpoint_and_not_the_run(tmp_path, monkeypatch):
    whole, filling = sample(target(), **LENGTH), target()
    monkeypatch.setattr("pyrogrove.inference.loop.CHECKPOINT_SECONDS", 0)
    gradient = filling.value_and_gradient
    with pytest.warns(UserWarning, match="run.pt.*File too large") as said, disk_that_fills() as fill:
        filling.value_and_gradient = lambda *given: (filling.calls == 20 and fill(), gradient(*given))[1]
        run = sample(filling, checkpoint=tmp_path / "run.pt", **LENGTH)
    assert run.draws.equals(whole.draws) and len(said) == 1
    assert sample(target(), checkpoint=tmp_path / "run.pt", **LENGTH).draws.equals(whole.draws)


def test_ctrl_c_goes_to_a_temporary_file_when_the_checkpoints_folder_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def stop():
        (tmp_path / "disk").rename(tmp_path / "gone")
        (tmp_path / "disk").touch()
        return KeyboardInterrupt()

    with pytest.raises(KeyboardInterrupt) as stopped:
        sample(target(stop_after=30, stop=stop), checkpoint=tmp_path / "disk" / "run.pt", **LENGTH)
    path = re.search(r"checkpoint='(.*)'", stopped.value.__notes__[-1])[1]
    assert sample(target(), checkpoint=path, **LENGTH).draws.equals(sample(target(), **LENGTH).draws)


@pytest.mark.parametrize("fault", ["bit", "compressed", "row", "position", "declared", "step"])
def test_a_damaged_checkpoint_is_refused(fault, tmp_path):
    path = tmp_path / "run.pt"
    sample(target(4), checkpoint=path, **LENGTH)
    saved = torch.load(path)
    done = saved["progress"]
    if fault == "bit":
        draws = done["trace"]["position"].numpy().tobytes()
        path.write_bytes(path.read_bytes().replace(draws, bytes([draws[0] ^ 1]) + draws[1:]))
    elif fault == "compressed":
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
    else:
        part, name, value = {
            "row": (done["state"], "order", done["state"]["order"] + 1),
            "position": (done["state"], "position", done["state"]["position"][:, :3]),
            "declared": (done["state"], "momentum", torch.zeros(1).expand(10**5, 10**5)),
            "step": (done, "t", 10**6),
        }[fault]
        part[name] = value
        torch.save(saved, path)
    with pytest.raises(ValueError, match="run.pt is not a readable checkpoint"):
        sample(target(4), checkpoint=path, **LENGTH)


def test_compiled_code_gets_no_row_or_position_that_is_out_of_bounds():
    made = target(4)
    with pytest.raises(IndexError):
        made.model.prior.project(made.split(torch.ones(1, made.size)), made.inputs[0][torch.tensor([12])])
    with pytest.raises(ValueError, match="positions of the shape"):
        made.value_and_gradient(torch.ones(1, made.size + 1))
