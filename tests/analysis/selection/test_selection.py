import matplotlib.pyplot as plt
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from pyrogrove.analysis.plots.maps import plot_maps
from pyrogrove.analysis.selection.voxels import Selection
from pyrogrove.datasets import Space

AFFINE = np.array([[-2.0, 0, 0, 10], [0, 2, 0, -8], [0, 0, 2, 4], [0, 0, 0, 1]])


@pytest.fixture
def selection():
    effect = np.zeros((8, 8, 8))
    effect[:2, :2, :2], effect[1, 0, 1], effect[5, 5, 5], effect[6, 6, 6] = 1, 3, -1, -2
    probability = np.select([effect > 0, effect < 0], [1.0, 0.9])
    return Selection(effect != 0, probability, effect, Space(np.ones((8, 8, 8), bool), AFFINE), "A test.")


def test_clusters_have_size_peak_probability_and_sign(selection):
    assert selection.table().round(6).to_numpy().tolist() == [
        [1, 8, 64, 8, -8, 6, 1, 1, 1.25, "positive"],
        [2, 2, 16, -2, 4, 16, 0.9, 0.9, -1.5, "negative"],
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.nii.txt", "1 Front_L 2001\r\n2 Back 2002\r\n"), ("a.tsv", "index\tname\n1\tFront_L\n2\tBack\n")],
)
def test_an_atlas_on_another_grid_names_the_regions(selection, tmp_path, name, text):
    labels = np.zeros((24, 24, 24), np.int16)
    labels[:3], labels[15:] = 1, 2
    nib.save(nib.Nifti1Image(labels, AFFINE @ np.diag([1 / 3, 1 / 3, 1 / 3, 1])), tmp_path / "a.nii.gz")
    (tmp_path / name).write_text(text)
    table = selection.table(tmp_path / "a.nii.gz").set_index("region")
    assert table["voxels"].to_dict() == {"outside the atlas": 4, "Front_L": 4, "Back": 2}
    assert table.loc["Front_L", "share_of_region"] == 4 / 64


def test_atlases_as_arrays_and_as_nilearn_gives_them(selection):
    labels = np.ones((8, 8, 8))
    fetched = {"maps": nib.Nifti1Image(labels, AFFINE), "lut": pd.DataFrame({"index": [1], "name": ["all"]})}
    for atlas in [(labels, {1: "all"}), fetched]:
        assert selection.table(atlas)[["region", "voxels", "sign"]].values.tolist() == [["all", 10, "mixed"]]
    far = nib.Nifti1Image(labels, nib.affines.from_matvec(np.eye(3), [900, 0, 0]))
    for atlas, message in [(labels / 3, "whole number"), (labels[0], "has the shape"), (far, "misses")]:
        with pytest.raises(ValueError, match=message):
            selection.table(atlas)


def test_an_empty_selection_keeps_its_columns(selection):
    empty = Selection(selection.mask & False, selection.probability, selection.effect, selection.space, "")
    assert empty.table().empty and list(empty.table()) == list(selection.table())
    assert empty.table(np.ones((8, 8, 8))).empty


def test_free_points_cluster_by_distance():
    chosen = np.isin(np.arange(20), [2, 3, 4, 15])
    space = Space(np.ones(20, bool), coordinates=np.arange(20.0)[:, None] * 7)
    table = Selection(chosen, chosen * 1.0, np.arange(20.0), space, "").table()
    assert table[["voxels", "peak_0"]].values.tolist() == [[3, 28], [1, 105]]


def test_the_selection_is_written_as_an_image(selection, tmp_path):
    selection.to_nifti(tmp_path / "s.nii.gz")
    np.testing.assert_array_equal(nib.load(tmp_path / "s.nii.gz").get_fdata(), selection.mask)


@pytest.mark.parametrize(
    "space",
    [
        Space(np.ones(12, bool)),
        Space(np.ones((6, 5), bool)),
        Space(np.ones((6, 5, 4), bool)),
        Space(np.ones((6, 5, 4), bool), AFFINE),
        Space(np.ones((6, 1, 4), bool), AFFINE),
        Space(np.ones(12, bool), coordinates=np.random.default_rng(0).random((12, 3))),
    ],
)
def test_maps_are_drawn_without_pyplot_figures(space):
    def pixels(values):
        figure = plot_maps({"$map_": values}, space, truth=signed > 1)
        return figure._repr_png_()

    signed, before = np.random.default_rng(0).normal(size=space.mask.shape), plt.get_fignums()
    assert pixels(signed) != pixels(-signed)
    assert plt.get_fignums() == before


def test_a_brain_slice_has_the_right_on_the_right():
    values = np.zeros((4, 3, 1))
    values[0, 2] = 1  # the first column is the rightmost, since x falls
    shown = plot_maps({"map": values}, Space(np.ones((4, 3, 1), bool), AFFINE)).axes[0].images[0].get_array()
    assert np.argwhere(shown).tolist() == [[0, 3]]
