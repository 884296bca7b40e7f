"""Decode text files in the encodings that spreadsheets and editors write."""

from pathlib import Path

from bs4 import UnicodeDammit


def read_text(path: Path) -> str:
    return decode(path.read_bytes(), path)


def decode(content: bytes, path: Path, hint: str = "") -> str:
    """Decode a file in UTF-8, Windows-1252, or the Unicode encoding that its byte-order mark names.

    Any other encoding is refused, since a guess could change labels unnoticed. `hint` ends that error.
    """
    read = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = read.unicode_markup
    known = str(read.original_encoding).startswith(("utf-", "windows-1252"))
    if text is None or "\0" in text or (text and (read.contains_replacement_characters or not known)):
        raise ValueError(
            f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark, or it holds NUL "
            f"characters. Save it as CSV UTF-8.{hint}"
        )
    return text
