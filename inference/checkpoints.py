"""A run's progress on disk, so that a run that was killed can go on to the same draws as an unbroken one."""

import hashlib
import io
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyrogrove.utils.writing import atomic

_FORMAT = 5


def fingerprint(*parts: Any) -> str:
    """Return a digest of settings, dataclasses, arrays and tensors."""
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
    """Replace the file atomically, so that a kill or a full disk leaves the earlier checkpoint whole."""
    content = io.BytesIO()  # torch would hide the cause of a failed write behind an error of its own
    torch.save({"format": _FORMAT, "run": run, "progress": progress}, content)
    try:
        with atomic(path) as partial:
            partial.write_bytes(content.getbuffer())
    except OSError as error:
        reason = getattr(error.__cause__, "strerror", None) or error
        raise OSError(
            f"Could not write the checkpoint {path} ({reason}). Make room for {content.tell() / 1e6:.2g} MB there, "
            "or give `checkpoint` a path in another folder."
        ) from error


def unreadable(path: Path) -> ValueError:
    """Return the error for a damaged checkpoint."""
    return ValueError(f"{path} is not a readable checkpoint. Delete it, or give another path.")


def _load(path: Path) -> Any:
    """Check the archive first, because torch verifies no checksums and allocates whatever memory a file asks for."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()  # torch never writes compressed parts
        if any(part.compress_type for part in parts) or sum(p.file_size for p in parts) > path.stat().st_size:
            raise ValueError("The archive declares more than it holds.")
        # A program can turn the checksums off, and torch then writes zeros.
        if any(part.CRC for part in parts) and archive.testzip():
            raise ValueError("A checksum differs.")
    return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path, run: str) -> dict[str, Any]:
    """Return the progress in a checkpoint of the run with this fingerprint. Reading runs no code from the file."""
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
