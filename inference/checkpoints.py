"""A run's progress on disk, so that a killed run goes on to the very draws of an unbroken one."""

import hashlib
import io
import os
import zipfile
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

_FORMAT = 3


def fingerprint(*parts: Any) -> str:
    """A digest of settings, dataclasses, arrays and tensors."""
    digest = hashlib.sha256()
    pending = list(parts)
    while pending:
        part = pending.pop()
        if isinstance(part, torch.Tensor):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray):
            digest.update(repr((part.shape, part.dtype)).encode())
            digest.update(part.ravel(order="K").data)
        elif is_dataclass(part):
            pending += [type(part).__name__, *(getattr(part, f.name) for f in fields(part) if f.compare)]
        elif isinstance(part, dict):
            pending += part.items()
        elif isinstance(part, tuple | list):
            pending += part
        else:
            digest.update(getattr(part, "__qualname__", repr(part)).encode())
    return digest.hexdigest()


def write_checkpoint(path: Path, run: str, progress: dict[str, Any]) -> None:
    """Replace the file in one move, so that a kill or a full disk leaves the earlier one whole."""
    content = io.BytesIO()  # torch would hide the cause of a failed write behind an error of its own
    torch.save({"format": _FORMAT, "run": run, "progress": progress}, content)
    partial = path.parent / f".partial-{path.name}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(
            f"Could not write the checkpoint {path} ({error.strerror or error}). Make room for "
            f"{content.tell() / 1e6:.2g} MB there, or give `checkpoint` a path in another folder."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def unwritten_checkpoint(path: str, reason: str) -> str:
    """The warning of a run that goes on after a failed write."""
    return f"{reason} The run goes on, but if it stops, the steps since {path} was last written are lost."


def unreadable(path: Path) -> ValueError:
    """The error for a damaged checkpoint."""
    return ValueError(f"{path} is not a readable checkpoint. Delete it, or give another path.")


def _load(path: Path) -> Any:
    """torch checks no sums, and takes the memory that a file asks for. It writes no compressed parts."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        if any(part.compress_type for part in parts) or sum(p.file_size for p in parts) > path.stat().st_size:
            raise ValueError("It declares more than it holds.")
        # A program can turn the sums off, and torch then writes zeros.
        if any(part.CRC for part in parts) and archive.testzip():
            raise ValueError("A checksum differs.")
    return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path, run: str) -> dict[str, Any]:
    """The progress in a checkpoint of the run with this fingerprint. Reading runs no code from the file."""
    if path.is_dir():
        raise IsADirectoryError(f"The checkpoint {path} is a folder; give the name of a file.")
    try:
        saved = _load(path)
        current, same = saved["format"] == _FORMAT, saved["run"] == run
    except Exception as error:  # torch raises half a dozen kinds for a damaged file
        raise unreadable(path) from error
    if not current:
        raise ValueError(
            f"The checkpoint {path} is of another version of pyrogrove. Finish the run with that version, or give "
            "another path to start afresh."
        )
    if not same:
        raise ValueError(
            f"The checkpoint {path} belongs to a run with other data, settings or seed. Restore those, "
            "or give another path."
        )
    return saved["progress"]
