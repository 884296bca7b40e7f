"""The formats whose columns have names and types: those of SPSS, Stata, SAS and Arrow."""

import io
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyreadstat
from pyarrow import dataset

from pyrogrove.datasets.tables.cells import Levels, spell
from pyrogrove.datasets.tables.files import reading
from pyrogrove.datasets.tables.limits import check_shape

ARROW = {
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", dataset.ParquetFileFormat)),
    **dict.fromkeys((".feather", ".arrow"), ("Feather", dataset.IpcFileFormat)),
}
STATISTICAL: dict[str, tuple[str, Any]] = {
    ".sav": ("SPSS", pyreadstat.read_sav),
    ".zsav": ("SPSS", pyreadstat.read_sav),
    ".por": ("SPSS", pyreadstat.read_por),
    ".dta": ("Stata", pyreadstat.read_dta),
    ".sas7bdat": ("SAS", pyreadstat.read_sas7bdat),
    ".xpt": ("SAS", pyreadstat.read_xport),
}
_BYTES_A_VALUE = 8  # in a file that does not declare its rows


def read_arrow(content: bytes, path: Path, suffix: str) -> pd.DataFrame:
    """An index that pandas saved under a name is a column."""
    kind, layout = ARROW[suffix]
    with reading(path, f"{kind} file"):
        file = layout().make_fragment(pa.py_buffer(content))
        shape = file.count_rows(), len(file.physical_schema)
        unpacked = sum(group.total_byte_size for group in getattr(file, "row_groups", ()))
    check_shape(path, *shape, unpacked)
    with reading(path, f"{kind} file"):
        frame = file.to_table().to_pandas(integer_object_nulls=True)
    return frame.reset_index([name for name in frame.index.names if name and name not in frame])


def read_statistical(
    content: bytes, path: Path, suffix: str
) -> tuple[pd.DataFrame, dict[str, Levels], dict[str, dict[str, str]]]:
    """The table with value labels in place of their codes, its wholly labelled columns' levels, and the labels' codes.

    User-defined and tagged missing values are missing.
    """
    kind, read = STATISTICAL[suffix]
    with reading(path, f"{kind} file"):
        about = read(io.BytesIO(content), metadataonly=True)[1]
    columns = about.number_columns or 1
    rows = about.number_rows or len(content) // (_BYTES_A_VALUE * columns)
    check_shape(path, rows, columns)
    with reading(path, f"{kind} file"):
        frame, about = read(io.BytesIO(content))
    labelled = _catalogue_labels(path, about) if kind == "SAS" else about.variable_value_labels
    levels, codes = {}, {}
    for name, given in labelled.items():
        labels = {code: spell(label) or spell(code) for code, label in given.items()}
        used = set(frame[name].dropna()) - {""}
        if used.isdisjoint(labels):
            continue
        frame[name] = frame[name].astype(object).map(lambda code, labels=labels: labels.get(code, code))
        same_type = sorted(code for code in labels if isinstance(code, str) == isinstance(min(used), str))
        codes[name] = {labels[code]: spell(code) for code in same_type if code in used}
        if used <= labels.keys():
            low, high = min(used), max(used)
            values = list(dict.fromkeys(labels[code] for code in same_type if low <= code <= high))
            unstated = None if len(values) > 2 and not isinstance(low, str) else False
            measures = {"ordinal": True, "nominal": False}
            levels[name] = Levels(values, measures.get(about.variable_measure.get(name), unstated))
    return frame, levels, codes


def _catalogue_labels(path: Path, about: Any) -> dict[str, dict[Any, str]]:
    """SAS keeps its value labels in a file of their own."""
    for catalogue in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if catalogue.is_file():
            with reading(catalogue, "SAS catalogue"):
                formats = pyreadstat.read_sas7bcat(catalogue)[1].value_labels
            return {name: formats[own] for name, own in about.variable_to_label.items() if own in formats}
    return {}
