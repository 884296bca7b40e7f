"""What a header says is honoured, or the file is refused by name."""

import shutil
import struct
import warnings
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import pyrogrove
from pyrogrove.analysis.plots.brains import anatomy
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.reading import learn_images, read_images
from pyrogrove.datasets.maskers.stacks import stack_images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SAMPLES = Path(nib.__file__).parent / "tests" / "data"
TEMPLATES = Path("/usr/share/mricron/templates")
#: Centred, so that it differs from what nibabel makes up for a file with no orientation by a mirror alone.
AFFINE = nib.affines.from_matvec(np.eye(3) * 2, [-5, -4, -3])
MIRRORED = np.diag([-1, 1, 1, 1]) @ AFFINE
DATA = np.random.default_rng(0).normal(size=(4, 6, 5, 4)).astype(np.float32)
LEFT = np.indices(DATA.shape[1:])[0] < 2


def nifti(values, sform=2, qform=0, affine=AFFINE, **fields):
    image = nib.Nifti1Image(np.asarray(values, np.float32), affine)
    image.set_qform(affine, qform)
    image.set_sform(affine, sform)
    for name, value in fields.items():
        image.header[name] = value
    return image


def save(image, path):
    image.to_filename(path)
    return path


def patch(path, offset, layout, *values):
    raw = bytearray(path.read_bytes())
    struct.pack_into(layout, raw, offset, *values)
    path.write_bytes(raw)
    return path


def with_warning(call):
    """Return the result, and the one warning that came with it."""
    with pytest.warns(UserWarning) as caught:
        result = call()
    (found,) = [item.message.args[0] for item in caught]
    return result, found


def unoriented(kind, values, folder):
    values = values.astype(np.float32)
    if kind == "analyze":
        return save(nib.AnalyzeImage(values, AFFINE), folder / "lost.img")
    if kind == "mgh":
        return patch(save(nib.MGHImage(values, AFFINE), folder / "lost.mgh"), 28, ">h", 0)
    return save(nifti(values, 0, 0), folder / "lost.nii")


USES = {
    "first": lambda path, images: learn_images([path, *images]),
    "resampled": lambda path, images: learn_images([*images, path], voxel_mm=3),
    "stack": lambda path, images: stack_images([*images, path]),
    "new": lambda path, images: read_images([path], learn_images(images)[1]),
    "mask": lambda path, images: learn_images(images, mask=path),
    "atlas": lambda path, images: read_atlas(path).labels_in(learn_images(images)[1]),
    "background": lambda path, images: anatomy(learn_images(images)[1], path),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", ["nifti", "analyze", "mgh"])
def test_a_file_with_no_orientation_among_others_is_named(tmp_path, kind, use):
    with pytest.raises(ValueError, match=r"lost\..*no orientation"):
        USES[use](unoriented(kind, LEFT, tmp_path), [nifti(volume) for volume in DATA])


def test_images_that_all_lack_an_orientation_fit_as_stored_and_claim_none():
    images = [nifti(volume, 0, 0) for volume in DATA]
    (voxels, space), found = with_warning(lambda: learn_images(images, mask=nifti(LEFT, 0, 0)))
    assert (found.kind, found.facts["count"]) == ("no_orientation", 4) and found in space.notes
    assert_array_equal(voxels, DATA[:, LEFT])
    assert_array_equal(read_images(images, space), voxels)
    header = nib.Nifti1Image.from_bytes(space.to_nifti(LEFT).to_bytes()).header
    assert (header["sform_code"], header["qform_code"]) == (0, 0)


@pytest.mark.parametrize("use", ["new", "mask", "atlas", "background"])
def test_nothing_is_mirrored_onto_images_that_lack_one(tmp_path, use):
    with pytest.warns(UserWarning), pytest.raises(ValueError, match=r"known\.nii.*no orientation"):
        USES[use](save(nifti(LEFT), tmp_path / "known.nii"), [nifti(volume, 0, 0) for volume in DATA])


def test_analyze_files_with_an_origin_follow_spm_with_a_note(data_dir):
    paths = sorted((data_dir / "emotion_regulation").glob("*.hdr"))[:3]
    voxels, space = learn_images(paths)
    assert space.notes[0].kind == "analyze_convention" and nib.aff2axcodes(space.affine) == tuple("LAS")
    assert_array_equal(read_images(paths[:1], space), voxels[:1])
    atlas = nib.as_closest_canonical(space.to_nifti(space.mask))
    assert_array_equal(read_atlas(atlas).labels_in(space), space.mask)


def two_handed(values):
    image = nifti(values, 4)
    image.header.set_qform(MIRRORED, 1)
    return image


@pytest.mark.parametrize("use", USES)
def test_opposite_handedness_is_a_warning_that_names_the_file(tmp_path, use):
    path = save(two_handed(LEFT), tmp_path / "two.nii")
    found = with_warning(lambda: USES[use](path, [nifti(volume) for volume in DATA]))[1]
    assert (found.kind, found.facts) == ("opposite_handedness", {"file": str(path), "count": 1})


def test_many_such_files_get_one_warning_and_maps_of_one_hand():
    stack, found = with_warning(lambda: stack_images([two_handed(volume) for volume in DATA]))
    voxels, space = learn_images(stack[1:])
    assert found.facts["count"] == 4 and space.notes == (found,)
    assert_array_equal(space.unmask(voxels), DATA[1:])
    assert_allclose(space.to_nifti(LEFT).get_qform(), AFFINE)


def test_a_qform_into_another_space_goes_out_with_the_maps():
    scanner = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3), [9, 8, 7])
    images = [nifti(volume, 4) for volume in DATA]
    images[0].header.set_qform(scanner @ AFFINE, 1)
    space = learn_images(images, voxel_mm=4)[1]
    assert_allclose(space.to_nifti(space.mask).get_qform(), scanner @ space.affine, atol=1e-5)


@pytest.mark.parametrize(("code", "size"), [(1, 1e-3), (3, 1e3), (3 + 8, 1e3)])
@pytest.mark.parametrize("codes", [(2, 0), (0, 1)])
def test_metres_and_microns_become_millimetres(code, size, codes):
    def other(values):
        return nifti(values, *codes, np.diag([size, size, size, 1]) @ AFFINE, xyzt_units=code)

    voxels, space = learn_images([other(DATA[0]), *map(nifti, DATA[1:])], mask=other(LEFT))
    assert_allclose(space.affine, AFFINE, atol=1e-5)
    assert_array_equal(voxels, DATA[:, LEFT])
    assert_array_equal(read_atlas(other(LEFT)).labels_in(space), LEFT)
    assert [note.kind for note in space.notes] == ["converted_units"]


@pytest.mark.parametrize("use", USES)
def test_talairach_against_mni_gets_a_warning(tmp_path, use):
    path = save(nifti(LEFT, 3), tmp_path / "other.nii")
    found = with_warning(lambda: USES[use](path, [nifti(volume, 4) for volume in DATA]))[1]
    assert found.kind == "different_spaces" and found.facts["examples"]["Talairach"] == str(path)


def test_codes_that_can_mean_one_space_get_none():
    images = [nifti(volume, code) for volume, code in zip(DATA, (4, 2, 4, 2), strict=True)]
    assert not learn_images(images, mask=nifti(LEFT, 1, 1))[1].notes


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        *(((6, 5, 4, 3), {"intent_code": code}) for code in (1005, 1006, 1007, 2003, 2006, 2007)),
        ((6, 5, 4, 1, 3), {"intent_code": 1006}),
        ((6, 5, 4, 1, 3), {}),
        ((6, 5, 4, 2, 3), {}),
        ((6, 5, 4, 3), {"xyzt_units": 2 + 40}),
    ],
)
def test_an_axis_of_components_is_not_taken_for_subjects(tmp_path, shape, fields):
    path = save(nifti(np.random.default_rng(0).normal(size=shape), **fields), tmp_path / "field.nii")
    with pytest.raises(ValueError, match=r"field\.nii"):
        learn_images(path)


def test_a_series_of_statistics_is():
    series = nifti(np.moveaxis(DATA, 0, -1)[..., None], intent_code=3, xyzt_units=2 + 8)
    assert_array_equal(learn_images(series)[0], DATA.reshape(4, -1))


def test_colours_are_refused(tmp_path):
    image = nib.Nifti1Image(np.zeros((3, 3, 3), [(band, "u1") for band in "RGB"]), AFFINE)
    with pytest.raises(ValueError, match=r"colour\.nii"):
        learn_images([save(image, tmp_path / "colour.nii")])


@pytest.mark.parametrize("name", ["minc1_4d.mnc", "minc2_4d.mnc"])
def test_minc_has_its_subjects_first(name):
    image = nib.load(SAMPLES / name)
    voxels, space = learn_images(SAMPLES / name, mask=np.ones(image.shape[1:], bool))
    assert_allclose(space.unmask(voxels), image.get_fdata(), rtol=1e-6)
    assert_allclose(space.affine, image.affine)


def test_minc_names_its_units_and_its_axes(tmp_path):
    path = shutil.copy(SAMPLES / "minc2_4d.mnc", tmp_path / "a.mnc")
    with h5py.File(path, "r+") as file:
        for axis in "xyz":
            file[f"minc-2.0/dimensions/{axis}space"].attrs["units"] = np.bytes_("um")
    assert_allclose(learn_images(path)[1].spacing, 0.002)
    path = shutil.copy(SAMPLES / "minc2_4d.mnc", tmp_path / "b.mnc")
    with h5py.File(path, "r+") as file:
        file.move("minc-2.0/dimensions/time", "minc-2.0/dimensions/tfrequency")
        file["minc-2.0/image/0/image"].attrs["dimorder"] = np.bytes_("tfrequency,zspace,yspace,xspace")
    with pytest.raises(ValueError, match=r"b\.mnc.*tfrequency"):
        learn_images(path)


def test_afni_maps_keep_their_space():
    space = learn_images([SAMPLES / "scaled+tlrc.HEAD"], mask=np.ones((47, 54, 43)))[1]
    assert space.to_nifti(space.mask).header["sform_code"] == 3


def surfaces():
    values = np.random.default_rng(0).random(10242, np.float32)
    axes = nib.cifti2.ScalarAxis(["a"]), nib.cifti2.BrainModelAxis.from_surface(np.arange(9), 9, "CortexLeft")
    return {
        "lh.mgh": nib.MGHImage(values.reshape(-1, 1, 1), AFFINE),
        "own.mgz": nib.MGHImage(values[:300].reshape(-1, 1, 1), AFFINE),
        "lh.nii": nifti(values.reshape(-1, 1, 1)),
        "own.nii": nifti(values[:7001].reshape(-1, 1, 1)),
        "folded.nii": nifti(values.reshape(-1, 1, 6)),
        "lh.func.gii": nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values)]),
        "a.dscalar.nii": nib.Cifti2Image(values[None, :9], axes),
    }


@pytest.mark.parametrize("name", surfaces())
def test_a_surface_is_never_a_volume(tmp_path, name):
    image = surfaces()[name]
    for item in (image, save(surfaces()[name], tmp_path / name)):
        with pytest.raises(ValueError, match=f"(image 0|{name}) holds values on a surface"):
            learn_images([item, item])


@pytest.mark.parametrize(
    "names",
    [
        ("phantom_EPI_asc_CLEAR_2_1.PAR", "phantom_EPI_asc_CLEAR_2_1.REC"),
        ("example4d+orig.HEAD", "example4d+orig.BRIK.gz"),
        ("scaled+tlrc.HEAD", "scaled+tlrc.BRIK"),
        ("test.mgz",),
        ("minc1_4d.mnc",),
        ("minc2_4d.mnc",),
    ],
    ids=lambda names: names[0],
)
def test_either_file_of_another_format_is_named_when_cut_short(tmp_path, names):
    for cut in names:
        for name in names:
            raw = (SAMPLES / name).read_bytes()
            (tmp_path / name).write_bytes(raw[: int(0.8 * len(raw))] if name == cut else raw)
        with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError) as error:
            learn_images(tmp_path / names[0])
        assert names[0] in str(error.value)


SROW_X, PIXDIM, VOX_OFFSET = 280, 80, 108


@pytest.mark.parametrize(
    ("codes", "offset", "values"),
    [
        ((2, 0), SROW_X, (0, 0, 0, 0)),
        ((2, 0), SROW_X, (np.nan, 0, 0, 0)),
        ((2, 0), SROW_X, (2, 0, 0, np.inf)),
        ((2, 0), SROW_X, (2, 0, 0, 1e30)),
        ((2, 0), SROW_X, (1e-12, 0, 0, 0)),
        ((2, 0), SROW_X, (1e-5, 2, 0, 0, 1e-5, 2.00001, 0, 0, 1, 0, 2, 0)),
        ((0, 1), PIXDIM, (0,)),
        ((0, 1), PIXDIM, (-2,)),
        ((2, 0), VOX_OFFSET, (0,)),
    ],
)
def test_a_header_that_places_no_voxel_is_named(tmp_path, codes, offset, values):
    path = save(nifti(np.moveaxis(DATA, 0, -1), *codes), tmp_path / "bad.nii")
    with pytest.raises(ValueError, match=r"bad\.nii .*Repair its header"):
        learn_images(patch(path, offset, f"={len(values)}f", *values))


@pytest.mark.skipif(not TEMPLATES.is_dir(), reason="needs Debian's mricron-data")
def test_real_atlases_on_real_lesions(data_dir):
    space = learn_images(sorted((data_dir / "soop/lesions").iterdir())[:4], voxel_mm=8)[1]
    assert space.to_nifti(space.mask).header["qform_code"] == 2
    aal = read_atlas(TEMPLATES / "aal.nii.gz")
    assert aal.name(1) == "Precentral_L" and aal.labels_in(space).any()
    tracts, found = with_warning(lambda: read_atlas(TEMPLATES / "JHU-WhiteMatter-labels-2mm.nii.gz"))
    assert found.kind == "opposite_handedness" and tracts.name(1) == "Middle_cerebellar_peduncle"


def test_a_saved_mask_keeps_its_size_in_millimetres(tmp_path):
    mask = nib.Nifti1Image(np.ones((3, 3, 2), np.uint8), np.diag([50.0, 50, 50, 1]))
    mask.header.set_xyzt_units("micron")
    X = np.random.default_rng(0).normal(size=(12, 18))
    model = pyrogrove.STGPRegressor(mask=mask, warmup=5, draws=4, thin=1, progress=False)
    with pytest.warns(ConvergenceWarning):
        again = pyrogrove.load(model.fit(X, X[:, 0]).save(tmp_path / "model.nc")).fit(X, X[:, 0])
    assert again.space_.spacing == pytest.approx([0.05] * 3)
