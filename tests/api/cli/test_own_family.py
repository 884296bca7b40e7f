"""`--family`, from the fit to the predictions of another process."""

import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest

from pyrogrove import STGPRegressor, check_calibration
from pyrogrove.cli.app import main
from pyrogrove.models import Likelihood
from pyrogrove.models.likelihoods.outcome import FAMILIES

SOURCE = """
import pyro.distributions as dist
from pyrogrove.models import Likelihood

class Positive(Likelihood):
    sites = ("spread_z",)

    def distribution(self, predictor, latent):
        return dist.LogNormal(predictor[..., 0], 0.3 * latent["spread_z"].exp()[..., None])
"""
FIT = "fit study.csv --images {row}.nii --outcome score --model stgp --chains 2 --warmup 60 --draws 8 --thin 1 --out o"


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    voxels = np.random.default_rng(0).standard_normal((20, 3, 2, 2))
    for row, image in enumerate(voxels, 1):
        nib.Nifti1Image(image, np.eye(4)).to_filename(f"{row}.nii")
    pd.DataFrame({"score": np.exp(voxels[:, 0, 0, 0]), "age": 50}).to_csv("study.csv", index=False)
    (tmp_path / "my_families.py").write_text(SOURCE)
    yield
    sys.modules.pop("my_families", None)


def elsewhere(command):
    script = "import sys; from pyrogrove.cli.app import main; sys.exit(main())"
    return subprocess.run(
        [sys.executable, "-P", "-c", script, *command.split()], capture_output=True, text=True
    )


def test_a_family_from_a_file_is_fitted_validated_on_two_cores_and_predicted_with():
    fitted = elsewhere(f"{FIT} --family my_families.py:Positive --cv 2 --jobs 2")
    assert fitted.returncode == 0, fitted.stderr
    assert pd.read_csv("o/private/held_out.csv")["lower"].min() > 0
    predict = "predict o/model.nc study.csv --out new.csv"
    assert "--family FILE.py:CLASS" in elsewhere(predict).stderr
    assert main([*predict.split(), "--family", "my_families.py:Positive"]) == 0
    assert pd.read_csv("new.csv")["lower"].min() > 0


class Proportion(Likelihood):
    def distribution(self, predictor, latent):
        mean = predictor[..., 0].sigmoid().clamp(0.01, 0.99)
        return dist.Beta(20 * mean, 20 * (1 - mean))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_newly_registered_family_needs_no_other_edit(monkeypatch, capsys):
    monkeypatch.setitem(FAMILIES, "proportion", Proportion())
    table = pd.read_csv("study.csv")
    table.assign(score=table["score"] / (1 + table["score"])).to_csv("study.csv", index=False)
    assert main(f"{FIT} --family proportion --cv 2 --permutations 1".split()) == 0
    assert "of 1 runs" in capsys.readouterr().out
    assert "Proportion regression on voxels" in pd.read_csv("o/scores.csv")["method"].tolist()
    assert main(["predict", "o/model.nc", "study.csv", "--out", "new.csv"]) == 0
    assert pd.read_csv("new.csv")[["prediction", "lower", "upper"]].stack().between(0, 1).all()
    estimator = STGPRegressor(family="proportion", chains=1, warmup=10, draws=8, thin=1)
    calibration = check_calibration(estimator, [f"{row}.nii" for row in range(1, 21)], region=0.2, repeats=1)
    assert calibration["method"].tolist() == ["model", "t-tests"]


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("gamma", "family must be 'auto', 'gaussian'"),
        ("absent.py:Positive", "no Python file absent.py"),
        ("my_families.py:dist", "no `Likelihood` called 'dist'"),
    ],
)
def test_a_mistake_is_named(family, message, capsys):
    assert main([*FIT.split(), "--family", family]) == 1
    assert message in capsys.readouterr().err
