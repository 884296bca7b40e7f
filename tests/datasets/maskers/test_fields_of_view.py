"""Resampling makes up no image from one that lies elsewhere."""

import nibabel as nib
import numpy as np
import pytest

from pyrogrove.datasets.maskers.reading import learn_images, read_images
from pyrogrove.datasets.maskers.stacks import stack_images, stack_new_images

DATA = np.random.default_rng(0).normal(size=(5, 12, 12, 12))


def image(values, shift=0):
    return nib.Nifti1Image(values, nib.affines.from_matvec(np.eye(3) * 2, [shift, 0, 0]))


USUAL = [image(volume) for volume in DATA[1:]]
ODD = {"far": image(DATA[0], 500), "half out": image(DATA[0], 17), "slab": image(DATA[0, :2])}


@pytest.mark.parametrize("kind", ODD)
@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("mask", [None, image(np.ones((12, 12, 12)))], ids=["automatic", "given"])
def test_at_fit(kind, at, mask):
    images = [*USUAL[:at], ODD[kind], *USUAL[at:]]
    for read, options in ((learn_images, {}), (learn_images, {"impute": True}), (stack_images, {})):
        with pytest.raises(ValueError, match=f"^image {at} .* lies elsewhere"):
            read(images, voxel_mm=4, mask=mask, **options)


@pytest.mark.parametrize("kind", ODD)
@pytest.mark.parametrize("impute", [False, True])
def test_at_prediction(kind, impute):
    space = learn_images(USUAL, voxel_mm=4, impute=impute)[1]
    for read in (read_images, lambda X, space: stack_new_images(X, space, whole=True)):
        with pytest.raises(ValueError, match="^image 1 .* lies elsewhere"):
            read([USUAL[0], ODD[kind]], space)


@pytest.mark.parametrize("wide", [[0], [3], [0, 1, 2, 3]])
def test_a_wider_empty_margin_is_no_fault(wide):
    padded = nib.affines.from_matvec(np.eye(3) * 2, [-8, -8, 0])
    images = [
        nib.Nifti1Image(np.pad(volume, ((4, 4), (4, 4), (0, 4))), padded) if at in wide else image(volume)
        for at, volume in enumerate(DATA)
    ]
    assert learn_images(images, voxel_mm=4)[0].shape == (5, 216)


def test_a_slab_that_holds_the_mask_is_enough():
    voxels, space = learn_images([*USUAL, ODD["slab"]], voxel_mm=4, mask=image(np.ones((2, 12, 12))))
    np.testing.assert_array_equal(read_images([ODD["slab"]], space), voxels[-1:])
