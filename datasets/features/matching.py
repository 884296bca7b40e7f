"""Aligning X, y and covariates by their ids. Inputs whose ids disagree are refused."""

import os
import re
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.features.identifiers import is_participant_id
from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.utils.findings import warn


def match_rows(X: Any, **others: Any) -> list[Any]:
    """Return the `others`, such as y and covariates, in the order of X's rows.

    Those without ids are taken to be in that order already.
    """
    for name, part in others.items():
        if isinstance(part, dict) and any(isinstance(column, pd.Series) for column in part.values()):
            part = others[name] = pd.DataFrame(part)
        if (order := _order("X", X, name, part)) is not None:
            warn(messages.matched_by_id(name))
            others[name] = as_pandas(part).iloc[order]
        elif isinstance(part, pd.Series | pd.DataFrame) and not _holds_ids(X):
            _check_file_names(X, name, _ids(part, part))
    for (first, one), (second, other) in combinations(others.items(), 2):
        if _order(first, one, second, other) is not None:
            raise ValueError(
                f"{first} and {second} have the same ids in different orders, and X has none that say which order is "
                "its own. Put both in the order of X, or give X as a series or data frame with those ids as its index."
            )
    return list(others.values())


def _order(first: str, one: Any, second: str, other: Any) -> np.ndarray | None:
    """Return the positions in `other` of the rows of `one`, or None if they correspond by position."""
    indexed = [isinstance(part, pd.Series | pd.DataFrame) for part in (one, other)]
    if not any(indexed):
        return None
    one, other = as_pandas(one), as_pandas(other)  # another library's frame may have the ids in a column
    if not all(isinstance(part, pd.Series | pd.DataFrame) for part in (one, other)):
        return None
    left, right = _ids(one, other), _ids(other, one)
    if left.equals(right):
        return None
    remedy = f"If the rows correspond by position, give {second} as an array (`.to_numpy()`) or the index of {first}."
    if _is_default(left) or _is_default(right):
        row_numbers = all(indexed) and _is_unnamed_number(left) and _is_unnamed_number(right)
        if row_numbers and set(left) == set(right):
            raise ValueError(
                f"{first} and {second} have the same row numbers in different orders: one was shuffled or sorted, and "
                f"the other was not, or its index was reset. To match them by number, pass "
                f"{second}.loc[{first}.index]. {remedy}"
            )
        return None
    own, given = _keys(left), _keys(right)
    if own.equals(given):
        return None
    if set(own) == set(given):
        if own.is_unique and given.is_unique:
            return given.get_indexer(own)
        repeated = own[own.duplicated()].append(given[given.duplicated()])[0]
        raise ValueError(
            f"The ids of {first} and {second} are not in the same order, and cannot be matched, since "
            f"{repeated} repeats. Index both by what tells their rows apart, such as the id and the visit. {remedy}"
        )
    if _unrelated(left, right, overlap=bool(own.isin(given).any())):
        return None
    has, lacks, ids = (first, second, own[~own.isin(given)])
    if not len(ids):
        has, lacks, ids = (second, first, given[~given.isin(own)])
    raise ValueError(
        f"{first} and {second} have different ids: {lacks} lacks {len(ids):,} of those in {has}, such as "
        f"{ids[0]}. Keep the rows that both have, and spell their ids alike. {remedy}"
    )


def _ids(part: Any, other: Any) -> pd.Index:
    """Return the ids of `part`: the index levels that `other` shares, a column with its ids, or else the index."""
    index, theirs = part.index, other.index
    if shared := sorted({*index.names} & {*theirs.names} - {None}, key=str):
        levels = [index.get_level_values(name) for name in shared]
        return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
    if isinstance(part, pd.DataFrame) and _is_unnamed_number(index):
        for name, kind in part.dtypes[~part.columns.duplicated(keep=False)].items():
            in_both = isinstance(other, pd.DataFrame) and name in other.columns
            if (
                name == theirs.name
                or (in_both and is_participant_id(str(name), len(part)) and part[name].is_unique)
                or (kind.kind == theirs.dtype.kind == "O" and set(map(str, part[name])) == set(theirs))
            ):
                return pd.Index(part[name])
    return index


def _keys(ids: pd.Index) -> pd.Index:
    """Write ids as text, in which 7, 7.0 and "7" are the same."""
    return pd.Index([re.sub(r"^(\d+)\.0$", r"\1", str(label).strip()) for label in ids], dtype=object)


def _is_unnamed_number(index: pd.Index) -> bool:
    """Return whether an index may be no more than row numbers."""
    return index.name is None and index.dtype.kind in "iu"


def _is_default(index: pd.Index) -> bool:
    return _is_unnamed_number(index) and index.equals(pd.RangeIndex(len(index)))


def _holds_ids(X: Any) -> bool:
    return isinstance(X, pd.Series | pd.DataFrame) and not _is_unnamed_number(X.index)


def _unrelated(left: pd.Index, right: pd.Index, overlap: bool) -> bool:
    """Return whether two indexes with different labels may still name the same rows, each in its own way."""
    if _is_unnamed_number(left) or _is_unnamed_number(right):
        return not overlap or len(left) != len(right) or _renumbered(left, right) or _renumbered(right, left)
    if overlap:
        return False
    digits = [[tuple(map(int, re.findall(r"\d+", key))) for key in _keys(ids)] for ids in (left, right)]
    if any(digits[0]) and sorted(digits[0]) == sorted(digits[1]):  # such as sub-01 and 1
        return digits[0] == digits[1]
    return list(left.names) != list(right.names) or left.inferred_type != right.inferred_type


def _renumbered(old: pd.Index, new: pd.Index) -> bool:
    """Return whether `new` could be `old` after rows were dropped and the index was reset, also in a later split."""
    if old.dtype.kind not in "iu" or not _is_unnamed_number(new):
        return False
    dropped = (old.to_numpy(np.int64) - new.to_numpy(np.int64))[new.argsort()]
    return bool((np.diff(dropped, prepend=0) >= 0).all())


def _check_file_names(X: Any, name: str, index: pd.Index) -> None:
    """Refuse paths that hold the ids of `index` in another order, as a sorted listing of a folder does."""
    paths = X.get("image") if isinstance(X, pd.DataFrame) else X
    listed = isinstance(paths, list | tuple | pd.Series | np.ndarray) and len(paths) == len(index)
    if _is_unnamed_number(index) or not (listed and all(isinstance(p, str | os.PathLike) for p in paths)):
        return
    ids = _keys(index).tolist()
    known, lengths = set(ids), set(map(len, ids))
    held = [known & _parts(os.fspath(path), lengths) for path in paths]
    everywhere = set.intersection(known, *held)  # such as a number in the folder's name
    if all(own in found for own, found in zip(ids, held, strict=True)):
        return
    named = [min(found - everywhere or found, default="") for found in held]
    if sorted(named) == sorted(ids):
        row = next(row for row, own in enumerate(ids) if own != named[row])
        raise ValueError(
            f"The images' paths hold the ids of {name} in another order: {list(paths)[row]} stands beside {ids[row]}. "
            "Build the paths from those ids, or give them as a series with their ids as its index. If the rows do "
            f"correspond by position, give {name} as an array, by `.to_numpy()`."
        )


def _parts(text: str, lengths: set[int]) -> set[str]:
    """Return the substrings of those lengths that cut no number in two."""
    cuts = {at for at in range(len(text) + 1) if not (0 < at < len(text) and text[at - 1 : at + 1].isdigit())}
    return {text[at : at + length] for at in cuts for length in lengths if at + length in cuts}
