"""No input is lost, and a folder holds one study's results, whatever happens to a run."""

import errno
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from pyrogrove import BayesianTreeRegressor, STGPRegressor, load
from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.cli import analysing, demo
from pyrogrove.cli.app import main

SHORT = "--chains 1 --warmup 8 --draws 8 --thin 1"
TREES = f"--model trees {SHORT} --set n_trees=2 selection_sweeps=8"
FIRST, SECOND = (f"fit t.csv --outcome {outcome} --covariates a b {TREES} --out out" for outcome in "yz")
IMAGES = f"fit t.csv --images {{id}}.img --outcome y --model stgp {SHORT}"
PREDICT = "predict maps/model.nc t.csv"
FULL = OSError(errno.ENOSPC, "No space left on device")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def run(command):
    return main(command.split())


def files(folder="."):
    found = [file for pattern in ("*", "private/*") for file in Path(folder).glob(pattern) if file.is_file()]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


def raising(error):
    def stop(*_, **__):
        raise error

    return stop


def brief_report(subject, path, request):
    Path(path).write_text(f"{request.study.y.name}, by {subject.maker} on Python")
    return []


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Inputs, with a study of the table in `out` and one of the images in `maps`. Nothing is drawn."""
    folder, rng = tmp_path_factory.mktemp("fitted"), np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("pyrogrove.analysis.report.sections.write_model_report", brief_report)
        patch.setattr(Regions, "plot", lambda *_, **__: Figure())
        table = pd.DataFrame(rng.normal(size=(16, 4)), [f"s{n}" for n in range(16)], list("yzab"))
        table.to_csv("t.csv", index_label="id")
        for name in table.index:
            nib.Nifti1Pair(rng.normal(size=(3, 2, 2)), np.eye(4)).to_filename(f"{name}.img")
        nib.Nifti1Image(np.ones((3, 2, 2), np.int16), np.eye(4)).to_filename("ones.nii.gz")
        Path("ones.txt").write_text("1 All\n")
        assert run(f"{FIRST} --cv 2") == run(f"{IMAGES} --atlas ones.nii.gz --out maps") == 0
        yield folder


@pytest.fixture(autouse=True)
def copy(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path / "copy"))


@pytest.fixture
def refused(monkeypatch, capsys):
    """Checks that a command names a file, does no work, and changes nothing."""

    def check(command, name):
        before = [files(folder) for folder in (".", "out", "maps")]
        with monkeypatch.context() as patch:
            for kind in (BayesianTreeRegressor, STGPRegressor):
                for work in ("fit", "predict"):
                    patch.setattr(kind, work, lambda *_, **__: pytest.fail("work began"))
            assert run(command) == 1
        assert name in capsys.readouterr().err.splitlines()[-1]
        assert [files(folder) for folder in (".", "out", "maps")] == before

    return check


@pytest.mark.parametrize(
    ("source", "name", "command"),
    [
        ("t.csv", "features.csv", f"fit features.csv --outcome y {TREES}"),
        ("t.csv", "scores.csv", f"fit scores.csv --outcome y {TREES} --cv 2"),
        ("ones.nii.gz", "selected.nii.gz", f"{IMAGES} --mask selected.nii.gz"),
        ("ones.nii.gz", "region_labels.nii.gz", f"{IMAGES} --atlas region_labels.nii.gz"),
        ("ones.nii.gz", "effect.nii.gz", f"{IMAGES} --background effect.nii.gz"),
        ("ones.txt", "clusters.csv", IMAGES),
        ("ones.txt", "report.html", IMAGES),
        ("ones.txt", "private", IMAGES),
        ("ones.txt", "digits.png", "demo"),
    ],
)
def test_a_users_file_with_a_results_name_is_spared(source, name, command, refused):
    shutil.copy(source, name)
    refused(f"{command} --out .", name)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("option", ["--mask ", "--set mask=", "--atlas ", "--background "])
def test_an_earlier_result_that_is_now_an_input_is_spared(link, option, refused):
    link("maps/effect.nii.gz", "other.nii.gz")
    refused(f"{IMAGES} {option}other.nii.gz --out out/../maps", "inputs")


def test_an_input_is_not_removed_with_the_earlier_results(refused):
    refused(f"fit out/private/held_out.csv --outcome observed {TREES} --out out", "held_out.csv")


def test_predictions_replace_no_input_and_no_result(refused, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setattr(sys, "path", list(sys.path))
    os.link("t.csv", "linked.csv")
    for name in ("linked.csv", "s3.img", "s3.hdr", "maps/report.html", "maps/private/model.private.nc"):
        refused(f"{PREDICT} --out {name}", name)
    refused("predict ~/maps/model.nc ~/t.csv --out t.csv", "t.csv")
    for name in ("ones.nii.gz", "ones.txt", "why/explanations.csv", "why/01_s0_sd.nii.gz"):
        refused(f"{PREDICT} --explain why --atlas ones.nii.gz --out {name}", name)
    Path("spared_family.py").write_text("from pyrogrove.models.likelihoods import Gaussian")
    refused(f"{PREDICT} --family spared_family.py:Gaussian --out spared_family.py", "inputs")


def test_results_may_lie_among_files_that_are_not_in_their_way():
    for name in ("scores.csv", "effect.nii.gz"):
        shutil.copy("t.csv", name)
    before, command = files(), f"fit scores.csv --covariates a b {TREES} --out . --outcome"
    assert run(f"{command} y") == run(f"{command} z") == 0
    assert before.items() < files().items()


def test_results_without_their_record_are_not_replaced(refused):
    Path("out/.pyrogrove.sha256").unlink()
    refused(SECOND, "model.nc")


def test_a_record_cannot_claim_a_file_that_is_no_result():
    Path("out/notes.txt").write_text("mine")
    with Path("out/.pyrogrove.sha256").open("a") as record:
        record.write(f"{hashlib.sha256(b'mine').hexdigest()}  notes.txt\n")
    assert run(SECOND) == 0 and files("out")["notes.txt"] == b"mine"


def test_a_run_that_was_killed_while_it_swapped_the_records_can_be_repeated():
    for folder in (Path("out"), Path("out/private")):
        (replaced := folder / "pyrogrove-fit-unfinished/replaced").mkdir(parents=True)
        (folder / ".pyrogrove.sha256").rename(replaced / ".pyrogrove.sha256")
    assert run(FIRST) == 0 and "scores.csv" in files("out")


def test_the_table_of_atlas_regions_needs_an_atlas():
    assert "regions.csv" in files("maps")
    assert run(f"{IMAGES} --out maps") == 0
    assert "regions.csv" not in files("maps") and "clusters.csv" in files("maps")


@pytest.mark.parametrize(("folder", "gone"), [("out", "scores.csv"), ("maps", "effect.nii.gz")])
def test_a_second_study_leaves_nothing_of_the_first(folder, gone, capsys):
    assert run(SECOND.replace("--out out", f"--out {folder}")) == 0 and gone in capsys.readouterr().err
    found = files(folder)
    lines = {part: found.pop(f"{part}.pyrogrove.sha256").decode().splitlines() for part in ("", "private/")}
    record = {part + line.split()[1]: line.split()[0] for part, own in lines.items() for line in own}
    assert found.keys() == {"model.nc", "features.csv", "report.html"} | {
        f"private/{name}" for name in ("model.private.nc", "left_out.csv", "odd_rows.csv")
    }
    assert record == {name: hashlib.sha256(content).hexdigest() for name, content in found.items()}
    assert not list(Path(folder).rglob("pyrogrove-*"))


def test_a_folder_of_an_earlier_version_keeps_nothing_private_at_its_top():
    for name in ("left_out.csv", "held_out.csv", "resume", "model.private.nc"):
        Path("out/private", name).rename(Path("out", name))
    record = Path("out/.pyrogrove.sha256")
    record.write_text(record.read_text() + Path("out/private", record.name).read_text())
    shutil.rmtree("out/private")
    Path("out/held_out.csv").write_text("notes")
    assert run(FIRST) == 0
    assert not Path("out/model.private.nc").exists()
    assert not {"left_out.csv", "held_out.csv", "resume", "pyrogrove-edited"} & {
        x.name for x in Path("out").iterdir()
    }
    aside = files("out/private/pyrogrove-edited")
    assert aside.keys() == {"1-held_out.csv", "1-model.nc", "1-model.private.nc"}
    assert aside["1-held_out.csv"] == b"notes"


def test_a_model_is_not_replaced_while_its_private_part_is_away(refused):
    Path("out/private").rename("safe")
    refused(FIRST, "private part")


def test_the_same_fit_keeps_the_results_of_its_splits_until_another_comes():
    scores = files("out")["scores.csv"]
    assert run(f"{FIRST} --fdr 0.2") == 0 and files("out")["scores.csv"] == scores
    assert run(SECOND) == 0 and "scores.csv" not in files("out")


def test_a_result_that_the_user_has_edited_is_set_aside():
    for name in ("scores.csv", "features.csv"):
        Path("out", name).write_text(f"notes on {name}")
    assert run(SECOND) == 0
    assert set(files("out/pyrogrove-edited").values()) == {b"notes on scores.csv", b"notes on features.csv"}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), FULL])
def test_a_stopped_study_leaves_the_earlier_one_whole_and_is_not_fitted_again(error, monkeypatch):
    before = files("out")
    with monkeypatch.context() as patch:
        patch.setattr(analysing, "cross_validate", raising(error))
        assert run(f"{SECOND} --cv 2") != 0
    assert files("out") == before and "model.nc" in files("out/pyrogrove-fit-unfinished")
    monkeypatch.setattr(BayesianTreeRegressor, "fit", raising(AssertionError()))
    assert run(SECOND) == 0 and load("out/model.nc")._layout.outcome == "z"


def test_a_stopped_study_does_not_slip_into_a_rerun_of_the_finished_one(monkeypatch):
    before = files("out")
    with monkeypatch.context() as patch:
        patch.setattr(BayesianTreeRegressor, "_write_report", raising(FULL))
        assert run(f"{SECOND} --cv 2") == 1
    assert run(FIRST) == 0
    assert all(files("out")[name] == before[name] for name in ("model.nc", "scores.csv", "features.csv"))


def test_at_no_moment_are_two_studies_mixed_and_a_failed_move_is_undone(monkeypatch):
    first, moments, replace = files("out"), [], Path.replace

    def watched(source, target):
        if target == Path("out/report.html") and fail:
            raise fail.pop()
        replace(source, target)
        moments.append({name: content for name, content in files("out").items() if Path(name).name[0] != "."})

    monkeypatch.setattr(Path, "replace", watched)
    fail = [FULL]
    assert run(SECOND) == 1 and files("out") == first
    assert run(SECOND) == 0
    studies = [
        {name: own[name] for name in own if Path(name).name[0] != "."} for own in (first, files("out"))
    ]
    for held in moments:
        assert any(held.items() <= study.items() for study in studies)
        assert "report.html" not in held or held in studies


def test_a_stopped_extension_keeps_the_results_and_doubles_the_chains_once(monkeypatch):
    assert run(f"{IMAGES} --atlas ones.nii.gz --out maps") == 0  # the copied model is of other files
    before, command = files("maps"), f"{IMAGES} --out maps --extend"
    with monkeypatch.context() as patch:
        patch.setattr(STGPRegressor, "_write_report", raising(KeyboardInterrupt()))
        assert run(command) == 130
    assert files("maps") == before
    assert run(command) == 0 and load("maps/model.nc").draws_.sizes["draw"] == 16
    assert "region_effects.csv" not in files("maps"), "it is of the shorter chains"


def test_stopped_explanations_leave_no_maps_and_the_earlier_predictions(monkeypatch):
    Path("p.csv").write_text("earlier")
    command, write = f"{PREDICT} --out p.csv --explain why", Explanation.write
    with monkeypatch.context() as patch:
        patch.setattr(Explanation, "write", lambda *given, sd=False: raising(FULL)() if sd else write(*given))
        assert run(command) == 1
    assert not files("why") and files()["p.csv"] == b"earlier"
    assert run(command) == 0 and len(list(Path("why").iterdir())) == 2 * 16 + 1


def test_the_demo_replaces_its_own_files_together(monkeypatch):
    for text, last in (("pyrogrove 1 on Python", None), ("pyrogrove 2 on Python", None), ("half", FULL)):
        for show in ("_simulation", "_digits", "_diabetes"):
            monkeypatch.setattr(demo, show, lambda file, text=text: file.write_text(text))
        if last:
            monkeypatch.setattr(demo, "_diabetes", raising(last))
        assert run("demo --out shown") == bool(last)
    assert list(files("shown").values()) == [b"pyrogrove 2 on Python"] * 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
@pytest.mark.parametrize("failure", [None, errno.ENOSYS, errno.ENOLCK])
def test_a_second_run_is_refused_until_the_first_is_killed(failure, monkeypatch, refused):
    """`failure` is how a network disk without locks answers."""
    holder = (
        "import fcntl, pathlib, sys\n"
        f"def flock(*_): raise OSError({failure}, 'no locks')\n"
        f"if {failure}: fcntl.flock = flock\n"
        "from pyrogrove.cli.drafts import drafting\n"
        "with drafting(pathlib.Path('out'), 'fit'): print('held', flush=True); sys.stdin.read()"
    )
    if failure:
        monkeypatch.setattr("fcntl.flock", raising(OSError(failure, "no locks")))
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        assert first.stdout.readline().strip() == b"held"
        refused(SECOND, "Another run")
        first.kill()
    assert run(SECOND) == 0 and [name for name in files("out") if name[0] == "."] == [".pyrogrove.sha256"]


def test_a_run_holds_its_folder_while_it_fits(monkeypatch):
    others, real = [], BayesianTreeRegressor.fit

    def fit_while_others_start(*given):
        monkeypatch.setattr(BayesianTreeRegressor, "fit", real)
        others.extend([run(FIRST), run(f"{FIRST}/../out")])
        return real(*given)

    monkeypatch.setattr(BayesianTreeRegressor, "fit", fit_while_others_start)
    assert run(SECOND) == 0 and others == [1, 1]
