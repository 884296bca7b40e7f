"""The formats whose columns have names and types: those of SPSS, Stata, SAS and Arrow.

Their libraries are slow to load, so each is imported only when such a file is read.
"""

import io
from pathlib import Path
from typing import Any

import pandas as pd

from pyrogrove.datasets.tables.cells import Levels, cell_text
from pyrogrove.datasets.tables.files import reading
from pyrogrove.datasets.tables.limits import check_room

ARROW = {".parquet": "Parquet", ".pq": "Parquet", ".feather": "Feather", ".arrow": "Feather"}
#: The program that writes each format, and the function of pyreadstat that reads it.
STATISTICAL = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_BYTES_PER_VALUE = 8  # in a file that does not declare its rows


def read_arrow(content: bytes, path: Path, suffix: str) -> pd.DataFrame:
    """Read a Parquet or Feather file. An index that pandas saved under a name becomes a column."""
    from pyarrow import dataset, py_buffer

    kind = ARROW[suffix]
    layout = dataset.ParquetFileFormat() if kind == "Parquet" else dataset.IpcFileFormat()
    with reading(path, f"{kind} file"):
        file = layout.make_fragment(py_buffer(content))
        rows, columns = file.count_rows(), len(file.physical_schema)
        unpacked = sum(group.total_byte_size for group in getattr(file, "row_groups", ()))
    check_room(path, characters=unpacked, cells=rows * columns, columns=columns)
    with reading(path, f"{kind} file"):
        frame = file.to_table().to_pandas(integer_object_nulls=True)
    return frame.reset_index([name for name in frame.index.names if name and name not in frame])


def read_statistical(
    content: bytes, path: Path, suffix: str
) -> tuple[pd.DataFrame, dict[str, Levels], dict[str, dict[str, str]]]:
    """Read an SPSS, Stata or SAS file. User-defined and tagged missing values become NaN.

    Returns the table with value labels in place of their codes, the levels of each column whose values all have labels,
    and the code of each label.
    """
    import pyreadstat

    kind, function = STATISTICAL[suffix]
    read = getattr(pyreadstat, function)
    with reading(path, f"{kind} file"):
        metadata = read(io.BytesIO(content), metadataonly=True)[1]
    columns = metadata.number_columns or 1
    rows = metadata.number_rows or len(content) // (_BYTES_PER_VALUE * columns)
    check_room(path, cells=rows * columns, columns=columns)
    with reading(path, f"{kind} file"):
        frame, metadata = read(io.BytesIO(content))
    labelled = _catalogue_labels(path, metadata) if kind == "SAS" else metadata.variable_value_labels
    levels, codes = {}, {}
    for name, given in labelled.items():
        labels = {code: cell_text(label) or cell_text(code) for code, label in given.items()}
        used = set(frame[name].dropna()) - {""}
        if used.isdisjoint(labels):
            continue
        frame[name] = frame[name].astype(object).map(lambda code, labels=labels: labels.get(code, code))
        same_type = sorted(code for code in labels if isinstance(code, str) == isinstance(min(used), str))
        codes[name] = {labels[code]: cell_text(code) for code in same_type if code in used}
        if used <= labels.keys():
            low, high = min(used), max(used)
            values = list(dict.fromkeys(labels[code] for code in same_type if low <= code <= high))
            unstated = None if len(values) > 2 and not isinstance(low, str) else False
            measures = {"ordinal": True, "nominal": False}
            levels[name] = Levels(values, measures.get(metadata.variable_measure.get(name), unstated))
    return frame, levels, codes


def _catalogue_labels(path: Path, metadata: Any) -> dict[str, dict[Any, str]]:
    """Read SAS's value labels, which it keeps in a catalogue file beside the data."""
    import pyreadstat

    for catalogue in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if catalogue.is_file():
            with reading(catalogue, "SAS catalogue"):
                formats = pyreadstat.read_sas7bcat(catalogue)[1].value_labels
            return {name: formats[own] for name, own in metadata.variable_to_label.items() if own in formats}
    return {}
