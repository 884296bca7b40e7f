"""Outside `private/`, a results folder names nobody and holds no table of rows."""

import gzip
import re
import shutil

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from pyrogrove.cli import analysing
from pyrogrove.cli.app import main

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = 46
SHORT = "--chains 2 --warmup 10 --draws 8 --thin 1"
COMMANDS = {
    "images": f"--images {{scan}}.nii --covariates age --model stgp --stability 2 {SHORT}",
    "table": "--covariates age bmi --set n_trees=3 sweeps=10 folds=2 selection_sweeps=10",
}


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Two scans a person. One row lacks its outcome, one is entered twice, one image is flipped and one is spare."""
    monkeypatch.chdir(tmp_path)
    rng, scans = np.random.default_rng(0), [f"QZX{row:03d}" for row in range(ROWS + 2)]
    images, numbers = rng.standard_normal((ROWS + 2, 3, 3, 2)), rng.normal(50, 8, (ROWS + 2, 3))
    images[1], numbers[1] = images[0], numbers[0]
    for row, name in enumerate(scans):
        affine = nib.affines.from_matvec(np.diag([-1.0, 1, 1]), (2, 0, 0)) if row == 7 else np.eye(4)
        nib.Nifti1Image(images[row], affine).to_filename(f"{name}.nii")
    found = pd.DataFrame(numbers, columns=["age", "bmi", "y"])
    found = found.assign(scan=scans, subject=[f"QZX-p{row // 2}" for row in range(ROWS + 2)])[:-1]
    found.loc[ROWS, "y"] = np.nan
    found.loc[9, "age"] = 73.0625
    found.to_csv("t.csv", index=False)


def shared_text(folder):
    """Of each file outside `private/`, unpacked and without its pictures."""
    for file in folder.rglob("*"):
        if file.is_file() and file.relative_to(folder).parts[0] != "private":
            content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            if file.suffix == ".nc":
                with h5py.File(file) as opened:
                    content += opened["pyrogrove/state"][()].tobytes()
            yield file, re.sub(rb"base64,[^\"]*", b"", content)


def assert_nobody_is_named(folder):
    found = dict(shared_text(folder))
    assert found and not [
        file for file, content in found.items() if re.search(rb"QZX(0\d\d|-p)|73\.0625", content)
    ]
    assert not [file for file in found if file.suffix == ".csv" and len(pd.read_csv(file)) >= ROWS]


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("kind", COMMANDS)
def test_all_about_participants_is_in_the_private_folder(kind, tmp_path, capsys):
    command = f"fit t.csv --outcome y --id scan --random subject --cv 2 --out out {COMMANDS[kind]}"
    command += " --recode subject:QZX-p3=QZX-p4 age:73.0625=60"
    assert main(command.split()) == 0
    assert "QZX001" in capsys.readouterr().err
    assert_nobody_is_named(tmp_path / "out")
    assert len(pd.read_csv("out/private/held_out.csv")) == ROWS
    assert pd.read_csv("out/private/left_out.csv")["id"].tolist() == [f"QZX{ROWS:03d}"]
    assert pd.read_csv("out/private/odd_rows.csv")["case"].str.contains("QZX001").any()

    assert main(["predict", "out/model.nc", "t.csv", "--out", "known.csv"]) == 0
    shutil.rmtree("out/private")
    assert main(["predict", "out/model.nc", "t.csv", "--out", "new.csv"]) == 0
    assert "without its private part" in capsys.readouterr().err
    assert not pd.read_csv("known.csv")["prediction"].equals(pd.read_csv("new.csv")["prediction"])


@pytest.mark.usefixtures("table")
def test_so_it_is_in_a_run_that_has_stopped(tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(analysing, "stability_selection", interrupted)
    command = f"fit t.csv --outcome y --id scan --random subject --cv 2 --out out {COMMANDS['images']}"
    assert main(command.split()) == 130
    assert_nobody_is_named(tmp_path / "out")
