"""`pyrogrove evaluate`."""

import runpy
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyrogrove import BNNRegressor, load
from pyrogrove.cli.app import main

EVALUATE = "evaluate model.nc new.csv --out out"


def cohort(seed):
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 10, 50).round()
    columns = {"participant_id": [f"sub-{seed}{k:02d}" for k in range(50)], "age": age}
    columns |= {"sex": rng.choice(["F", "M"], 50), "site": rng.choice(["=north", "south"], 50)}
    return pd.DataFrame(columns | {"score": age / 5 + rng.normal(size=50), "died": rng.random(50) < 0.7})


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    cohort(1).to_csv(folder / "old.csv", index=False)
    options = "--outcome score --covariates age sex --model bnn --set hidden_units=1 --draws 20 --jobs 1"
    assert main(["fit", str(folder / "old.csv"), *options.split(), "--out", str(folder / "fit")]) == 0
    return folder / "fit"


@pytest.fixture(autouse=True)
def new(fitted, tmp_path, monkeypatch):
    """A colleague's folder, with the shared file alone and a table of older people, one of whom has no outcome."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(fitted / "model.nc", "model.nc")
    table = cohort(2)
    table["age"] += 15
    table.loc[3, "score"] = np.nan
    table.to_csv("new.csv", index=False)
    return table


def test_the_results_are_those_of_python_and_only_private_names_anyone(new, tmp_path, capsys):
    assert main(f"{EVALUATE} --by site --level 0.8".split()) == 0
    assert "The cohort's mean age is" in capsys.readouterr().out
    kept, scores = new.dropna(), pd.read_csv("out/scores.csv", index_col="method")
    assert scores.loc["model", "r2"] == pytest.approx(load("model.nc").score(kept, kept["score"]))
    assert set(pd.read_csv("out/subgroups.csv")["subgroup"]) == {"'=north", "south"}
    assert set(pd.read_csv("out/calibration.csv")["level"]) == {0.8}
    assert pd.read_csv("out/private/predictions.csv")["id"].tolist() == kept["participant_id"].tolist()
    assert pd.read_csv("out/private/left_out.csv").values.tolist() == [["sub-203", "no score"]]
    public = [file for file in (tmp_path / "out").iterdir() if file.is_file()]
    assert len(public) == 8 and not any(b"sub-2" in file.read_bytes() for file in public)

    (tmp_path / "out/scores.csv").write_text("my notes")
    assert main(EVALUATE.split()) == 0
    assert (tmp_path / "out/pyrogrove-edited/1-scores.csv").read_text() == "my notes"
    assert set(pd.read_csv("out/subgroups.csv")["by"]) == {"sex"}


def test_no_file_of_a_fit_or_of_the_user_is_overwritten(fitted, tmp_path, capsys):
    before = (fitted / "report.html").read_bytes()
    assert main(["evaluate", "model.nc", "new.csv", "--out", str(fitted)]) == 1
    assert "results of a fit" in capsys.readouterr().err and (fitted / "report.html").read_bytes() == before
    (tmp_path / "report.html").write_text("mine")
    assert main(["evaluate", "model.nc", "new.csv", "--out", "."]) == 1
    assert "would overwrite report.html" in capsys.readouterr().err
    shutil.copy("new.csv", "shift.csv")
    assert main(["evaluate", "model.nc", "shift.csv", "--out", "."]) == 1
    assert "one of its inputs" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_survival_model_from_python(new, capsys):
    def times(table):
        return table[["score", "died"]].set_axis(["time", "event"], axis=1)

    with warnings.catch_warnings(action="ignore"):
        model = BNNRegressor(family="survival", hidden_units=1, draws=20, progress=False, random_state=0)
        model.fit(cohort(1)[["age"]], times(cohort(1))).save("model.nc")
    for words, message in (
        ("", "--outcome"),
        ("--outcome score", "--event"),
        ("--outcome score --event sex", "1 or"),
    ):
        assert main(f"{EVALUATE} {words}".split()) == 1 and message in capsys.readouterr().err
    assert main(f"{EVALUATE} --outcome score --event died".split()) == 0
    expected = model.score(new.dropna(), times(new.dropna()))
    assert pd.read_csv("out/scores.csv")["concordance"][0] == pytest.approx(expected)


def test_an_old_image_model_reads_the_table_as_its_fit_did(tmp_path, capsys):
    fixtures = Path(__file__).parents[2] / "fixtures"
    script = runpy.run_path(str(fixtures / "write_models.py"))
    model, table = fixtures / f"format2/{script['COMMAND']}.nc", script["write_study"](tmp_path)
    assert main(["evaluate", str(model), str(table), "--out", "out"]) == 0
    assert capsys.readouterr().out.startswith("Is this cohort new to the model? No.")
    expected = load(model).score(*script["example"](script["COMMAND"]))
    assert pd.read_csv("out/scores.csv")["r2"][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--outcome scor", "Did you mean 'score'"),
        ("--outcome age", "cannot also be a predictor"),
        ("--event died", "takes no --event"),
        ("--by participant_id", "looks like participants' ids"),
        ("--images {participant_id}.nii", "takes no --images"),
    ],
)
def test_a_mistake_is_named(words, message, capsys):
    assert main(f"{EVALUATE} {words}".split()) == 1
    assert message in capsys.readouterr().err
