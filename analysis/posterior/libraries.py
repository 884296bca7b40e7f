"""The package's one import of ArviZ. It takes seconds, so import this module inside the function that needs it.

On import, ArviZ 0.23 announces its successor and notes the date in a file of the user's cache folder. That fails in a
read-only home, and when two processes do it at once. So for the length of the import it gets a folder of its own.
"""

import warnings
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from platformdirs import user_cache_dir

__all__ = ["arviz"]


def _cache_folder(appname: str | None = None, *args: Any, **kwargs: Any) -> str:
    """Give ArviZ the private folder, while the libraries that it imports keep their usual folders."""
    return _private if appname == "arviz" else user_cache_dir(appname, *args, **kwargs)


with (
    TemporaryDirectory() as _private,
    patch("platformdirs.user_cache_dir", _cache_folder),
    warnings.catch_warnings(action="ignore"),
):
    import arviz
