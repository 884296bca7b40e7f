"""Pictures of what a table's features add to predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyrogrove.analysis.plots.canvas import NotebookFigure, plain

_MOST_FEATURES = 15


def _panel(height: float) -> tuple[Figure, Axes]:
    figure = NotebookFigure((6, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_contributions(names: Sequence[str], parts: np.ndarray, sds: np.ndarray, outcome: str) -> Figure:
    """Draw the largest parts of one prediction, each with its standard deviation."""
    order = np.argsort(-np.abs(parts), kind="stable")[:_MOST_FEATURES][::-1]
    figure, axes = _panel(1 + 0.28 * len(order))
    colours = np.where(parts[order] > 0, "#d6604d", "#4393c3").tolist()
    axes.barh(np.arange(len(order)), parts[order], xerr=sds[order], color=colours)
    axes.set_yticks(np.arange(len(order)), [plain(names[at]) for at in order])
    axes.axvline(0, color="black", lw=0.8)
    axes.set_xlabel(f"Added to {plain(outcome, 60)}, ± one standard deviation")
    return figure


def plot_dependence(table: pd.DataFrame, feature: str, level: float) -> Figure:
    """Draw a partial dependence curve. `table` has the columns grid, mean, lower and upper, and perhaps class."""
    figure, axes = _panel(3.6)
    curves = list(table.groupby("class", sort=False)) if "class" in table else [("", table)]
    for at, (_, own) in enumerate(curves):
        if pd.api.types.is_numeric_dtype(own["grid"]):
            axes.plot(own["grid"], own["mean"], color=f"C{at}")
            axes.fill_between(own["grid"], own["lower"], own["upper"], color=f"C{at}", alpha=0.2, lw=0)
        else:
            places = np.arange(len(own)) + 0.4 * (at + 0.5) / len(curves) - 0.2
            axes.plot(places, own["mean"], "o", color=f"C{at}")
            axes.vlines(places, own["lower"], own["upper"], color=f"C{at}")
            axes.set_xticks(np.arange(len(own)), list(map(plain, own["grid"])), rotation=45 * (len(own) > 5))
    what = "probability" if "class" in table else "prediction"
    axes.set(xlabel=plain(feature), ylabel=f"Mean {what}, with its {100 * level:g}% interval")
    if "class" in table:
        axes.legend(axes.lines, [plain(label) for label, _ in curves], frameon=False)
    return figure
