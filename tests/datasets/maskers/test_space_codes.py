"""Maps go out in the space that their images came in."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pyrogrove
from pyrogrove.datasets.maskers.reading import learn_images
from pyrogrove.datasets.maskers.stacks import stack_images, whole_space

AFFINE = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1) @ np.diag([-2.0, 2, 3]), [10, -8, 4])
DATA = np.random.default_rng(0).normal(size=(12, 4, 3, 2)).astype(np.float32)


def coded(volume, sform, qform):
    image = nib.Nifti1Image(volume, AFFINE)
    image.set_qform(AFFINE, qform)
    image.set_sform(AFFINE, sform)
    return image


def written(image):
    header = nib.Nifti1Image.from_bytes(image.to_bytes()).header
    return int(header["sform_code"]), int(header["qform_code"]), header.get_xyzt_units()[0]


@pytest.mark.parametrize("codes", [(4, 4), (4, 0), (0, 1), (3, 1), (2, 0), (5, 2)])
@pytest.mark.parametrize("voxel_mm", [None, 4])
def test_codes_survive_resampling_and_stacks(codes, voxel_mm):
    images = [coded(volume, *codes) for volume in DATA]
    stack = stack_images(images, voxel_mm=voxel_mm)
    for space in (*(learn_images(X, voxel_mm=voxel_mm)[1] for X in (images, stack[2:])), whole_space(stack)):
        image = space.to_nifti(space.mask)
        assert written(image) == (*codes, "mm")
        assert_allclose(nib.Nifti1Image.from_bytes(image.to_bytes()).affine, space.affine, atol=1e-4)


def test_arrays_take_the_codes_of_their_mask():
    space = learn_images(DATA, mask=coded(np.ones(DATA.shape[1:]), 4, 4))[1]
    assert written(space.to_nifti(DATA[0])) == (4, 4, "mm")


@pytest.mark.filterwarnings("ignore")
def test_every_map_of_a_reloaded_model_has_them(tmp_path):
    images = [coded(volume, 4, 1) for volume in DATA]
    model = pyrogrove.STGPRegressor(chains=2, warmup=20, draws=4, thin=1, random_state=0, progress=False)
    model = pyrogrove.load(model.fit(images, DATA[:, 0, 0, 0]).save(tmp_path / "model.nc"))
    maps = (
        model.space_.to_nifti(model.effect_),
        model.select().to_nifti(),
        model.find_regions().to_nifti(),
        model.explain(images[:1]).to_nifti(0),
    )
    assert {written(image) for image in maps} == {(4, 1, "mm")}


def test_a_model_of_the_first_format_writes_the_codes_that_it_did():
    space = pyrogrove.load(Path(__file__).parents[2] / "fixtures/format1/STGPRegressor.nc").space_
    assert written(space.to_nifti(space.mask)) == (2, 0, "mm")
