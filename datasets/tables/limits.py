"""How large a table may be. Each limit is checked before the memory is taken."""

from pathlib import Path

from pyrogrove.utils.memory import available_memory

MOST_COLUMNS = 500_000
MOST_LEVELS = 5_000
_BYTES_PER_CELL = 150  # its text as a Python object, its places in lists, and its number
_BYTES_PER_COLUMN = 1_500
_BYTES_PER_LINE = 700
_BYTES_PER_CHARACTER = 8
BYTES_PER_NUMBER = 40  # a float64 and the working copies of it


def check_room(path: Path, *, characters: int = 0, cells: int = 0, columns: int = 0, lines: int = 0) -> None:
    """Refuse a file that has too many columns, or whose text would not fit in memory."""
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"{path} has {columns:,} columns, and at most {MOST_COLUMNS:,} are read. Keep those that you need, or "
            "give the values to an estimator as an array."
        )
    needed = _BYTES_PER_CHARACTER * characters + _BYTES_PER_CELL * cells
    needed += _BYTES_PER_COLUMN * columns + _BYTES_PER_LINE * lines
    if needed > (free := available_memory()):
        size = f"{cells:,} cells" if cells else f"{characters:,} bytes"
        raise MemoryError(
            f"Reading the {size} of {path} needs about {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB is free. "
            "Delete the rows and columns that you do not need, also empty ones."
        )


def check_levels(levels: int, label: str) -> None:
    if levels > MOST_LEVELS:
        raise ValueError(
            f"{label} has {levels:,} levels, and at most {MOST_LEVELS:,} are encoded. Merge its rare levels, or "
            "leave it out (on the command line: --exclude)."
        )


def check_encoded(rows: int, columns: int, widest: str, levels: int) -> None:
    """Refuse a matrix that would not fit in memory, and blame the factor `widest` if it makes half the columns."""
    if (needed := BYTES_PER_NUMBER * rows * columns) > (free := available_memory()):
        remedy = f"{widest} has {levels:,} levels: merge its rare ones, or leave it out."
        raise MemoryError(
            f"{rows:,} rows of {columns:,} encoded columns need about {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB "
            f"is free. {remedy if 2 * levels >= columns else 'Use fewer rows or columns.'}"
        )
