"""Data frames as the report's tables, with headings for people."""

import re

import pandas as pd
import xarray as xr

from pyrogrove.analysis.report.page import Block, Listing
from pyrogrove.datasets.geometry.space import Space

SHOWN_ROWS = 15
_TINY_VOXEL = 0.1  # mm³
_SHARE = re.compile("r2|r_hat|gain|skill|accuracy|coverage|probability|stability|share|monte_carlo")
_HEADINGS = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "brier_skill": "Brier skill",
    "r_hat": "R-hat",
    "ess_bulk": "effective draws",
    "volume_mm3": "mm³",
    "area_mm2": "mm²",
    "gain": "model's gain",
    "low": "95% from",
    "high": "to",
    "lower": "95% from",
    "upper": "to",
    "verdict": "model is",
}


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_words_of(space: Space, table: pd.DataFrame) -> pd.DataFrame:
    """A table of places, whose column `voxels` is named for what this geometry has."""
    return table.rename(columns={"voxels": space.geometry.noun[1]})


def listing(table: pd.DataFrame, caption: str, *, folded: bool = False) -> Listing:
    """The whole table. Shares and scores get three decimals, and so do peaks among tiny voxels."""
    headings = {name: _HEADINGS.get(name, name.replace("_", " ")) for name in table}
    shares = [name for name in table if _SHARE.search(name) or (name in ("low", "high") and "gain" in table)]
    if {"volume_mm3", "voxels"} <= set(table) and (table["volume_mm3"] < _TINY_VOXEL * table["voxels"]).any():
        shares += [name for name in table if name.startswith("peak_")]
    return Listing(table.rename(columns=headings), caption, folded, tuple(headings[name] for name in shares))


def long_listing(table: pd.DataFrame, caption: str) -> list[Block]:
    """The first rows in view, and the rest a click away."""
    rest = table.iloc[SHOWN_ROWS:]
    first = [listing(table.iloc[:SHOWN_ROWS], caption)] if len(table) else []
    return [*first, *([listing(rest, f"{len(rest):,} more rows", folded=True)] if len(rest) else [])]


def summarised(draws: xr.DataArray, name: str) -> pd.DataFrame:
    """Each element's posterior mean, under that `name`, and its 95% interval from `low` to `high`."""
    over = ("chain", "draw")
    columns = {
        name: draws.mean(over),
        "low": draws.quantile(0.025, over),
        "high": draws.quantile(0.975, over),
    }
    return pd.DataFrame({name: values.to_series() for name, values in columns.items()})
