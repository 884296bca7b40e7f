"""A harmless change of a file changes nothing. A damaged file is named, or gives the same answer."""

import csv
import gzip
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.reading import learn_images, read_images

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDED = settings(derandomize=True, deadline=None, max_examples=40, database=None)
AFFINE = nib.affines.from_matvec(np.diag([-2.0, 2, 3]), [10, -8, 4])
DATA = np.random.default_rng(0).integers(0, 9, (3, 6, 5, 4)).astype(np.float32)
IMAGES = [nib.Nifti1Image(volume, AFFINE) for volume in DATA]
SPACE = learn_images(IMAGES, mask=np.ones(DATA.shape[1:], bool))[1]
READERS = (lambda path: read_images([path], SPACE), lambda path: read_atlas(path).labels_in(SPACE))
COMPRESSED = {"a.nii.gz": nib.Nifti1Image, "a.mgz": nib.MGHImage, "a.hdr.gz": nib.Nifti1Pair}


@SEEDED
@given(
    st.sampled_from([(nib.Nifti1Image, "a.nii"), (nib.Nifti2Image, "a.nii.gz"), (nib.Nifti1Pair, "a.hdr")]),
    st.sampled_from("<>"),
    st.sampled_from(["i2", "i4", "f4", "f8"]),
    st.sampled_from([("mm", 1), ("unknown", 1), ("micron", 1e3), ("meter", 1e-3)]),
    st.sampled_from([(1, 1), (0, 2), (4, 0)]),
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
    st.binary(max_size=40),
)
def test_storage_changes_nothing(kind, order, dtype, unit, codes, axes, flips, comment):
    turned = IMAGES[0].as_reoriented(np.column_stack([axes, flips]))
    affine = np.diag([*[unit[1]] * 3, 1]) @ turned.affine
    image = kind[0](turned.get_fdata(), affine, kind[0].header_class(endianness=order), dtype=dtype)
    image.header.set_xyzt_units(unit[0])
    image.set_qform(affine, codes[1])
    image.set_sform(affine, codes[0])
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", comment))
    with tempfile.TemporaryDirectory() as folder:
        image.to_filename(path := Path(folder, kind[1]))
        for read in READERS:
            assert_allclose(read(path).ravel(), DATA[0].ravel(), atol=1e-3)


def outcomes(path):
    """What each reader gives, unless it refuses the file by name."""
    for read in READERS:
        try:
            yield read(path)
        except (ValueError, MemoryError) as error:
            assert path.name in str(error)


@SEEDED
@given(
    st.sampled_from(list(COMPRESSED)), st.floats(0, 0.999), st.integers(0, 8), st.sampled_from([0, 20_000])
)
@example("a.mgz", 0.02, 6, 20_000)
def test_damage_to_a_compressed_file_never_changes_the_answer(name, where, bit, padding):
    with tempfile.TemporaryDirectory() as folder:
        COMPRESSED[name](DATA[0], AFFINE).to_filename(path := Path(folder, name))
        tail = bytes(0 if "hdr" in name else padding)  # as FreeSurfer's tags follow its voxels
        raw = bytearray(gzip.compress(gzip.decompress(path.read_bytes()) + tail, 0, mtime=0))
        at = int(where * len(raw))
        raw[at:] = b"" if bit == 8 else bytes([raw[at] ^ 1 << bit]) + raw[at + 1 :]
        path.write_bytes(raw)
        for found in outcomes(path):
            assert_array_equal(found.ravel(), DATA[0].ravel())


@SEEDED
@given(st.sampled_from(["a.nii", "a.mgh"]), st.integers(0, 340), st.binary(min_size=1, max_size=4))
@example("a.mgh", 23, b"\x63")
def test_any_header_is_read_or_refused_by_name(name, at, written):
    with tempfile.TemporaryDirectory() as folder:
        nib.save(IMAGES[0], path := Path(folder, name))
        raw = path.read_bytes()
        path.write_bytes(raw[:at] + written + raw[at + len(written) :])
        for found in outcomes(path):
            assert found.size == DATA[0].size and np.isfinite(found).all()


NAME = st.text("abé 14,;|\"'#-", min_size=1, max_size=12).map(lambda text: f"A{text}".strip())


@SEEDED
@given(
    st.lists(NAME, min_size=8, max_size=8),
    st.permutations(["index", "name", "color"]),
    st.sampled_from([("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_the_layout_of_a_table_changes_no_name(names, columns, kind, ending, encoding, quoting):
    expected = dict(enumerate(names, start=1))
    with tempfile.TemporaryDirectory() as folder:
        nib.save(IMAGES[0], path := Path(folder, "a.nii"))
        with Path(folder, kind[0]).open("w", encoding=encoding, newline="") as file:
            table = csv.DictWriter(
                file, columns, "#fff", delimiter=kind[1], lineterminator=ending, quoting=quoting
            )
            table.writeheader()
            table.writerows({"index": label, "name": name} for label, name in expected.items())
        assert read_atlas(path).names == expected


@SEEDED
@given(st.sampled_from(["", "index\tname\n", "name,index\n"]), st.text('12a ,\t"\n\0²', max_size=30))
@example("", "9" * 5000 + " a")
def test_any_table_is_read_or_refused_by_name(header, text):
    with tempfile.TemporaryDirectory() as folder:
        nib.save(IMAGES[0], path := Path(folder, "a.nii"))
        Path(folder, "a.txt").write_text(header + text, encoding="utf-8")
        try:
            assert all(read_atlas(path).names.values())
        except ValueError as error:
            assert "a.txt" in str(error)
