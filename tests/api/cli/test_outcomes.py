"""Families and random effects, from a file to the predictions."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pyrogrove import load
from pyrogrove.cli.app import main

SURVIVAL = "fit visits.csv --outcome days --event died --covariates age --model bnn --set hidden_units=1"


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Thirty people with two visits each."""
    monkeypatch.chdir(tmp_path)
    rng, person = np.random.default_rng(0), np.arange(60) // 2
    age = rng.normal(60, 10, 60).round(1)
    columns = {"participant_id": [f"p{k}" for k in person], "visit": np.arange(60) % 2, "age": age}
    table = pd.DataFrame(columns | {"days": np.exp(9 - age / 15 + rng.normal(0, 0.3, 60)).round()})
    table = table.assign(
        died=np.where(rng.random(60) < 0.7, "TRUE", "FALSE"), score=np.digitize(age, [52, 60, 68])
    )
    table.to_csv("visits.csv", index=False)
    return table


def test_survival_with_repeated_visits(table, tmp_path):
    assert main(f"{SURVIVAL} --random participant_id --cv 2 --out out".split()) == 0
    assert main(["predict", "out/model.nc", "visits.csv", "--times", "100", "365", "--out", "new.csv"]) == 0
    found, model = pd.read_csv("new.csv"), load("out/model.nc")
    assert_allclose(
        found[["survival_100", "survival_365"]], model.predict_survival(table, [100, 365]), atol=1e-5
    )
    assert model.to_arviz()["observed_data"]["event"].sum() == (table["died"] == "TRUE").sum()
    assert pd.read_csv("out/scores.csv")["concordance"][0] > 0.7
    page = (tmp_path / "out/report.html").read_text()
    assert "between levels of participant_id" in page and "keeping groups together" in page


def test_an_ordinal_score_from_images_with_repeated_visits(table):
    for row, volume in zip(
        table.itertuples(), np.random.default_rng(1).normal(size=(60, 3, 3, 2)), strict=True
    ):
        nib.save(nib.Nifti1Image(volume, np.eye(4)), f"{row.participant_id}_{row.visit}.nii")
    fit = "fit visits.csv --images {participant_id}_{visit}.nii --outcome score --family ordinal --covariates age"
    short = "--chains 2 --warmup 100 --draws 20 --thin 1"
    assert main(f"{fit} --random participant_id --model stgp {short} --out out".split()) == 0
    assert main(["predict", "out/model.nc", "visits.csv", "--out", "new.csv"]) == 0
    found = pd.read_csv("new.csv")
    assert_allclose(found.filter(like="probability_") @ np.arange(4), found["prediction"], atol=1e-4)
    assert found[["lower", "upper"]].isin(range(4)).all(axis=None)
    assert found["prediction"].corr(table["score"]) > 0.8


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit visits.csv --outcome days --family survival", "needs --event"),
        ("fit visits.csv --outcome days --event score --random participant_id", "must be 1 or true"),
        ("fit visits.csv --outcome died --family ordinal --random participant_id", "--recode"),
        (f"{SURVIVAL} --random site", "'site'"),
    ],
)
def test_a_mistake_is_named(command, message, table, capsys):
    assert main([*command.split(), "--out", "out"]) != 0
    assert message in capsys.readouterr().err
