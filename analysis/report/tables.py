"""Data frames as the report's tables, with headings for people."""

import math
import re

import pandas as pd
import xarray as xr

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.report.page import Block, Listing
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.models.likelihoods.outcome import central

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
    "low": "{} from",
    "high": "to",
    "lower": "{} from",
    "upper": "to",
    "verdict": "model is",
}


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_words_of(space: Space, table: pd.DataFrame) -> pd.DataFrame:
    """A table of places, whose column `voxels` is named for what this geometry has."""
    return table.rename(columns={"voxels": space.geometry.noun[1]})


def listing(table: pd.DataFrame, caption: str, level: float = math.nan, *, folded: bool = False) -> Listing:
    """The whole table, with any intervals at `level`. Shares, scores and peaks among tiny voxels get three decimals."""
    headings = {
        name: _HEADINGS.get(name, "").format(percent(level)) or name.replace("_", " ") for name in table
    }
    shares = [name for name in table if _SHARE.search(name) or (name in ("low", "high") and "gain" in table)]
    if {"volume_mm3", "voxels"} <= set(table) and (table["volume_mm3"] < _TINY_VOXEL * table["voxels"]).any():
        shares += [name for name in table if name.startswith("peak_")]
    return Listing(table.rename(columns=headings), caption, folded, tuple(headings[name] for name in shares))


def long_listing(table: pd.DataFrame, caption: str, level: float = math.nan) -> list[Block]:
    """The first rows in view, and the rest a click away."""
    rest = table.iloc[SHOWN_ROWS:]
    first = [listing(table.iloc[:SHOWN_ROWS], caption, level)] if len(table) else []
    return [*first, *([listing(rest, f"{len(rest):,} more rows", level, folded=True)] if len(rest) else [])]


def summarised(draws: xr.DataArray, name: str, level: float) -> pd.DataFrame:
    """Each element's posterior mean, under that `name`, and its interval from `low` to `high`."""
    over, (low, high) = ("chain", "draw"), central(level)
    columns = {name: draws.mean(over), "low": draws.quantile(low, over), "high": draws.quantile(high, over)}
    return pd.DataFrame({name: values.to_series() for name, values in columns.items()})
