"""Writes that either finish or leave the earlier file whole."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Make the file's folder, and fail now if the file could not be written later."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the name of a file.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise OSError(
            f"Cannot write in {target.parent} ({error.strerror}). Choose another folder."
        ) from error
    return target


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once the block has written it."""
    target = check_writable(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not an ordinary file; give the name of one.")
    partial = target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(
            f"Could not write {path}: {error.strerror or error}. Any earlier file is unchanged."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_pair(path: Path, other: Path) -> Iterator[tuple[Path, Path]]:
    """Write two files as `atomic` writes one. If `path` cannot be replaced, the earlier `other` is put back."""
    target, replacing = check_writable(other).resolve(), False
    earlier = target.with_name(f".earlier-{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        with atomic(path) as first, atomic(other) as second:
            yield first, second
            if target.exists():
                target.replace(earlier)
            replacing = True
    except BaseException:
        if earlier.exists():
            earlier.replace(target)
        elif replacing:
            target.unlink(missing_ok=True)
        raise
    earlier.unlink(missing_ok=True)


def write_image(image: Any, path: str | os.PathLike[str]) -> None:
    """Write a NIfTI image as one file."""
    if not str(path).endswith((".nii", ".nii.gz")):
        raise ValueError(f"The name of a NIfTI file ends in .nii or .nii.gz; got {path}.")
    with atomic(path) as partial:
        image.to_filename(partial)


def write_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    """Write a figure in the format that its name ends in, with any pictures in it fine enough for print."""
    with atomic(path) as partial:
        figure.savefig(partial, dpi=300)


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table without its index. Text that a spreadsheet would run as a formula gets a leading '."""
    safe = table.rename(columns=_as_text)
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(_as_text))
    with atomic(path) as partial:
        safe.to_csv(partial, index=False, compression=None)


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell[:1] in ("\t", "\r"))
    return f"'{cell}" if risky else cell
