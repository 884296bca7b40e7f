"""Bytes to text."""

from pathlib import Path

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, without its byte-order mark."""
    matches = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1.0)
    best = next((match for match in matches if "utf_8" in match.could_be_from_charset), matches.best())
    if best is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    return str(best).removeprefix("\ufeff")
