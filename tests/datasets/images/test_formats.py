"""A sound file is read, or named for what it is."""

import gzip

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.reading import learn_images

VALUES = (np.random.default_rng(0).random((4, 5, 6)) < 0.5).astype(np.uint8)
IMAGE = nib.Nifti1Image(VALUES, np.diag([2.0, 3, 4, 1]))
NIFTI = IMAGE.to_bytes()


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("a.voi", gzip.compress(NIFTI)),
        ("a.VOI", NIFTI),
        ("a.mgh.gz", gzip.compress(nib.MGHImage(VALUES, IMAGE.affine).to_bytes())),
    ],
    ids=["voi", "plain voi", "mgh"],
)
def test_an_image_under_another_ending_is_read(tmp_path, name, held):
    (path := tmp_path / name).write_bytes(held)
    voxels, space = learn_images([path, path], mask=np.ones(VALUES.shape))
    assert_array_equal(voxels, [VALUES.ravel()] * 2)
    assert_array_equal(space.affine, IMAGE.affine)
    assert_array_equal(learn_images([IMAGE] * 2, mask=path)[1].mask, VALUES)
    assert_array_equal(read_atlas(path).labels, VALUES)


def cifti_1():
    image = nib.Nifti2Image(np.ones((1, 1, 1, 1, 2, 60), np.float32), np.eye(4))
    image.header["intent_code"] = 3002
    image.header.extensions.append(nib.nifti1.Nifti1Extension(32, b'<CIFTI Version="1.0"><Matrix/></CIFTI>'))
    return image.to_bytes()


@pytest.mark.parametrize(
    ("name", "held", "cause"),
    [
        ("a.nii", gzip.compress(NIFTI), "is compressed with gzip"),
        ("a.nii.gz", NIFTI, "is not compressed"),
        ("a.nii.gz", b"version https://git-lfs.github.com/spec/v1\n", "is only a pointer"),
        ("a.nii.gz", b"/annex/objects/MD5E-s1--0.nii.gz\n", "is only a pointer"),
        ("a.nii", cifti_1(), "is a CIFTI-1 file"),
        ("a.nrrd", b"NRRD0004\n", "is not an image in a format that can be read"),
        ("a.dcm", bytes(128) + b"DICM", "is not an image in a format that can be read"),
        ("a.voi", gzip.compress(NIFTI)[:-4], "is truncated"),
        ("a.voi", b"", "is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_has_its_cause_named(tmp_path, name, held, cause):
    (path := tmp_path / name).write_bytes(held)
    with pytest.raises(ValueError, match=f"{name} {cause}"):
        learn_images([path, path])


def test_a_header_without_its_voxels_names_the_missing_file(tmp_path):
    nib.save(IMAGE, path := tmp_path / "a.hdr")
    path.with_suffix(".img").unlink()
    with pytest.raises(ValueError, match=r"a\.hdr needs .*a\.img"):
        learn_images([path, path])
