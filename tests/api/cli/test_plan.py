import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from pyrogrove.cli.app import main
from pyrogrove.datasets import simulate_planted
from pyrogrove.validation.jobs import Fitter
from pyrogrove.validation.power import PowerCurve

SHORT = ["--chains", "2", "--warmup", "150", "--draws", "40", "--thin", "3", "--jobs", "1"]


def plan(study, out, *more, sizes=("12", "80")):
    words = ["plan", str(study / "table.csv"), "--images", "{id}.nii", "--out", str(out), "--sizes", *sizes]
    return main(
        [*words, "--region", str(study / "region.nii"), "--r2", "0.7", "--repeats", "2", *SHORT, *more]
    )


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Eighty images in voxels of 1 ml, and a finished plan in `done`."""
    folder, affine = tmp_path_factory.mktemp("study"), np.diag([10, 10, 10, 1])
    region = np.zeros((6, 6, 3), np.uint8)
    region[1:3, 1:3, :2] = 1
    for row, image in enumerate(simulate_planted(region, 80, random_state=0).images):
        nibabel.save(nibabel.Nifti1Image(image, affine), folder / f"person{row}.nii")
    nibabel.save(nibabel.Nifti1Image(region, affine), folder / "region.nii")
    pd.DataFrame({"id": [f"person{row}" for row in range(81)], "age": 60}).to_csv(
        folder / "table.csv", index=False
    )
    assert plan(folder, folder / "done") == 0
    return folder


@pytest.fixture
def fits(monkeypatch):
    """The number of rows in each fit that is made."""
    made, fit = [], Fitter.__call__
    monkeypatch.setattr(
        Fitter, "__call__", lambda self, cases, **x: made.append(len(cases)) or fit(self, cases, **x)
    )
    return made


def test_power_grows_with_the_participants_and_the_results_name_nobody(study):
    summary = pd.read_csv(study / "done/power.csv")
    pd.testing.assert_frame_equal(summary, PowerCurve(pd.read_csv(study / "done/repeats.csv")).summary())
    model = summary[summary["method"] == "model"].set_index("size")
    assert model.loc[12, "power"] < model.loc[80, "power"] == 1
    assert model.loc[80, "planted_ml"] == pytest.approx(8) and 0 < model.loc[80, "region_ml"] < 30
    files = contents(study / "done")
    assert b"Were there enough participants?" in files["report.html"] and "power.pdf" in files
    assert not any(b"person" in content for content in files.values())


def test_a_run_resumes_and_sets_an_edited_result_aside(study, tmp_path, fits, capsys):
    out = shutil.copytree(study / "done", tmp_path / "out")
    next((out / "private/resume").glob("*.nc")).unlink()
    (out / "power.csv").write_text("my notes")
    assert plan(study, out) == 0 and len(fits) == 1
    assert contents(out)["repeats.csv"] == contents(study / "done")["repeats.csv"]
    assert (out / "pyrogrove-edited/1-power.csv").read_text() == "my notes"
    assert capsys.readouterr().out.startswith("Were there enough participants? Probably")


def test_a_report_that_no_plan_wrote_is_not_overwritten(study, tmp_path, fits, capsys):
    (tmp_path / "report.html").write_text("a fit's")
    assert plan(study, tmp_path) == 1 and not fits
    assert "would overwrite report.html" in capsys.readouterr().err
    assert contents(tmp_path) == {"report.html": b"a fit's"}


@pytest.mark.parametrize(
    ("more", "sizes", "message"),
    [
        ([], ["20", "81"], "81 is more than the 80 participants"),
        (["--id", "patient"], ["20"], "no column 'patient'"),
        (["--set", "colour=1"], ["20"], "no setting 'colour'"),
        (["--power", "80"], ["20"], "--power must lie between"),
    ],
)
def test_bad_options_are_refused_before_any_fit(study, tmp_path, fits, capsys, more, sizes, message):
    assert plan(study, tmp_path, *more, sizes=sizes) == 1
    assert message in capsys.readouterr().err and not fits and not contents(tmp_path)
