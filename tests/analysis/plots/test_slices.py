"""Slices go through what they are meant to show, whatever the voxels' size."""

import nibabel as nib
import numpy as np
import pytest

from pyrogrove.analysis.plots.brains import on_template, plot_coverage, plot_effects
from pyrogrove.analysis.plots.maps import plot_maps
from pyrogrove.datasets import Space
from pyrogrove.datasets.maskers.reading import learn_images

SPOT = np.zeros((8, 8, 6), bool)
SPOT[2:4, 3, 3] = True


def space_of(size, start):
    return Space(np.ones(SPOT.shape, bool), nib.affines.from_matvec(np.eye(3) * size, [start] * 3))


def showing(figure):
    """The texts of each slice whose overlay shows anything."""
    return [
        [text.get_text() for text in axes.texts]
        for axes in figure.axes
        if any(np.ma.filled(image.get_array(), 0).any() for image in axes.images[1:])
    ]


def height(texts):
    return next(float(text[2:]) for text in texts if text[1:2] == "=")


@pytest.mark.parametrize(("size", "start"), [(0.05, 0), (1, 300.5)])
def test_the_slice_of_a_selection_is_shown_under_its_own_height(size, start):
    (texts,) = showing(plot_maps({"selected": SPOT}, space_of(size, start)))
    assert abs(height(texts) - (start + 3 * size)) < size / 2


@pytest.mark.parametrize(("size", "start"), [(0.05, 0), (1, 300.5)])
def test_a_region_is_shown_and_numbered_on_the_slices_of_its_peak_alone(size, start):
    peak = np.flatnonzero(SPOT)[:1]
    figure = plot_effects(SPOT * 1.0, space_of(size, start), "", SPOT * 1, peak, ["a"], background=None)
    axial, coronal = showing(figure)
    assert "1" in axial and "1" in coronal and abs(height(axial) - (start + 3 * size)) < size / 2
    assert sum(text.get_text() == "1" for axes in figure.axes for text in axes.texts) == 2


def test_lesion_counts_of_small_voxels_get_several_slices():
    shown = showing(plot_coverage(np.full(SPOT.shape, 5), space_of(0.05, 0), None))
    assert len({height(texts) for texts in shown}) == 5


def test_talairach_images_are_not_drawn_on_the_mni_template():
    images = [nib.Nifti1Image(SPOT + float(at), np.eye(4)) for at in (1, 2)]
    assert on_template(learn_images(images)[1], "auto")
    images[0].set_sform(np.eye(4), "talairach")
    assert not on_template(learn_images(images)[1], "auto")


def test_nor_is_a_mouse():
    assert on_template(space_of(1, 5), "auto") and not on_template(space_of(0.05, 5), "auto")
