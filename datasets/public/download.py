"""Where public data comes from: the user's own copy, else a checked download."""

import os
from pathlib import Path

from pyrogrove.utils.memory import cache_folder

DATA_VARIABLE = "PYROGROVE_DATA"


def find_local(relative_path: str) -> Path | None:
    """Return the file or folder of that name under `PYROGROVE_DATA`, if there is one."""
    root = os.environ.get(DATA_VARIABLE)
    path = Path(root).expanduser() / relative_path if root else None
    return path if path and path.exists() else None


def require_local(relative_path: str, how_to_get: str) -> Path:
    """Find data that we do not download, as `find_local` does. `how_to_get` ends the error if they are absent."""
    if path := find_local(relative_path):
        return path
    raise FileNotFoundError(f"Set {DATA_VARIABLE} to a folder that holds {relative_path}. {how_to_get}")


def fetch(relative_path: str, url: str, sha256: str, member: str | None = None) -> Path:
    """Return the file `relative_path` under `PYROGROVE_DATA`, or else download `url` once and verify its checksum.

    With `member`, `url` is a zip archive, and the checksum is of that file in it.
    """
    if path := find_local(relative_path):
        return path
    import pooch

    target = cache_folder() / relative_path
    try:
        if member is None:
            return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=target.name, path=target.parent))
        (unzipped,) = pooch.retrieve(url, None, Path(url).name, target.parent, pooch.Unzip([member]))
        if pooch.file_hash(unzipped) != sha256:
            raise ValueError(f"{unzipped} has another checksum. Delete it and its archive, and try again.")
        return Path(unzipped)
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        raise OSError(
            f"Could not download {url}: {error} To work offline, set {DATA_VARIABLE} to a folder that "
            f"holds {relative_path}."
        ) from error
