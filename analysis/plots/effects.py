"""A forest plot of regions' effects in several groups or on several outcomes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pyrogrove.analysis.plots.canvas import NotebookFigure, plain


def plot_effects(
    effects: Mapping[str, pd.DataFrame], differences: Mapping[str, pd.DataFrame], unit: str
) -> Figure:
    """Draw `effects` beside their `differences`. Each has `effect`, `lower` and `upper`, for the same regions."""
    names = next(iter(effects.values())).index
    series = max(len(effects), len(differences))
    figure = NotebookFigure((9, 1.6 + len(names) * (0.16 + 0.1 * series)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, tables, title, first in zip(
        panels, (effects, differences), ("Effect", "Difference"), (0, len(effects)), strict=True
    ):
        for at, table in enumerate(tables.values()):
            places = np.arange(len(names)) + 0.7 * ((at + 0.5) / len(tables) - 0.5)
            axes.hlines(places, table["lower"], table["upper"], color=f"C{first + at}")
            axes.plot(table["effect"], places, "o", color=f"C{first + at}", ms=4)
        axes.axvline(0, color="black", lw=0.8)
        axes.set_xlabel(f"{title} ({plain(unit, 60)})")
        axes.spines[["top", "right"]].set_visible(False)
        labels = [plain(name, 60) for name in tables]
        axes.legend(
            axes.lines[:-1], labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False
        )
    panels[0].set_yticks(np.arange(len(names)), list(map(plain, names)))
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    return figure
