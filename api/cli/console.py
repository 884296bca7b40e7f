"""What the commands say on the way, which goes to standard error."""

import sys

import pandas as pd


def tell(text: str) -> None:
    print(text, file=sys.stderr)


def tell_rows(left_out: pd.DataFrame, used: int, ending: str, most: int = 8) -> None:
    tell(f"Using {used:,} of {used + len(left_out):,} rows.")
    for reason, ids in left_out.groupby("reason")["id"]:
        more = f", ...{ending}" if len(ids) > most else ""
        tell(f"Left out {len(ids):,} with {reason}: {', '.join(ids.iloc[:most])}{more}.")
