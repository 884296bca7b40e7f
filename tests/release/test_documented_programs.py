"""A program that follows the docs of release cd5df77 keeps working.

The folder cd5df77 holds the code of that release's README, pages and tutorials, word for word; `write_docs.py` made
it. Each page's blocks run here in order, in one namespace. What a page takes for granted, such as a fitted `model`
or a file of participants, is made up below. The chains are tiny, so this shows that the code runs, not that its
answers are right.

Nothing is downloaded: `PYROGROVE_DATA` holds small imitations of the public data. No cluster is started, since each
worker would take seconds to import torch, and tests/api/validation/test_cluster.py has a real one. So the Python
of the page on clusters runs with Dask mocked, and its command runs until it connects to its scheduler.
"""

import functools
import gzip
import inspect
import re
import shlex
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import MagicMock

import arviz
import distributed
import joblib
import matplotlib.figure
import matplotlib.pyplot as plt
import nibabel
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pyrogrove
from pyrogrove.cli.app import main

RELEASE = Path(__file__).parent / "cd5df77"
PAGES = sorted(path.stem for path in RELEASE.glob("*.txt") if path.stem != "names")
ROWS, VERTICES = 40, 10_242
TINY_CHAINS = {"chains": 2, "warmup": 20, "draws": 8, "thin": 1}
TINY_TREES = {"n_trees": 4, "sweeps": 20, "selection_sweeps": 20, "folds": 2}

pytestmark = pytest.mark.filterwarnings("ignore")


class ConnectsToCluster(BaseException):
    """Ends a command where it would connect to a scheduler."""


#: Blocks that stop, by a piece of their text. CHANGELOG.md tells users to pass `allow_odd_rows=True` for a 9999.
STOPS = {
    "spoilt_y[40] = 9999": (ValueError, "allow_odd_rows"),
    "--scheduler": (ConnectsToCluster, "tcp://127.0.0.1:8786"),
}


def with_defaults(function, defaults):
    """The function, with other defaults for those of the arguments that it has."""
    known = {
        name: value for name, value in defaults.items() if name in inspect.signature(function).parameters
    }

    @functools.wraps(function)
    def call(*arguments, **keywords):
        return function(*arguments, **known | keywords)

    return call


@pytest.fixture
def quick(monkeypatch):
    """Make every fit tiny through public names alone, and spare matplotlib the rendering of each figure."""
    monkeypatch.setenv("PYROGROVE_QUICK", "1")
    estimators = [
        getattr(pyrogrove, name) for name in pyrogrove.__all__ if re.search("Regressor|Classifier", name)
    ]
    for estimator in estimators:
        monkeypatch.setattr(
            estimator, "__init__", with_defaults(estimator.__init__, TINY_CHAINS | TINY_TREES)
        )
    monkeypatch.setattr(pyrogrove.inference, "sample", with_defaults(pyrogrove.inference.sample, TINY_CHAINS))
    few_splits = with_defaults(pyrogrove.stability_selection, {"splits": 2})
    monkeypatch.setitem(vars(pyrogrove), "stability_selection", few_splits)
    monkeypatch.setattr(matplotlib.figure.Figure, "draw", lambda *_: None)
    monkeypatch.setattr(plt, "show", lambda: None)
    with torch.random.fork_rng(), pyro.poutine.seed(rng_seed=0):
        yield
    plt.close("all")


def write_participants(folder, rng):
    """A stroke study, with its lesion maps under each name that the docs give them, and an atlas."""
    ids = [f"sub-{number}" for number in range(1, ROWS + 1)]
    shape, affine = (8, 8, 8), np.diag([4.0, 4.0, 4.0, 1.0])
    centres, radii = rng.uniform(1, 6, (ROWS, 3)), rng.uniform(1.5, 3.5, ROWS)
    grid = np.stack(np.indices(shape), axis=-1)
    lesions = np.array([np.linalg.norm(grid - at, axis=-1) < r for at, r in zip(centres, radii, strict=True)])
    for pattern in ("lesions/bwsr{}_lesion.nii.gz", "lesions/{}.nii.gz", "maps/{}.nii.gz"):
        (folder / pattern).parent.mkdir(exist_ok=True)
        for name, lesion in zip(ids, lesions, strict=True):
            nibabel.save(nibabel.Nifti1Image(lesion.astype(np.uint8), affine), folder / pattern.format(name))
    atlas = 1 + (grid[..., 0] > 3) + 2 * (grid[..., 1] > 3)
    nibabel.save(nibabel.Nifti1Image(atlas.astype(np.uint8), affine), folder / "aal.nii.gz")
    severity = 10 * lesions[:, :4].mean((1, 2, 3)) + rng.uniform(0, 2, ROWS)
    table = pd.DataFrame(
        {
            "participant_id": ids,
            "age": ["89+", *rng.integers(50, 89, ROWS - 1)],
            "sex": rng.choice(["F", "M"], ROWS),
            "nihss": (3 * severity).round(),
            "gs_rankin_6isdeath": severity.round().clip(0, 6),
            "score": severity + rng.normal(size=ROWS),
        }
    )
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    table[:5].to_csv(folder / "new_patients.tsv", sep="\t", index=False)


def write_digits(folder, rng):
    """Fours and sevens of 8 × 8 pixels, as IDX files."""
    folder.mkdir()
    labels = np.tile(np.uint8([4, 7]), 50)
    images = rng.integers(0, 200, (100, 8, 8), dtype=np.uint8)
    images[labels == 7, :2] += 50
    for split in ("train", "t10k"):
        for name, values in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + values.tobytes()))


def write_cars(folder, rng):
    """The columns of the UCI repository's auto-mpg table: mpg, six measures, the origin and a name."""
    folder.mkdir(parents=True)
    cars = pd.DataFrame(rng.uniform(10, 50, (110, 7)).round(1))
    cars[0] += cars[4]
    cars = cars.assign(origin=rng.integers(1, 4, len(cars)), name="car")
    cars.to_csv(folder / "auto-mpg.data", sep=" ", header=False, index=False)


@pytest.fixture(scope="module")
def public_data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (folder / "soop").mkdir()
    write_participants(folder / "soop", rng)
    write_digits(folder / "mnist", rng)
    write_cars(folder / "tabular" / "raw", rng)
    return folder


def write_surfaces(rng):
    """Each participant's two measures on fsaverage5, and an atlas of two regions a hemisphere."""
    colours = np.array([[255, 0, 0, 0], [0, 255, 0, 0]])
    for hemi in ("lh", "rh"):
        nibabel.freesurfer.write_annot(
            f"{hemi}.aparc.annot", np.arange(VERTICES) % 2, colours, ["front", "back"]
        )
        for number in range(1, ROWS + 1):
            Path(f"sub-{number}").mkdir(exist_ok=True)
            for measure in ("thickness", "curv"):
                values = rng.normal(2.5, 0.3, (VERTICES, 1, 1)).astype(np.float32)
                nibabel.save(
                    nibabel.MGHImage(values, np.eye(4)), f"sub-{number}/{hemi}.{measure}.fsaverage5.mgh"
                )


def linear_regression(x, y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(slope * x, 1.0), obs=y)


def taken_for_granted(page, rng):
    """Write the further files that a page reads, and return the variables that it uses without defining them."""
    people = pd.read_csv("participants.tsv", sep="\t")
    paths = [f"lesions/{name}.nii.gz" for name in people["participant_id"]]
    table = pd.DataFrame(
        {
            "age": rng.normal(65, 10, ROWS),
            "site": rng.choice(list("ABCD"), ROWS),
            "family": rng.choice(list("abcdefgh"), ROWS),
            "time": rng.lognormal(5, 1, ROWS),
            "event": rng.random(ROWS) < 0.7,
        }
    )
    frame = table[["age", "site"]]
    names = {"X": paths, "paths": paths, "images": paths, "new_images": paths[:5], "y": people["score"]}
    names |= {"table": table, "frame": frame, "new_frame": frame[:5], "rankin": people["gs_rankin_6isdeath"]}
    if page in ("explanations", "inference", "saved-format", "selection"):
        names["model"] = pyrogrove.SVNNRegressor(random_state=0).fit(paths, names["y"])
    match page:
        case "README":  # its command has no --recode
            people.replace("89+", "89").to_csv("participants.tsv", sep="\t", index=False)
        case "3_stroke_severity":  # its line that finds the atlas on the machine is left out
            names["aal"] = Path("aal.nii.gz")
        case "7_scores_and_survival":
            table.rename(columns={"site": "hospital"}).to_csv("trial.csv", index=False)
        case "explanations":  # one line of its block is "for tables"
            for_tables = pyrogrove.BNTRegressor(random_state=0).fit(frame, names["y"])
            names["model"].partial_dependence = for_tables.partial_dependence
        case "inference" | "saved-format":
            names |= {"arviz": arviz, "pyrogrove": pyrogrove}
        case "outcomes":
            names |= {"SVNNRegressor": pyrogrove.SVNNRegressor, "BNTRegressor": pyrogrove.BNTRegressor}
        case "surfaces":
            write_surfaces(rng)
    return names


def mock_clusters(monkeypatch):
    def connect(self, address):
        raise ConnectsToCluster(address)

    monkeypatch.setattr(distributed.Client, "__init__", connect)
    monkeypatch.setattr(distributed.Client, "__del__", lambda self: None)
    monkeypatch.setitem(sys.modules, "dask.distributed", MagicMock())
    monkeypatch.setitem(sys.modules, "dask_jobqueue", MagicMock())
    monkeypatch.setattr(joblib, "parallel_config", lambda **_: nullcontext())


def run_commands(block):
    """Two folds stand for any number, since each is a whole fit."""
    for command in block.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(re.sub(r"--cv \d+", "--cv 2", command))
        assert program == "pyrogrove"
        assert main(arguments) == 0


def run_page(page):
    names = {"__name__": "__main__"} | taken_for_granted(page, np.random.default_rng(0))
    text = (RELEASE / f"{page}.txt").read_text(encoding="utf-8")
    blocks = re.findall(r"^# %% (\w+)\n(.*?)(?=^# %% |\Z)", text, re.DOTALL | re.MULTILINE)
    assert blocks
    for number, (language, block) in enumerate(blocks, start=1):
        if "LangevinKernel(model," in block:  # from here on, `model` is the reader's own Pyro program
            names |= {"model": linear_regression, "x": torch.randn(10), "y": torch.randn(10)}
        stop = next((stop for piece, stop in STOPS.items() if piece in block), None)
        with pytest.raises(stop[0], match=stop[1]) if stop else nullcontext():
            if language == "shell":
                run_commands(block)
            else:
                exec(compile(block, f"{page}, block {number}", "exec"), names)


@pytest.fixture
def study_folder(public_data, tmp_path, monkeypatch):
    shutil.copytree(public_data / "soop", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYROGROVE_DATA", str(public_data))
    monkeypatch.setenv("PYROGROVE_DEBUG", "1")


@pytest.mark.usefixtures("quick", "study_folder")
@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(page, monkeypatch):
    if page == "clusters":
        mock_clusters(monkeypatch)
    run_page(page)


@pytest.mark.usefixtures("quick", "study_folder")
def test_fit_writes_the_files_that_the_release_listed():
    """CHANGELOG.md says that two tables moved into private/. regions.csv is only promised with an atlas."""
    run_commands(
        "pyrogrove fit participants.tsv --images 'maps/{participant_id}.nii.gz' --outcome score "
        "--atlas aal.nii.gz --cv 2 --stability 2 --out results"
    )
    listed = """
        report.html model.nc region_table.csv region_labels.nii.gz region_figure.pdf region_figure.svg
        region_effects.csv inclusion.nii.gz selected.nii.gz effect.nii.gz effect_sd.nii.gz clusters.csv regions.csv
        scores.csv stability.nii.gz stable.nii.gz stable_regions.csv region_stability.nii.gz .pyrogrove.sha256
        private/held_out.csv private/left_out.csv
    """
    assert [name for name in listed.split() if not Path("results", name).exists()] == []
