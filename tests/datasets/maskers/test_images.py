"""Volumes and arrays in each of their forms: how they are read, resampled, masked and stacked."""

import gc
import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from pyrogrove.datasets import load_haxby_slice
from pyrogrove.datasets.maskers.reading import learn_images, read_images
from pyrogrove.datasets.maskers.space import space_of
from pyrogrove.datasets.maskers.stacks import stack_images
from pyrogrove.datasets.maskers.volumes import VolumeMasker
from pyrogrove.utils import memory

AFFINE = np.array([[-2.0, 0, 0, 10], [0, 2, 0, -8], [0, 0, 3, 4], [0, 0, 0, 1]])
SHAPE = (6, 5, 4)


@pytest.fixture
def data():
    return np.random.default_rng(0).integers(-99, 99, (7, *SHAPE)).astype(np.float32) / 4


def images(data, affine=AFFINE):
    return [nib.Nifti1Image(volume, affine) for volume in data]


def saved(folder, items, suffix=".nii.gz"):
    paths = [folder / f"s{i}{suffix}" for i in range(len(items))]
    for item, path in zip(items, paths, strict=True):
        nib.save(item, path)
    return paths


def scaled(volume):
    image = nib.Nifti1Image((volume * 4 - 8).astype(np.int16), AFFINE)
    image.header.set_slope_inter(0.25, 2)
    return image


FORMATS = {
    "nifti1": (".nii", lambda v: nib.Nifti1Image(v, AFFINE)),
    "nifti2": (".nii.gz", lambda v: nib.Nifti2Image(v, AFFINE)),
    "analyze": (".hdr", lambda v: nib.Spm2AnalyzeImage(v, AFFINE)),
    "big-endian": (".nii", lambda v: nib.Nifti1Image(v, AFFINE, nib.Nifti1Header(endianness=">"))),
    "scaled integers": (".nii.gz", scaled),
    "trailing axis": (".nii.gz", lambda v: nib.Nifti1Image(v[..., None], AFFINE)),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_file_formats_read_alike(tmp_path, data, kind):
    suffix, make = FORMATS[kind]
    voxels, space = learn_images(saved(tmp_path, [make(volume) for volume in data], suffix))
    assert_array_equal(voxels, data.reshape(7, -1))
    assert voxels.dtype == np.float32 and voxels.flags.f_contiguous
    assert_allclose(space.affine, AFFINE)
    assert space.spacing == (2, 2, 3)


@pytest.mark.parametrize("depth", [4, 1])
def test_every_form_gives_one_matrix(tmp_path, data, depth):
    data = data[..., :depth]
    series = nib.Nifti1Image(np.moveaxis(data, 0, -1), AFFINE)
    nib.save(series, tmp_path / "all.nii.gz")
    paths = saved(tmp_path, images(data))
    text = [str(path) for path in paths]
    forms = [series, tmp_path / "all.nii.gz", paths, np.array(text), pd.Series(text, index=range(7, 0, -1))]
    for X in [*forms, images(data), stack_images(paths), data, list(data), data.astype(float).tolist()]:
        voxels, space = learn_images(X)
        assert_array_equal(space.unmask(voxels), data)
        assert_array_equal(read_images(X, space), voxels)
    assert_array_equal(read_images(paths[2], learn_images(paths)[1]), voxels[2:3])


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
    st.tuples(*[st.integers(1, 6)] * 3),
    st.sampled_from([None, 1.5, 4, 5]),
)
def test_orientation_changes_nothing(axes, flips, shape, voxel_mm):
    plain = images(np.random.default_rng(1).normal(size=(3, *shape)))
    turned = [image.as_reoriented(np.column_stack([axes, flips])) for image in plain]
    voxels, space = learn_images(plain, voxel_mm=voxel_mm)
    assert_allclose(learn_images([plain[0], *turned[1:]], voxel_mm=voxel_mm)[0], voxels, atol=1e-6)
    assert_allclose(read_images(turned, space), voxels, atol=1e-6)
    other, other_space = learn_images(turned, voxel_mm=voxel_mm)
    maps = [s.to_nifti(s.unmask(v[0])) for v, s in [(voxels, space), (other, other_space)]]
    assert nib.aff2axcodes(maps[1].affine) == nib.aff2axcodes(turned[0].affine)
    first, second = map(nib.as_closest_canonical, maps)
    assert_allclose(first.affine, second.affine, atol=1e-5)
    assert_allclose(first.get_fdata(), second.get_fdata(), atol=1e-6)


def test_another_grid_is_named_unless_resampled(tmp_path, data):
    shifted = AFFINE + np.outer([0, 4, 0, 0], [0, 0, 0, 1])
    paths = saved(tmp_path, images(data[:6]) + images(data[6:], shifted))
    with pytest.raises(ValueError, match=r"s6\.nii\.gz lies on another grid.*voxel_mm"):
        learn_images(paths)
    with pytest.raises(ValueError, match="another grid"):
        read_images(paths[6:], learn_images(paths[:6])[1])
    voxels, space = learn_images(paths, voxel_mm=2)
    assert not space.mask[:, :2].any() and space.mask[:, 2:].all()  # the last image has no data there
    assert_allclose(space.unmask(voxels[6])[:, 2:, 0], data[6, :, :3, 0])


def test_a_first_image_on_another_grid_is_named_too(data):
    with pytest.raises(ValueError, match="another grid.*image 0"):
        learn_images(images(data[:1], np.eye(4)) + images(data[1:]))


def test_tiny_voxels_that_are_one_apart_are_another_grid(data):
    here, there = (nib.affines.from_matvec(np.eye(3) * 5e-4, [x, 0, 0]) for x in (0, 5e-4))
    with pytest.raises(ValueError, match="image 1 lies on another grid"):
        learn_images(images(data[:1], here) + images(data[1:2], there))


@pytest.mark.filterwarnings("error::UserWarning")
def test_labels_are_no_measurements_but_one_label_is_a_lesion(data):
    def as_labels(volumes):
        marked = images(volumes.astype(np.float32))
        for image in marked:
            image.header.set_intent("label")
        return marked

    with pytest.raises(ValueError, match="image 0 holds labels"):
        learn_images(as_labels(np.abs(data).round()))
    assert learn_images(as_labels(data > 0))[1].sparse
    with pytest.warns(UserWarning) as caught:
        learn_images(as_labels(data))
    assert [item.message.args[0].kind for item in caught] == ["not_labels"]


def test_downsampling_takes_block_means():
    data = np.random.default_rng(0).random((3, 9, 8, 8))
    data[0, 0, 0, 0] = np.nan
    voxels, space = learn_images(images(data, np.diag([-1.0, 1, 1, 1])), voxel_mm=4)
    expected = data[:, :8].reshape(3, 2, 4, 2, 4, 2, 4).mean((2, 4, 6))
    expected[:, 0, 0, 0] = 0
    assert_allclose(space.unmask(voxels)[:, :2], expected, atol=1e-6)
    assert_allclose(space.unmask(voxels)[:, 2, 0, 0], data[:, 8, :4, :4].mean((1, 2)), atol=1e-6)
    assert_allclose(space.affine[:3], [[-4, 0, 0, -1.5], [0, 4, 0, 1.5], [0, 0, 4, 1.5]])


def test_an_oblique_image_lands_in_place():
    def ramp(affine, size):
        world = nib.affines.apply_affine(affine, np.moveaxis(np.indices((size,) * 3), 0, -1))
        return nib.Nifti1Image(world @ [1.0, 2, -3], affine)

    tilted = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1), [-8, -8, -8])
    first = ramp(np.eye(4), 8)
    voxels, space = learn_images([first, nib.Nifti1Image(first.get_fdata() + 1, np.eye(4))], voxel_mm=4)
    assert_allclose(read_images([ramp(tilted, 30)], space)[0], voxels[0], atol=1e-4)


def test_a_mask_on_another_grid_is_resampled(data):
    inside = data[0] > 0
    fine = nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    mask = nib.Nifti1Image(np.kron(inside, np.ones((3, 3, 3), np.uint8)), AFFINE @ fine)
    voxels, space = learn_images(images(data), mask=mask)
    assert_array_equal(space.mask, inside)
    assert_array_equal(voxels, data[:, inside])
    far = nib.Nifti1Image(np.ones(SHAPE), nib.affines.from_matvec(np.eye(3), [500, 0, 0]))
    for empty in (far, np.zeros(SHAPE, bool)):
        with pytest.raises(ValueError, match="is empty"):
            learn_images(images(data), mask=empty)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_missing_voxels(tmp_path, data, bad):
    clean = data.copy()
    data[3, 1, 2, :2] = bad
    paths, everywhere = saved(tmp_path, images(data)), np.ones(SHAPE, bool)
    voxels, space = learn_images(paths)
    assert voxels.shape[1] == 118 and "Left out 2 voxels that are NaN or infinite" in space.notes[0]
    with pytest.raises(ValueError, match=r"2 NaN or infinite voxels .*s3\.nii\.gz.*impute"):
        learn_images(paths, mask=everywhere)
    with pytest.raises(ValueError, match=r"s3\.nii\.gz"):
        read_images(paths, learn_images(images(clean))[1])
    voxels, space = learn_images(data, mask=everywhere, impute=True)
    assert_allclose(space.unmask(voxels)[3, 1, 2, :2], np.delete(clean, 3, 0).mean(0)[1, 2, :2], rtol=1e-6)
    assert_array_equal(read_images(data[3:4], space), voxels[3:4])
    assert not np.isfinite(data[3, 1, 2, 0]), "the user's array was changed"


@pytest.mark.parametrize("unit", [1, 255])
def test_constant_and_rarely_lesioned_voxels_are_left_out(unit):
    lesions = np.zeros((100, *SHAPE), np.float32)
    lesions[:40, 0], lesions[:3, 1, 0, 0], lesions[:2, 2, 0, 0] = unit, unit, unit
    space = learn_images(images(lesions))[1]
    assert space.sparse and space.mask.sum() == 21 and space.mask[1, 0, 0]
    assert space.notes == (
        "Left out 98 voxels that are the same in every image.",
        "Left out 1 voxel that is non-zero in fewer than 3 of the 100 images.",
    )


def test_small_samples_of_digits_keep_every_pixel_that_two_of_them_have():
    digits = load_digits().images[:20]
    assert_array_equal(learn_images(digits)[1].mask, (digits > 0).sum(0) > 1)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.97])
def test_a_truncated_file_is_named(tmp_path, data, suffix, kept):
    paths = saved(tmp_path, images(data), suffix)
    raw = paths[4].read_bytes()
    paths[4].write_bytes(raw[: int(kept * len(raw))])
    with pytest.raises(ValueError, match=r"s4\.nii.* is truncated"):
        learn_images(paths)


def test_a_changed_byte_in_a_compressed_file_is_noticed(tmp_path):
    raw = bytearray(gzip.compress(nib.Nifti1Image(np.ones((30, 30, 30)), AFFINE).to_bytes(), 0))
    raw[-100] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(raw)
    with pytest.raises(ValueError, match="a.nii.gz is truncated, damaged"):
        learn_images([tmp_path / "a.nii.gz"] * 2)


@pytest.mark.parametrize("name", ["huge.nii", "huge.nii.gz"])
def test_a_header_that_claims_too_much_is_refused(tmp_path, name):
    header = nib.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    with nib.openers.Opener(tmp_path / name, "wb") as file:
        header.write_to(file)
    with pytest.raises(ValueError, match=f"{name} is truncated or damaged: its header claims"):
        learn_images([tmp_path / name])


def test_work_beyond_memory_is_mapped_or_refused(tmp_path, data, monkeypatch):
    paths = saved(tmp_path, images(data))
    with pytest.raises(MemoryError, match="GB to read. Use a larger `voxel_mm`"):
        learn_images(paths, voxel_mm=0.001)
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "2e-6")
    voxels = learn_images(paths)[0]
    assert isinstance(voxels, np.memmap)
    assert_array_equal(voxels, data.reshape(7, -1))
    file = voxels.filename
    del voxels
    gc.collect()
    assert file not in map(str, memory.scratch_folder().iterdir())
    with pytest.raises(MemoryError, match="need 4e\\+09 GB.*voxel_mm"):
        memory.allocate(10**9, 10**9, by_voxel=True)
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "1e-7")
    with pytest.raises(MemoryError, match=r"One volume of .*s0\.nii\.gz"):
        learn_images(paths)


def test_images_are_resampled_one_at_a_time(tmp_path):
    volumes = np.random.default_rng(0).random((2, 48, 48, 48), np.float32)
    paths = saved(tmp_path, images(volumes, np.eye(4)), ".nii") * 50
    tracemalloc.start()
    learn_images(paths, voxel_mm=8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * volumes[0].nbytes


@pytest.mark.parametrize("order", "CF")
def test_a_usable_matrix_is_not_copied(tmp_path, order):
    mask = np.arange(30).reshape(5, 6) % 3 == 0
    X = np.memmap(tmp_path / "x", np.float32, "w+", shape=(4, 10), order=order)
    X[:, 1:] = np.random.default_rng(0).random((4, 9))
    for options in ({"mask": mask}, {"coordinates": np.arange(20).reshape(10, 2)}, {}):
        voxels, space = learn_images(X, **options)
        assert voxels is X and read_images(X, space) is X
    assert_array_equal(learn_images(X, mask=mask)[1].unmask(X)[:, mask], X)


def test_a_stack_learns_from_the_chosen_rows_only(tmp_path, data):
    data[:4, 0], data[6, 1, 1, 1], data[:, 2, 2, 2], data[:, 3, 3, 3] = 1, np.nan, np.nan, 5
    paths = saved(tmp_path, images(data))
    expected, expected_space = learn_images(paths[:4], voxel_mm=2)
    stack = stack_images(paths, voxel_mm=2)
    for path in paths:
        path.unlink()
    voxels, space = learn_images(stack[np.arange(4)], voxel_mm=2)
    assert_array_equal(voxels, expected)
    assert space.notes == expected_space.notes and not space.mask[0].any()
    with pytest.raises(ValueError, match=r"s6\.nii\.gz"):
        read_images(stack[4:], space)


def test_maps_are_float32_volumes_with_the_inputs_affine(data):
    space = learn_images(images(data.astype(np.int16)))[1]
    image = nib.Nifti1Image.from_bytes(space.to_nifti(data[0] > 0).to_bytes())
    assert image.shape == SHAPE and image.get_data_dtype() == np.float32
    assert_allclose(image.affine, AFFINE)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones(5), {}, "one to three spatial axes"),
        (np.ones((2,) * 5), {}, "one to three spatial axes"),
        ([], {}, "no images"),
        ([np.ones(3), np.ones(4)], {}, "Image 1 has the shape"),
        (np.ones((3, 4, 4)), {}, "No voxel is left"),
        (np.eye(3) * 1j, {}, "real numbers"),
        (np.eye(3), {"mask": np.ones(3), "coordinates": np.eye(3)}, "not both"),
        (np.eye(3), {"mask": np.ones((2, 2))}, "mask's 4 voxels"),
        (np.eye(3), {"coordinates": np.eye(2)}, "must be an array"),
        (np.eye(3), {"coordinates": [0, np.nan, 1]}, "Row 1"),
        (np.eye(3), {"voxel_mm": 2}, "plain arrays"),
        (images(np.ones((2, *SHAPE))), {"voxel_mm": 0}, "positive"),
        (images(np.ones((2, *SHAPE, 2))), {}, "holds 2 volumes"),
        ([*images(np.ones((1, *SHAPE))), None], {}, "Image 1 is a NoneType"),
        (["absent.nii"], {}, "no image file absent.nii"),
    ],
)
def test_mistakes_get_a_clear_error(X, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        learn_images(X, **options)


def test_a_space_gives_back_a_subclass_of_a_built_in_masker():
    class OwnVolume(VolumeMasker):
        pass

    masker = OwnVolume(SHAPE, AFFINE)
    space = space_of(masker, np.ones(SHAPE, bool))
    assert space.geometry is masker and space.spacing == (2, 2, 3)


def test_real_analyze_files_with_nan(data_dir):
    voxels, space = learn_images(sorted((data_dir / "emotion_regulation").glob("*.hdr")))
    assert voxels.shape == (30, 75919) and space.spacing == (3.4375, 3.4375, 4.5)


def test_real_haxby_slice(data_dir):
    volumes, labels, runs, mask = load_haxby_slice()
    voxels = learn_images(volumes, mask=mask)[0]
    assert voxels.shape == (1452, 530) and (labels == "face").sum() == 108
    assert_allclose(voxels[runs == 3].std(0), 1, atol=1e-4)
