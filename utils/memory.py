"""Room for a large matrix: in memory where it fits, else in a file mapped into memory."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

MEMORY_VARIABLE = "PYROGROVE_MEMORY_GB"
CACHE_VARIABLE = "PYROGROVE_CACHE"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CHUNK = 2**22
_MOST_MEMORY = 0.6  # the proportion of the free memory that one matrix may take; the fit needs the rest


def available_memory() -> int:
    """Return the bytes that a fit may use: `PYROGROVE_MEMORY_GB`, or what a container and `ulimit` leave free."""
    if given := os.environ.get(MEMORY_VARIABLE):
        try:
            return int(float(given) * 1e9)
        except ValueError:
            raise ValueError(f"{MEMORY_VARIABLE} must be a number, such as 8; got {given!r}.") from None
    free, process = psutil.virtual_memory().available, psutil.Process()
    used = process.memory_info()
    with suppress(OSError, ValueError):  # no container, or "max"
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - used.rss)
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free = min(free, limit - taken)
    return max(free, 0)


def cache_folder() -> Path:
    """Return `PYROGROVE_CACHE`, or else the system's cache folder for this user."""
    import pooch

    return Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("pyrogrove")).expanduser()


def scratch_folder() -> Path:
    """Return the folder for scratch files. The system's temporary folder comes last, as it is often in memory."""
    folder = cache_folder() / "scratch"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path(tempfile.gettempdir())


@contextmanager
def scratch_errors(folder: Path) -> Iterator[None]:
    """Add the folder and a remedy to any error in writing a scratch file."""
    try:
        yield
    except OSError as error:
        raise OSError(
            f"Could not write a scratch file in {folder}: {error.strerror or error}. Make room there, or set "
            f"{CACHE_VARIABLE} to a folder on another disk."
        ) from error


def allocate(images: int, voxels: int, *, by_voxel: bool) -> np.ndarray:
    """Allocate an empty float32 (images, voxels) matrix.

    In memory, `by_voxel` makes each voxel's images contiguous. On disk each image is contiguous, since
    images are written, and minibatches read, a row at a time. The file goes when the matrix does.
    """
    size = 4 * images * voxels
    if size <= _MOST_MEMORY * available_memory():
        return np.empty((images, voxels), np.float32, order="F" if by_voxel else "C")
    folder = scratch_folder()
    with scratch_errors(folder):
        free = shutil.disk_usage(folder).free
    if size > free:
        raise MemoryError(
            f"{images:,} images of {voxels:,} voxels need {size / 1e9:.3g} GB: more than fits in memory, and "
            f"{folder} has {free / 1e9:.3g} GB free. Use a larger `voxel_mm` or a smaller mask, or set "
            f"{CACHE_VARIABLE} to a folder on a larger disk."
        )
    with scratch_errors(folder):
        handle, name = tempfile.mkstemp(".voxels", dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                # A mapped page that finds the disk full kills the process, so all the room is taken now.
                for start in range(0, size, _CHUNK):
                    file.write(bytes(min(_CHUNK, size - start)))
            matrix = np.memmap(name, np.float32, "r+", shape=(images, voxels))
        except BaseException:
            _remove(name)
            raise
    weakref.finalize(matrix.base, _remove, name)
    return matrix


def _remove(name: str) -> None:
    with suppress(OSError):
        Path(name).unlink()
