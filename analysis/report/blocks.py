"""The blocks that the report's sections are made of: text, caveats, figures and tables."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.likelihoods.outcome import central

SHOWN_ROWS = 15
_TINY_VOXEL = 0.1  # mm³
_THREE_DECIMALS = re.compile("r2|r_hat|gain|skill|accuracy|coverage|probability|stability|share|monte_carlo")
_HEADINGS = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "brier_skill": "Brier skill score",
    "r_hat": "R-hat",
    "ess_bulk": "effective sample size",
    "inclusion_probability": "posterior inclusion probability",
    "monte_carlo_error": "Monte Carlo standard error",
    "volume_mm3": "mm³",
    "area_mm2": "mm²",
    "gain": "model's gain",
    "low": "lower {} limit",
    "high": "upper {} limit",
    "verdict": "model is",
}


@dataclass(frozen=True)
class Picture:
    """A figure and its caption."""

    figure: Figure
    caption: str


@dataclass(frozen=True)
class Caveat:
    """A sentence that stands out."""

    text: str


@dataclass(frozen=True)
class Listing:
    """A table, with any intervals at `level`. A `folded` one opens on a click on its caption."""

    table: pd.DataFrame
    caption: str
    level: float = math.nan
    folded: bool = False

    @property
    def headings(self) -> list[str]:
        return [heading(name, self.level) for name in self.table]

    @cached_property
    def fixed(self) -> list[str]:
        """The columns that get three decimals: proportions, scores, and the peaks of tiny voxels."""
        table, names = self.table, set(self.table)
        fixed = [x for x in names if _THREE_DECIMALS.search(x) or (x in ("low", "high") and "gain" in names)]
        if {"volume_mm3", "voxels"} <= names and (table["volume_mm3"] < _TINY_VOXEL * table["voxels"]).any():
            fixed += [name for name in names if name.startswith("peak_")]
        return fixed


@dataclass(frozen=True)
class Fold:
    """Blocks that open on a click on their caption."""

    caption: str
    blocks: "list[Block]"


Block = str | Picture | Listing | Caveat | Fold
Sections = dict[str, list[Block]]  # by heading


def heading(name: str, level: float = math.nan) -> str:
    """Return what people call a column or a score. The limits of an interval name its `level`."""
    return _HEADINGS.get(name, "").format(percent(level)) or name.replace("_", " ")


def with_element_name(space: Space, table: pd.DataFrame) -> pd.DataFrame:
    """Rename a table's column `voxels` after the geometry's own elements, such as vertices."""
    return table.rename(columns={"voxels": space.geometry.noun[1]})


def long_listing(table: pd.DataFrame, caption: str, level: float = math.nan) -> list[Block]:
    """Return a table whose first rows are in view, and whose other rows open on a click."""
    blocks: list[Block] = [Listing(table.iloc[:SHOWN_ROWS], caption, level)] if len(table) else []
    if len(rest := table.iloc[SHOWN_ROWS:]):
        blocks.append(Listing(rest, f"{len(rest):,} more rows", level, folded=True))
    return blocks


def inline(table: pd.DataFrame, template: str) -> str:
    """Write a small table as text: each row's name, followed by the `template` filled with its values."""
    return "; ".join(f"{name} {template.format(**row)}" for name, row in table.iterrows())


def summarised(draws: xr.DataArray, name: str, level: float) -> pd.DataFrame:
    """Return each element's posterior mean in the column `name`, and its credible interval from `low` to `high`."""
    low, high = (limit.to_series() for limit in draws.quantile(central(level), SAMPLE_DIMS))
    return pd.DataFrame({name: draws.mean(SAMPLE_DIMS).to_series(), "low": low, "high": high})
