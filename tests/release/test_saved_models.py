"""What users saved with a release opens, and answers as it did then."""

import hashlib
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pyrogrove
from pyrogrove.storage.estimators import find_private

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCRIPT = runpy.run_path(str(FIXTURES / "write_models.py"))
FILES = sorted(set(FIXTURES.glob("format*/*.nc")) - set(FIXTURES.glob("format*/*.private.nc")))

#: These are worded by the release that opens the file, and judged by its convergence limits.
JUDGEMENTS = ("warnings", "problems", "selection_caveats_")


def verdicts(report):
    """Its questions with their short answers. The rest is wording, which a release may improve."""
    asked = (re.match(r"(?:Did|Does|Do|Is) [^?]*\? [^.]*\.", line) for line in report)
    return {match[0] for match in asked if match}


def assert_same(found, expected, where):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}: {key}")
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=where)
    else:
        assert found == expected, where


def test_released_fixtures_are_as_their_releases_wrote_them():
    lines = (FIXTURES / "released.sha256").read_text(encoding="utf-8").splitlines()
    frozen = {FIXTURES / name: digest for digest, name in map(str.split, lines)}
    assert set(frozen) == {*FIXTURES.glob("format[12]/*")}
    assert not [path for path in frozen if hashlib.sha256(path.read_bytes()).hexdigest() != frozen[path]]


def test_each_format_has_every_estimator():
    estimators = {name for name in pyrogrove.__all__ if name.endswith(("Regressor", "Classifier"))}
    for folder in FIXTURES.glob("format*"):
        assert estimators <= {path.stem for path in folder.glob("*.nc")}


def case(path):
    """No release wrote formats 3 and 4, so the quick run opens only each estimator's plain file of those."""
    slow = path.parent.name in ("format3", "format4") and "-" in path.stem
    return pytest.param(path, id=f"{path.parent.name}-{path.stem}", marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize("path", list(map(case, FILES)))
def test_a_saved_model_predicts_selects_and_reports_as_it_did(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    model = pyrogrove.load(path)
    saved = xr.load_dataset(find_private(path) or path, group="log_likelihood", engine="h5netcdf")["y"]
    np.testing.assert_allclose(model.posterior_.fit.log_likelihood(), saved, rtol=1e-6, atol=1e-6)
    found = SCRIPT["answers"](model, path.stem)
    assert set(expected.pop("parameters")) <= set(found.pop("parameters"))
    stricter = path.parent.name == "format1"  # today's convergence limits are stricter than its release's
    asked = verdicts(expected.pop("report"))
    kept = {verdict for verdict in asked if not (stricter and "converge" in verdict)}
    assert asked and kept <= verdicts(found.pop("report"))
    for name in JUDGEMENTS:
        now, then = len(found.pop(name) or []), len(expected.pop(name) or [])
        assert now >= then if stricter else now == then, name
    assert_same(found, expected, path.stem)
    if path.with_suffix(".txt").exists():
        np.testing.assert_allclose(found["predictions"], np.loadtxt(path.with_suffix(".txt")), 1e-4, 1e-4)
    again = pyrogrove.load(model.save(tmp_path / "again.nc"))
    np.testing.assert_array_equal(SCRIPT["predictions"](again, path.stem), found["predictions"])


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob(f"format*/{SCRIPT['COMMAND']}.nc")), ids=lambda p: p.parent.name
)
def test_the_command_line_still_knows_how_a_models_table_was_read(path, tmp_path):
    assert (
        SCRIPT["command"]("predict", path, SCRIPT["write_study"](tmp_path), "--out", tmp_path / "new.csv")
        == 0
    )
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))["predictions"]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "new.csv").iloc[:5, 1:], expected, 1e-4, 1e-4)
