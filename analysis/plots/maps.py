"""Pictures of maps in any geometry, and the one table that says how each kind of view is drawn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pyrogrove.analysis.plots import panels, slices, surfaces
from pyrogrove.analysis.plots.canvas import NotebookFigure
from pyrogrove.analysis.plots.panels import OUTSIDE, Panel, colour_scale
from pyrogrove.datasets.maskers.space import Space

_SURFACE_ZERO = "#f0f0f0"


@dataclass(frozen=True)
class Share:
    """A map of probabilities. It is drawn on their whole scale, so that weak evidence looks weak."""

    values: ArrayLike


def _tiles(count: int) -> Figure:
    columns = count if count <= 4 else 3
    rows = -(-count // columns)
    figure = NotebookFigure((3.5 * columns, 3.1 * rows), layout="constrained")
    for index in range(count):
        figure.add_subplot(rows, columns, index + 1)
    return figure


def _rows(count: int, height: float = 2.15) -> Figure:
    figure = NotebookFigure((10, height * count), layout="constrained")
    figure.subplots(count, 1)
    return figure


def _fixed_rows(count: int) -> Figure:
    """nilearn places its slices by hand, so no layout engine may move the axes from under them."""
    figure = NotebookFigure((10, 2.3 * count))
    for row in reversed(range(count)):
        figure.add_axes((0.01, (row + 0.03) / count, 0.88, 0.83 / count))
    return figure


@dataclass(frozen=True)
class Picture:
    """How one kind of view is drawn.

    `layout` makes a figure with so many axes, `split` turns a panel into those that are shown, and `paint` fills one
    axes. `bar_width` is the colour bar's share of the axes' width, and `zero` is the colour of zero. Anatomy has a
    figure of effects for print, which `paint_effects` draws in `effect_colours`, perhaps `on_background`.
    """

    paint: Callable[[Axes, Panel], None]
    layout: Callable[[int], Figure] = _rows
    bar_width: float | None = 0.012
    zero: str = "white"
    split: Callable[[Panel], list[Panel]] = lambda panel: [panel]
    paint_effects: Callable[..., None] | None = None
    effect_colours: Any = "RdBu_r"
    effect_rows: int = 1
    on_background: bool = False


_PICTURES = {
    "curve": Picture(panels.paint_curve, bar_width=None),
    "profiles": Picture(panels.paint_profiles, partial(_rows, height=3.2), split=panels.by_measure),
    "points": Picture(panels.paint_points, _tiles, bar_width=0.04),
    "image": Picture(panels.paint_image, _tiles, bar_width=0.04),
    "section": Picture(panels.paint_section, _tiles, bar_width=0.04),
    "slices": Picture(panels.paint_slices),
    "brain": Picture(
        slices.paint_brain,
        _fixed_rows,
        zero=OUTSIDE,
        paint_effects=slices.paint_brain_effects,
        effect_rows=2,
        on_background=True,
    ),
    "surface": Picture(
        surfaces.paint_surface,
        zero=_SURFACE_ZERO,
        paint_effects=surfaces.paint_surface_effects,
        effect_colours=panels.signed_colours(_SURFACE_ZERO),
    ),
}


def picture_of(space: Space) -> Picture:
    """Return how the maps of a space are drawn."""
    return _PICTURES[space.geometry.view()]


def plot_maps(maps: Mapping[str, ArrayLike | Share], space: Space, truth: ArrayLike | None = None) -> Figure:
    """Draw one panel, or one row of slices, for each map and each of a subject's images.

    Signed maps are red above zero and blue below. Volumes are cut where the truth, or else the maps, are strongest,
    with the same cuts in every row.

    Parameters
    ----------
    maps : mapping of str to array-like or Share
        The maps in the shape of `space.mask`, under their titles.
    space : Space
        Where the voxels lie.
    truth : array-like of bool or None, default=None
        A region to outline in green.

    Returns
    -------
    matplotlib.figure.Figure
        It is not registered with pyplot: save it with `savefig`, or leave it as the last value of a notebook's cell.
    """
    if not maps:
        raise ValueError("Give at least one map to plot.")
    picture, layers = picture_of(space), space.layers
    truth = np.zeros_like(space.mask) if truth is None else np.asarray(truth, bool)
    truths = _by_layer("truth", truth, space)
    arrays = {title: _by_layer(title, given, space) for title, given in maps.items()}
    focus = {x: _focus([each[x] for each in arrays.values()], truths[x], layers[x]) for x in layers}
    shown = []
    for title, given in maps.items():
        for name, layer in layers.items():
            values, heading = arrays[title][name], f"{title}: {name}" if name else title
            colours = colour_scale(values, picture.zero, share=isinstance(given, Share))
            shown += picture.split(Panel(heading, values, colours, layer, truths[name], focus[name]))
    figure = picture.layout(len(shown))
    for axes, panel in zip(figure.axes, shown, strict=True):
        axes.set_title(panel.title, fontsize=11, parse_math=False)
        picture.paint(axes, panel)
        if picture.bar_width:
            bar = axes.inset_axes((1.02, 0.1, picture.bar_width, 0.8))
            figure.colorbar(panel.colours, bar)
            if panel.values.dtype == bool:
                bar.set_yticks([0.25, 0.75], ["no", "yes"])
            elif np.issubdtype(panel.values.dtype, np.integer):
                bar.locator_params("y", integer=True)
    return figure


def _by_layer(title: str, given: ArrayLike | Share, space: Space) -> dict[str, np.ndarray]:
    array = np.asarray(given.values if isinstance(given, Share) else given)
    if array.shape != space.mask.shape:
        raise ValueError(f"{title!r} has the shape {array.shape}, but the images have {space.mask.shape}.")
    return space.by_layer(array)


def _focus(maps: list[np.ndarray], truth: np.ndarray, space: Space) -> np.ndarray:
    """Return how much each voxel deserves to be shown."""
    numbers = (np.nan_to_num(values.astype(float)) for values in maps)
    return 1e-6 * space.mask + sum((x / (np.abs(x).max() or 1)) ** 4 for x in numbers) + len(maps) * truth
