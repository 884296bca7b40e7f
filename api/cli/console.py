"""Progress messages of the commands. They go to standard error, so that standard output holds only results."""

import sys
from collections.abc import Iterable

import pandas as pd


def tell(text: str) -> None:
    print(text, file=sys.stderr)


def tell_rows(used: int, left_out: pd.DataFrame, notes: Iterable[str], full_list: str | None = None) -> None:
    """Report how a table was read. If the file `full_list` names all excluded rows, only the first few are printed."""
    tell(f"The command uses {used:,} of the table's {used + len(left_out):,} rows.")
    for reason, ids in left_out.groupby("reason")["id"]:
        shown = ids.iloc[:8] if full_list else ids
        more = f", ...; {full_list} lists them all" if len(shown) < len(ids) else ""
        tell(f"It excludes {len(ids):,} with {reason}: {', '.join(shown)}{more}.")
    for note in notes:
        tell(note)
