"""The geometry contract: this one module adds a ring, whose ends meet, and each built-in one keeps the contract."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage

import pyrogrove
from pyrogrove.analysis.selection.clusters import components
from pyrogrove.datasets import Space
from pyrogrove.datasets.maskers import choice
from pyrogrove.datasets.maskers.base import Masker, pairs_within
from pyrogrove.datasets.maskers.reading import learn_images, read_images
from pyrogrove.datasets.maskers.sources import Arrays

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@dataclass(frozen=True)
class Ring(Masker):
    """Sectors around a circle, such as the nerve fibre layer's around the optic disc."""

    sectors: int

    peak_unit = "in degrees"

    def positions(self):
        angle = 2 * np.pi * np.arange(self.sectors) / self.sectors
        return np.column_stack([np.cos(angle), np.sin(angle)])

    def neighbours(self, mask, *, corners=False):
        each = np.arange(self.sectors)
        return pairs_within(np.stack([each, np.roll(each, 1)]), mask)

    def view(self):
        return "points"

    def peaks(self, mask):
        return {"peak_angle": 360 * np.flatnonzero(mask) / self.sectors}


X = np.random.default_rng(0).standard_normal((150, 24))
Y = X[:, [22, 23, 0, 1]].sum(1) + 0.5 * np.random.default_rng(1).standard_normal(150)
ESTIMATOR = pyrogrove.STGPRegressor(
    coordinates=Ring(24), chains=2, warmup=400, draws=40, thin=8, random_state=0, progress=False
)


def test_a_region_across_the_seam_is_one_cluster_in_tables_reports_and_files(tmp_path):
    model = pyrogrove.load(ESTIMATOR.fit(X, Y).save(tmp_path / "model.nc"))
    assert model.space_.geometry == Ring(24) and model.score(X, Y) > 0.9
    selection = model.select()
    (cluster,) = selection.table().itertuples()
    assert cluster.voxels == 4 and cluster.peak_angle in (330, 345, 0, 15)
    halves = selection.table((1 + np.arange(24) // 12, {1: "upper", 2: "lower"}))
    assert dict(zip(halves["region"], halves["voxels"], strict=True)) == {"upper": 2, "lower": 2}
    assert "with peaks in degrees" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_runs_of_many_fits_take_it():
    assert pyrogrove.cross_validate(ESTIMATOR, X, Y, cv=2).scores().loc["model", "r2"] > 0.85
    assert pyrogrove.stability_selection(ESTIMATOR, X, Y, splits=2).table()["voxels"].tolist() == [4]
    found = pyrogrove.check_calibration(ESTIMATOR, X, region=0.1, r2=0.8, repeats=1)
    by_tests = found.set_index("method").loc[
        "t-tests"
    ]  # they find the planted ball: a sector and its two neighbours
    assert by_tests["power"] == 1 and round(by_tests["selected"] * (1 - by_tests["false_share"])) == 3


class Scan(list):
    """One subject's sectors, in a form that tells of the ring."""


class ScannedRing(Ring):
    @classmethod
    def recognises(cls, X, settings):
        return isinstance(X[0], Scan)

    @classmethod
    def open(cls, X, settings):
        return cls(len(X[0])), Arrays(X)


def test_a_listed_masker_is_chosen_from_the_data_and_reads_new_images(monkeypatch):
    monkeypatch.setattr(choice, "MASKERS", [ScannedRing, *choice.MASKERS])
    voxels, space = learn_images(list(map(Scan, X)), mask=np.arange(24) != 5)
    assert space.geometry == ScannedRing(24) and space.geometry.neighbours(space.mask).shape == (2, 22)
    np.testing.assert_array_equal(read_images(list(map(Scan, X[:3])), space), voxels[:3])
    assert learn_images(X)[1].geometry.view() == "curve"


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("shape", [(40,), (9, 7), (5, 1, 6), (6, 5, 4)])
def test_neighbours_on_a_grid_give_scipys_clusters(shape, corners):
    mask = np.random.default_rng(0).random(shape) < 0.35
    pairs = Space(np.ones(shape, bool)).geometry.neighbours(mask, corners=corners)
    expected = ndimage.label(mask, np.ones((3,) * len(shape)) if corners else None)[0]
    np.testing.assert_array_equal(components(pairs, mask.sum()) + 1, expected[mask])


def test_distances_are_in_millimetres():
    mask = np.array([[[1], [0]], [[1], [1]]], bool)
    distances = Space(mask, np.diag([3.0, 4, 1, 1])).geometry.distances(mask, 0)
    np.testing.assert_allclose(distances, [0, 3, 5])
