"""Power, false regions and the size of regions, against the number of participants."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter, StrMethodFormatter

from pyrogrove.analysis.plots.canvas import NotebookFigure

#: Each method's label, colour and marker, and the factor that moves it aside so that the intervals do not overlap.
_METHODS = {"model": ("model", "#b2182b", "o", 0.98), "t-tests": ("voxel-wise t-tests", "#2f7ab6", "s", 1.02)}


def size_unit(summary: pd.DataFrame) -> str:
    """Return the ending of the columns that give sizes most plainly."""
    return "ml" if "region_ml" in summary else "voxels"


def plot_power(summary: pd.DataFrame, target: float, noun: str) -> Figure:
    """Draw the rows of `PowerCurve.summary` at one false discovery rate. `noun` is what the voxels are called."""
    unit, sizes = size_unit(summary), sorted(summary["size"].unique())
    extent = f"Size of the region ({'ml' if unit == 'ml' else noun})"
    panels = {
        "power": ("Power", "_low", "_high", target, "target"),
        "false_share": (
            "False discovery proportion",
            "_low",
            "_high",
            summary["fdr"].iloc[0],
            "nominal rate",
        ),
        f"region_{unit}": (extent, "_q1", "_q3", summary[f"planted_{unit}"].iloc[0], "planted"),
    }
    panels = {name: panel for name, panel in panels.items() if summary[name].notna().any()}
    figure = NotebookFigure(figsize=(max(3.2 * len(panels), 4.5), 3.4), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (name, (title, low, high, reference, meaning)) in zip(row, panels.items(), strict=True):
        lines = []
        for method, (label, colour, marker, aside) in _METHODS.items():
            own = summary[summary["method"] == method]
            errors = own[name] - own[name + low], own[name + high] - own[name]
            style = {"color": colour, "marker": marker, "markersize": 4, "elinewidth": 1, "clip_on": False}
            lines.append(axes.errorbar(own["size"] * aside, own[name], errors, label=label, **style))
        axes.axhline(reference, color="0.45", linestyle="--", linewidth=1, zorder=0)
        axes.set_title(f"{title}\ndashed: {meaning}", fontsize=10, pad=10)
        axes.set(xscale="log", xlabel="Participants", xlim=(sizes[0] / 1.25, sizes[-1] * 1.25))
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
        if name.startswith("region"):
            spread = summary[[name + low, name + high, f"planted_{unit}"]]
            axes.set(yscale="log", ylim=(spread.min(axis=None) / 2, spread.max(axis=None) * 2))
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        else:
            axes.set_ylim(0, 1)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(handles=lines, loc="outside lower center", ncols=2, frameon=False)
    return figure
