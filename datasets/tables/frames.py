"""Data frames of any library as pandas's, so that all are matched by column name."""

from typing import Any

import narwhals as nw
import pandas as pd


def as_pandas(table: Any) -> Any:
    """Convert a polars, Arrow or other data frame or series to pandas. Anything else is returned as it is."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    if hasattr(table, "column_names") and hasattr(table, "__arrow_c_stream__"):  # also a single record batch
        table = nw.from_arrow(table, backend="pyarrow")
    wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        frame = pd.DataFrame({column.name: _series(column) for column in wrapped.iter_columns()})
        index = [name for name in frame if name.startswith("__index_level_")]  # Arrow's name for pandas's
        return frame.set_index(index).rename_axis([None] * len(index)) if index else frame
    return _series(wrapped) if isinstance(wrapped, nw.Series) else table


def _series(column: nw.Series[Any]) -> pd.Series:
    """Convert a column by way of numpy or a list, since polars would load Arrow for its own conversion."""
    name, kind = column.name or None, column.dtype
    if kind.is_integer() or kind.is_float() or kind.is_temporal():
        return pd.Series(column.to_numpy(), name=name)
    if column.implementation.is_pyarrow() and nw.is_ordered_categorical(column):
        return column.to_native().to_pandas().rename(name)  # narwhals would fill in the missing values
    if isinstance(kind, nw.Enum):
        return pd.Series(pd.Categorical(column.to_list(), kind.categories), name=name)
    return pd.Series(column.to_list(), name=name, dtype="category" if kind == nw.Categorical else None)
