"""A lock that lets only one run at a time write in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from pyrogrove.utils.writing import check_writable

LOCKS = (".pyrogrove.lock", ".pyrogrove.held")


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it until the block ends or this process dies."""
    try:
        lock = _acquire(folder)
    except Timeout as error:
        raise BlockingIOError(
            f"Another run is writing in {folder}. Wait for it to end, or choose another folder. If that run was "
            f"killed on another machine, delete {error.lock_file}."
        ) from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            (folder / LOCKS[0]).unlink()  # once released, the file might be the next run's lock
        lock.release()


def _acquire(folder: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(check_writable(folder / LOCKS[0]))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise
    except (OSError, NotImplementedError):  # some network disks have no locks
        lock = SoftFileLock(folder / LOCKS[1])
        lock.acquire(timeout=1)  # it takes a moment to clear away the file of a dead process
    return lock
