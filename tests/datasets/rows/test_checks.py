"""The look at the rows names what is odd, and leaves ordinary data alone."""

import numpy as np
import pandas as pd
import pytest

from pyrogrove.datasets import simulate_regions
from pyrogrove.datasets.rows.check import check_image_rows, check_table_rows
from pyrogrove.datasets.rows.images import Measures
from pyrogrove.datasets.rows.ranges import Ranges


def of_table(x, y, labels=None):
    labels = pd.RangeIndex(len(y)) if labels is None else pd.Index(labels)
    look = check_table_rows(x, [f"x{j}" for j in range(x.shape[1])], np.asarray(y, float), "numbers", labels)
    return {found.kind: found.facts["rows"] for found in look.findings}


def of_images(images, sparse=False):
    voxels, names = (
        images.reshape(len(images), -1).astype("f4"),
        [f"image {row}" for row in range(len(images))],
    )
    look = check_image_rows(voxels, sparse, ~voxels.any(1), np.zeros(len(images), bool), names)
    return {found.kind: found.facts["rows"] for found in look.findings}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def lesions(rng, n=60):
    centres, radii = rng.uniform(4, 20, (n, 2, 1, 1)), rng.lognormal(1, 0.6, (n, 1, 1)).clip(0.8)
    return 1.0 * (np.linalg.norm(np.indices((24, 24)) - centres, axis=1) < radii)


ORDINARY = {
    "normal": lambda rng, size: rng.normal(170, 10, size),
    "skewed": lambda rng, size: rng.exponential(5, size),
    "counts": lambda rng, size: rng.poisson(0.7, size),
    "ratings": lambda rng, size: rng.integers(1, 6, size),
    "rare flags": lambda rng, size: rng.random(size) < 0.1,
    "mostly zero": lambda rng, size: (rng.random(size) < 0.2) * rng.gamma(4, size=size),
}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize(("rows", "columns"), [(12, 2), (40, 300), (400, 4)])
def test_ordinary_tables_are_quiet(rng, kind, rows, columns):
    tables = (1.0 * ORDINARY[kind](rng, (rows, columns + 1)) for _ in range(10))
    assert not any(of_table(table[:, 1:], table[:, 0]) for table in tables)


@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        ("normal", {7: 9999}),
        ("normal", {7: 1.7}),
        ("normal", {3: -999, 7: 9999}),
        ("ratings", {7: 99}),
        ("skewed", dict.fromkeys(range(20), -999)),
        ("normal", dict.fromkeys(range(6), 999) | dict.fromkeys(range(6, 13), 9999)),
        ("normal", dict.fromkeys(range(8), -99) | dict.fromkeys(range(8, 12), -999)),
        ("normal", {row: 160_000 + 1000 * row for row in range(15)}),
        ("normal", dict.fromkeys(range(40), 999)),
    ],
)
def test_far_outcomes(rng, kind, odd):
    y = 1.0 * ORDINARY[kind](rng, 100)
    y[list(odd)] = list(odd.values())
    assert of_table(rng.normal(size=(100, 3)), y) == {"far_outcomes": list(odd)}


def test_a_far_outcome_among_few():
    assert of_table(np.arange(7.0)[:, None] / 3, [41, 58, 47, 9999, 52, 66, 39]) == {"far_outcomes": [3]}


@pytest.mark.parametrize("value", [999, 0.06])
def test_a_code_or_smaller_units_in_one_of_many_columns(rng, value):
    for _ in range(10):
        x = rng.normal(60, 10, (100, 100))
        x[4, 2] = value
        assert of_table(x, rng.normal(size=100)) == {"far_inputs": [4]}


def test_new_rows_of_a_wide_table_lie_within_its_ranges(rng):
    assert not Ranges.of(rng.normal(size=(40, 500))).excess(rng.normal(size=(200, 500))).any()


def test_a_far_feature(rng):
    x = rng.uniform(18, 90, (100, 5))
    x[4, 2] = 999
    assert of_table(x, rng.normal(size=100)) == {"far_inputs": [4]}


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=(50, 3)),
        lambda rng: rng.random((50, 30)) < 0.5,
        lambda rng: np.indices((10, 5)).reshape(2, -1).T,
    ],
)
def test_rows_entered_twice(rng, draw):
    table = np.tile(1.0 * draw(rng), (2, 1))
    assert of_table(table[:, 1:], table[:, 0]) == {"copied_rows": list(range(50, 100))}


def test_a_copy_may_have_another_number_and_a_rounded_outcome(rng):
    x, y = np.tile(rng.normal(size=(50, 5)), (2, 1)), rng.normal(size=50)
    found = of_table(np.column_stack([np.arange(100), x]), [*y, *y.round(2)])
    assert found == {"copied_rows": list(range(50, 100))}


def test_people_at_the_top_of_a_scale_are_no_copies(rng):
    for _ in range(10):
        ratings = np.round(3.6 + rng.normal(size=(300, 1)) + 0.64 * rng.normal(size=(300, 21))).clip(1, 5)
        assert len(np.unique(ratings, axis=0)) < 300 and not of_table(ratings[:, 1:], ratings[:, 0])


def test_replicates_of_a_design_are_no_copies(rng):
    assert not of_table(np.tile(rng.normal(size=(10, 4)), (5, 1)), rng.normal(size=50))


@pytest.mark.parametrize("statistics", [["sum"], ["mean"], ["mean", "std"], ["median", "std"]])
def test_summary_rows_are_told_by_their_numbers(rng, statistics):
    table = pd.DataFrame(rng.gamma(9, size=(30, 4)))
    table = np.vstack([table, table.agg(statistics).round(3)])
    assert of_table(table[:, 1:], table[:, 0]) == {"summary_rows": list(range(30, len(table)))}
    if len(statistics) == 1:
        table = np.roll(table, 5, axis=0)
        assert of_table(table[:, 1:], table[:, 0]) == {"summary_rows": [4]}


def test_summary_rows_are_told_by_their_labels(rng):
    x, y = rng.normal(size=(6, 2)), rng.normal(size=6)
    assert of_table(x, y, ["p1", "p2", "Subtotal", "p3", "p4", "SD"]) == {"summary_rows": [2, 5]}
    assert not of_table(x, y, ["Ann", "Bo", "Max", "Min", "ND", "SD"])


def test_ordinary_images_are_quiet(rng):
    for seed in range(5):
        assert not of_images(simulate_regions(30, random_state=seed).images)
        assert not of_images(lesions(rng), sparse=True)
        assert not of_images(rng.normal(size=(100, 3)))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda image: 1000 * image, "images_on_another_scale"),
        (lambda image: image / 1000, "images_on_another_scale"),
        (lambda image: np.roll(image, 6, axis=0), "far_images"),
        (lambda image: 0 * image, "empty_images"),
    ],
)
def test_an_odd_image(rng, change, kind):
    images = np.pad(np.full((8, 8), 100.0), 4) + rng.normal(size=(40, 16, 16))
    images[9] = change(images[9])
    assert of_images(images) == {kind: [9]}


def test_a_site_on_another_scale(rng):
    images = rng.normal(size=(40, 50))
    images[:15] *= 100
    assert of_images(images) == {"images_on_another_scale": list(range(15))}


def test_odd_lesion_maps(rng):
    maps = lesions(rng)
    largest = int(maps.sum((1, 2)).argmax())
    maps = np.stack([*maps, maps[largest], 255 * maps[0], 0 * maps[0]])
    assert of_images(maps, True) == {
        "copied_rows": [60],
        "images_on_another_scale": [61],
        "empty_images": [62],
    }


def test_an_inverted_lesion_map(rng):
    maps = np.pad(lesions(rng), [(0, 0), (0, 24), (0, 0)])
    maps[5] = 1 - maps[5]
    assert of_images(maps, True) == {"far_images": [5]}


def test_measures_do_not_depend_on_the_order_in_memory(rng, monkeypatch):
    voxels = rng.normal(size=(20, 90)).astype("f4")
    monkeypatch.setattr("pyrogrove.datasets.rows.images._BLOCK", 200)
    by_row, by_voxel = (Measures.of(np.asarray(voxels, order=order), voxels.mean(0)) for order in "CF")
    np.testing.assert_array_equal(by_row.fingerprint, by_voxel.fingerprint)
    np.testing.assert_allclose(by_voxel.distance, (voxels - voxels.mean(0)).std(1), rtol=0.1)
    np.testing.assert_allclose(by_row[:3], by_voxel[:3])


def test_public_tables_hold_only_their_own_repeats(data_dir):
    for name, repeats in {"auto_mpg": 0, "housing": 0, "crime": 0, "concrete": 25, "power": 41}.items():
        table = pd.read_csv(data_dir / "tabular" / f"{name}.csv").to_numpy()
        found = of_table(table[:, :-1], table[:, -1])
        assert len(found.pop("copied_rows", ())) == repeats and not found
