"""A mask means what its maker meant, whatever reslicing and storage did to its values."""

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from pyrogrove.datasets.maskers.reading import learn_images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BOX = np.pad(np.ones((6, 6, 6), bool), 4)
IMAGES = [nib.Nifti1Image(x, np.eye(4)) for x in np.random.default_rng(0).normal(size=(3, *BOX.shape))]


def space_with(values):
    return learn_images(IMAGES, mask=nib.Nifti1Image(values, np.eye(4)))[1]


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize(("height", "dtype"), [(1, "f4"), (100, "f4"), (255, "i2")])
def test_an_interpolated_mask_is_cut_at_half_its_height(order, height, dtype):
    blurred = ndimage.shift(BOX * float(height), 0.15, order=order).astype(dtype)
    with pytest.warns(UserWarning) as caught:
        space = space_with(blurred)
    assert_array_equal(space.mask, BOX)
    assert space.notes == (caught[0].message.args[0],) and space.notes[0].kind == "thresholded_mask"


@pytest.mark.parametrize("height", [1, 255])
def test_so_is_one_on_a_surface(tmp_path, ball, height):
    points, faces = ball(600)
    values = height * np.clip(0.5 + points[:, 2] / 6, 0, 1)
    array, path = nib.gifti.GiftiDataArray(values.astype(np.float32), "shape"), tmp_path / "cortex.shape.gii"
    nib.GiftiImage(darrays=[array]).to_filename(path)
    X = np.random.default_rng(0).normal(size=(3, 600))
    for mask in (values, path):
        with pytest.warns(UserWarning, match="graded"):
            space = learn_images(X, mesh=(points, faces), mask=mask)[1]
        assert_array_equal(space.mask, points[:, 2] > 0)
        assert space.notes[0].kind == "thresholded_mask"


def test_so_are_probabilities_given_as_an_array():
    chances = np.random.default_rng(0).random(BOX.shape)
    with pytest.warns(UserWarning):
        space = learn_images(np.array([image.get_fdata() for image in IMAGES]), mask=chances)[1]
    assert_array_equal(space.mask, chances >= 0.5)


@pytest.mark.parametrize("count", [2, 100, 216])
def test_every_region_of_an_atlas_is_inside(count):
    labels = np.zeros(BOX.shape, np.int16)
    labels[BOX] = np.linspace(1, count, BOX.sum()).round()
    space = space_with(labels)
    assert_array_equal(space.mask, BOX)
    assert [note.kind for note in space.notes] == ["graded_mask"]


@pytest.mark.parametrize(("low", "high"), [(3.1, 8), (-1, 1), (0.01, 0.3)])
def test_a_map_of_statistics_keeps_what_is_not_zero_with_a_warning(low, high):
    with pytest.warns(UserWarning) as caught:
        space = space_with(BOX * np.random.default_rng(0).uniform(low, high, BOX.shape))
    assert_array_equal(space.mask, BOX)
    assert caught[0].message.args[0].kind == "graded_mask"


def test_rounding_noise_is_outside():
    space = space_with(BOX + 1e-7)
    assert_array_equal(space.mask, BOX)
    assert not space.notes
