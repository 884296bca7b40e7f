"""Compilation by numba, with a cache on disk that a change to any compiled source clears.

numba copies a function into every function that calls it, but checks only the caller's own file before it reuses
cached code. A caller in another file would therefore keep running the old callee. So every entry of the cache here
depends on one key, which is computed from all the files that hold compiled code.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_FOLDERS = ("models", "inference")
_IMPORTS_A_DECORATOR = re.compile(rb"^from \S+ import (\([^)]*|.*)\b(jit|compiled|in_place)\b", re.MULTILINE)


def compiled_sources() -> list[Path]:
    """List this file and every file that imports a compiling decorator, whatever has been imported so far."""
    this = Path(__file__)
    files = sorted(file for folder in _FOLDERS for file in (this.parents[1] / folder).rglob("*.py"))
    return [this, *(file for file in files if _IMPORTS_A_DECORATOR.search(file.read_bytes()))]


@cache
def _key() -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in compiled_sources())).hexdigest()


class _CacheFile(IndexDataCacheFile):
    """The cached code of one function.

    numba numbers its data files, so two processes that compile for different families at once can pick the same file.
    Each file therefore states what it holds, and is ignored if that is not what was asked for.
    """

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # the disk or the quota is full
            super().save(key, (self._version, key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (self._version, key) else None


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFile(self._cache_path, self._impl.filename_base, stamp)
        # numba compares the version before it unpickles an index, which may name classes that have been deleted.
        self._cache_file._version += _key()


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Do what `numba.njit(cache=True)` does, with the shared key. A cache that cannot be written costs only time."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # numba finds no folder to write in
            compiled._cache = _Cache(function)
        return compiled

    return decorate


_ARITHMETIC = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
#: Compiles arithmetic whose sums may be reordered, and so vectorised. It runs without Python's global lock.
compiled: Any = jit(**_ARITHMETIC)
#: The same for a function that allocates nothing, and so need not count the references of the views that it takes.
in_place: Any = jit(**_ARITHMETIC, _nrt=False)
