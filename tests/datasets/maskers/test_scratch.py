"""A disk that fills is reported with its folder, and never found under a memory map."""

import errno
import os
from contextlib import contextmanager

import nibabel as nib
import numpy as np
import pytest

from pyrogrove.datasets.maskers.reading import learn_images
from pyrogrove.utils import memory

resource = pytest.importorskip("resource")
IMAGES = [nib.Nifti1Image(x, np.eye(4)) for x in np.random.default_rng(0).normal(size=(4, 9, 9, 9))]


@pytest.fixture(autouse=True)
def little_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("PYROGROVE_CACHE", str(tmp_path))
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "1e-6")
    memory.scratch_folder()


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("mask", [None, np.ones((9, 9, 9), bool)], ids=["first pass", "matrix"])
@pytest.mark.parametrize("room", [100, 11_600])
def test_a_failed_write_gives_the_folder_the_cause_and_the_remedy(tmp_path, mask, room):
    with pytest.raises(OSError) as error, files_of_at_most(room):
        learn_images(IMAGES, mask=mask)
    for part in (str(tmp_path / "scratch"), os.strerror(errno.EFBIG), "PYROGROVE_CACHE"):
        assert part in str(error.value)
    assert not list((tmp_path / "scratch").iterdir())


def test_a_mapped_matrix_holds_its_room_from_the_start(tmp_path):
    matrix = memory.allocate(100, 1000, by_voxel=False)
    (file,) = (tmp_path / "scratch").iterdir()
    assert file.stat().st_blocks * 512 >= matrix.nbytes
