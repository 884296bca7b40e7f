"""Power, false regions and the size of regions against the number of participants."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from pyrogrove.utils.writing import check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyrogrove.analysis.report.planning import Plan

_NEEDED = ("size", "method", "fdr", "regions", "false_regions", "region_voxels", "r2", "participants")


@dataclass(frozen=True, eq=False, repr=False)
class PowerCurve:
    """The summary, plot and report of `check_calibration(..., sizes=...)`.

    Parameters
    ----------
    table : DataFrame
        What `check_calibration` returned, or the file `repeats.csv` of `pyrogrove plan` as pandas reads it.
    target : float, default=0.8
        The power that counts as enough.
    level : float, default=0.95
        The level of the confidence intervals.
    """

    table: pd.DataFrame
    target: float = 0.8
    level: float = 0.95

    def __post_init__(self) -> None:
        if lacking := [name for name in _NEEDED if name not in self.table]:
            raise ValueError(f"The table has no column {lacking[0]!r}. Give `sizes` to check_calibration.")
        if self.table["r2"].nunique() != 1:
            raise ValueError("The table must hold the repeats of one r2. Make a curve for each.")
        if not (0 < self.target < 1 and 0 < self.level < 1):
            raise ValueError(
                f"target and level must lie between 0 and 1; got {self.target} and {self.level}."
            )

    def __repr__(self) -> str:
        return f"<Power at {', '.join(map(str, np.unique(self.table['size'])))} participants>"

    def summary(self) -> pd.DataFrame:
        """Summarise the repeats at each size.

        Returns
        -------
        DataFrame
            One row for each `fdr`, `method` and `size`, with the number of `repeats` and these columns:

            - `power` is the proportion of repeats in which a region overlapped the planted one. Its Clopper–Pearson
              interval runs from `power_low` to `power_high`. They are NaN if no effect was planted.
            - `false_share` is the mean false discovery proportion of the regions, which is 0 in a repeat without
              any. Its interval, from `false_share_low` to `false_share_high`, is that of a count of the same mean,
              and so is conservative. `regions` and `false_regions` are the totals over the repeats.
            - `region_voxels` is the median size of the regions that overlap the planted one, with the quartiles of
              the repeats in `region_voxels_q1` and `region_voxels_q3`. `planted_voxels` is the planted region's
              median size. The same four with `ml` are in millilitres, if voxels have a volume.
        """
        table = self.table
        by = table.assign(
            hit=(table["regions"] > table["false_regions"]).astype(float).where(table["r2"] > 0),
            false=table["false_regions"] / table["regions"].clip(lower=1),
        ).groupby(["fdr", "method", "size"])
        columns = {"repeats": by.size()}
        for name, mean in (("power", by["hit"].mean()), ("false_share", by["false"].mean())):
            low, high = _clopper_pearson(mean, by.size(), self.level)
            columns |= {name: mean, f"{name}_low": low, f"{name}_high": high}
        columns |= {name: by[name].sum() for name in ("regions", "false_regions")}
        for unit in ("voxels", "ml") if "region_ml" in table else ("voxels",):
            for ending, quantile in (("", 0.5), ("_q1", 0.25), ("_q3", 0.75)):
                columns[f"region_{unit}{ending}"] = by[f"region_{unit}"].quantile(quantile)
            columns[f"planted_{unit}"] = by[f"planted_{unit}"].median()
        return pd.DataFrame(columns).reset_index()

    def plot(self, fdr: float | None = None) -> "Figure":
        """Plot power, false regions and the size of regions against the number of participants.

        Parameters
        ----------
        fdr : float, default=None
            Which of the table's false discovery rates to show. None takes the first.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, whose `savefig` writes PDF, SVG or PNG.
        """
        from pyrogrove.analysis.plots.power import plot_power  # it imports matplotlib, which is slow

        return plot_power(self._summary_at(fdr), self.target, self.table.attrs.get("noun", "voxels"))

    def report(self, path: str | os.PathLike[str], fdr: float | None = None) -> Path:
        """Write a page that says whether there were enough participants, with the plot, the table and the methods.

        Parameters
        ----------
        path : str or path
            The HTML file to write. It names no participant.
        fdr : float, default=None
            Which of the table's false discovery rates to show. None takes the first.

        Returns
        -------
        pathlib.Path
            The file.
        """
        from pyrogrove.analysis.report.planning import write_plan  # it imports matplotlib

        path = check_writable(path)
        write_plan(path, self._plan(fdr))
        return path

    def _plan(self, fdr: float | None = None) -> "Plan":
        from pyrogrove.analysis.report.planning import Plan

        return Plan.of(self.table, self._summary_at(fdr), self.target, self.level)

    def _summary_at(self, fdr: float | None) -> pd.DataFrame:
        summary, rates = self.summary(), self.table["fdr"].unique().tolist()
        if fdr is not None and fdr not in rates:
            raise ValueError(f"The table has no repeats at fdr={fdr!r}, but at {rates}.")
        return summary[summary["fdr"] == (rates[0] if fdr is None else fdr)]


def _clopper_pearson(mean: pd.Series, count: pd.Series, level: float) -> tuple[pd.Series, pd.Series]:
    """Return the exact binomial limits of proportions, for successes that need not be whole numbers."""
    tail, hits = (1 - level) / 2, mean * count
    low = special.betaincinv(hits, count - hits + 1, tail).mask(mean == 0, 0.0)
    return low, special.betaincinv(hits + 1, count - hits, 1 - tail).mask(mean == 1, 1.0)
