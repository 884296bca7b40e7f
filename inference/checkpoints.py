"""A run's progress on disk, so that a killed run goes on to the very draws of an unbroken one."""

import hashlib
import os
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
    """Replace the file in one move, so that a kill leaves the earlier one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        with partial.open("wb") as file:
            torch.save({"format": _FORMAT, "run": run, "progress": progress}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_checkpoint(path: Path, run: str) -> dict[str, Any]:
    """The progress in a checkpoint of the run with this fingerprint. Reading runs no code from the file."""
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        current, same = saved["format"] == _FORMAT, saved["run"] == run
    except Exception as error:  # torch raises half a dozen kinds for a damaged file
        raise ValueError(f"{path} is not a readable checkpoint. Delete it, or give another path.") from error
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
