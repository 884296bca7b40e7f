"""The calibration plot of a second cohort, in which no point or step is a single row."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from scipy import stats

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.plots.canvas import NotebookFigure, plain
from pyrogrove.analysis.recalibration import Logistic, Recalibration
from pyrogrove.analysis.subgroups import FEWEST_PEOPLE

_BLUE, _RED, _GREY = "#2166ac", "#b2182b", "#777777"
_MOST_COLUMNS, _MOST_PANELS = 3, 12


def plot_calibration(
    panels: dict[str, tuple[Recalibration, pd.DataFrame, pd.DataFrame]],
    level: float,
    surviving: pd.DataFrame | None,
) -> Figure:
    """Draw each named regression with its curve and its coefficients, and any predicted `surviving` curves."""
    count = min(len(panels), _MOST_PANELS) + (surviving is not None)
    columns = min(count, _MOST_COLUMNS)
    rows = -(-count // columns)
    figure = NotebookFigure((max(4.4 * columns, 5.4), 5.2 * rows), layout="constrained")
    grid = [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
    for axes, (name, parts) in zip(grid, panels.items(), strict=False):
        _calibration(axes, name, *parts, level)
    if surviving is not None:
        _survival(grid[-1], next(iter(panels.values()))[0], surviving)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_box_aspect(1)
    return figure


def _calibration(
    axes: Axes, name: str, fit: Recalibration, curve: pd.DataFrame, line: pd.DataFrame, level: float
) -> None:
    shown = curve[["predicted", "observed"] if fit.logarithmic else ["predicted", "low", "high"]].to_numpy()
    ends = np.array([np.nanmin(shown), np.nanmax(shown)])
    if isinstance(fit, Logistic):
        x = np.linspace(0, min(1, 1.15 * ends[1]), 200)
    else:
        margin = 0.5 if fit.logarithmic else 0.08 * np.ptp(ends) or 1
        first, last = fit.link(ends)
        x = fit.unlink(np.linspace(first - margin, last + margin, 200))
    slope, intercept = line.loc[["slope", "intercept"], "estimate"]
    axes.plot(x, x, color=_GREY, ls="--", lw=1, label="perfect calibration")
    if np.isfinite(slope):
        axes.plot(x, fit.unlink(intercept + slope * fit.link(x)), color=_RED, label="calibration line")
    axes.vlines(curve["predicted"], curve["low"], curve["high"], color=_BLUE, lw=1)
    label = f"about {curve['rows'].median():.0f} rows each"
    axes.plot(curve["predicted"], curve["observed"], "o", color=_BLUE, ms=5, label=label, clip_on=False)
    if fit.logarithmic:
        axes.set(xscale="log", yscale="log")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if x[-1] < 300 * x[0] else (1,)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    axes.set(xlim=x[[0, -1]], ylim=x[[0, -1]], xlabel=f"predicted {fit.quantity}")
    axes.set_ylabel("observed proportion" if isinstance(fit, Logistic) else f"observed {fit.quantity}")
    lines = [f"Calibration of {'class ' * isinstance(fit, Logistic)}{plain(name)}"]
    for term, (estimate, low, high) in line.loc[["slope", "intercept"]].iterrows():
        limits = f" ({percent(level)} CI {low:z.2f} to {high:z.2f})" * bool(np.isfinite(low))
        lines.append(
            f"{term} {estimate:z.2f}{limits}" if np.isfinite(estimate) else f"no {term} can be estimated"
        )
    axes.set_title("\n".join([lines[0], *(text.replace("-", "−") for text in lines[1:])]), fontsize=10)
    axes.legend(frameon=False, fontsize=9)


def _survival(axes: Axes, fit: Recalibration, surviving: pd.DataFrame) -> None:
    """Draw the mean predicted curve of each third of the rows, and its Kaplan–Meier estimate at the same times."""
    times, order = surviving.columns.to_numpy(float), np.argsort(fit.predicted, kind="stable")
    thirds = {"shortest third": _RED, "middle third": _GREY, "longest third": _BLUE}
    colours = thirds if len(order) >= 3 * FEWEST_PEOPLE else {"all rows": _BLUE}
    for rows, (name, colour) in zip(np.array_split(order, len(colours)), colours.items(), strict=True):
        y = fit.observed[rows]
        estimate = stats.ecdf(stats.CensoredData.right_censored(np.abs(y), y < 0)).sf
        followed = times[times <= np.abs(y).max()]
        axes.plot(times, surviving.iloc[rows].mean(), color=colour, label=name)
        axes.plot(followed, estimate.evaluate(followed), "o", color=colour, ms=3)
    axes.set(xlabel="time", ylabel="proportion without an event", xlim=(0, None), ylim=(0, 1.03))
    axes.set_title(
        "Survival by predicted time\nlines are predicted\npoints are Kaplan–Meier estimates", fontsize=10
    )
    axes.legend(frameon=False, fontsize=9)
