"""One map ready to be drawn, and the painters of curves, profiles, points and plain images."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from pyrogrove.datasets.maskers.space import Space

TRUTH, OUTSIDE = "#00a050", "#d9d9d9"
HALO = [patheffects.withStroke(linewidth=1.8, foreground="white")]
_SELECTED = "#b2182b"
_COOL, _WARM = ("#053061", "#2f7ab6", "#92c5de"), ("#f4a582", "#cb4a42", "#67001f")
_SLICES, _LABELLED_CURVES = 6, 8
_MOST_MEASURES = 8
_OTHER_UNITS = 10  # measures whose largest values differ by this factor get colour scales of their own


class Outline(NamedTuple):
    """A region to be outlined. If it has a `number`, that is written at its `peak`, which is a flat index."""

    mask: np.ndarray
    colour: str
    number: int | None = None
    peak: int = 0


@dataclass(frozen=True)
class Panel:
    """A map of one of a subject's images. `truth` is outlined, and slices are cut where `focus` is largest."""

    title: str
    values: np.ndarray
    colours: Any  # a ScalarMappable
    space: Space
    truth: np.ndarray
    focus: np.ndarray

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.nan_to_num(self.values.astype(float))

    @property
    def planes(self) -> list[np.ndarray]:
        """The numbers, the mask and the truth, without axes of length one."""
        return [array.squeeze() for array in (self.numbers, self.space.mask, self.truth)]


def signed_colours(zero: str) -> LinearSegmentedColormap:
    """Return a colour map from blue, through the colour of `zero`, to red."""
    return LinearSegmentedColormap.from_list("signed", [*_COOL, zero, *_WARM])


def colour_scale(values: np.ndarray, zero: str = "white", *, share: bool = False) -> ScalarMappable:
    """Return the colours of a boolean, signed or positive map. A `share` keeps the whole scale from 0 to 1."""
    if values.dtype == bool:
        return ScalarMappable(Normalize(0, 1), ListedColormap([zero, _SELECTED]))
    numbers = np.nan_to_num(values.astype(float))
    top = float(np.abs(numbers).max()) or 1.0
    if numbers.min() < 0:
        return ScalarMappable(Normalize(-top, top), signed_colours(zero))
    colours = LinearSegmentedColormap.from_list("positive", [zero, *_WARM])
    return ScalarMappable(Normalize(0, 1 if share else top), colours)


def by_measure(panel: Panel) -> list[Panel]:
    """Split profiles into a panel for each measure, if their units differ so much that one scale would hide some."""
    numbers = panel.numbers
    tops = np.abs(numbers).reshape(len(numbers), -1).max(1)
    alike = tops.max() <= _OTHER_UNITS * tops[tops > 0].min(initial=np.inf)
    if numbers.ndim < 3 or len(tops) > _MOST_MEASURES or panel.colours.norm.vmax == 1 or alike:
        return [panel]
    panels = []
    for at, values in enumerate(numbers):
        title = f"{panel.title}: measure {at}"
        space = Space(panel.space.mask[at])
        panels.append(Panel(title, values, colour_scale(values), space, panel.truth[at], panel.focus[at]))
    return panels


def strongest_slices(focus: np.ndarray, inside: np.ndarray) -> list[int]:
    """Return the slices along the last axis that have the most `focus`, kept apart from each other."""
    weight, used = focus.sum((0, 1)), np.asarray(inside.any((0, 1)))
    gap = max(1, int(used.sum()) // (2 * _SLICES))
    cuts: list[int] = []
    for index in np.argsort(-weight, kind="stable"):
        if used[index] and all(abs(index - cut) >= gap for cut in cuts):
            cuts.append(int(index))
    return sorted(cuts[:_SLICES])


def paint_curve(axes: Axes, panel: Panel) -> None:
    values = np.where(panel.space.mask, panel.numbers, np.nan).ravel()
    position = (panel.space.geometry.positions() / panel.space.spacing).sum(1)  # only one axis varies
    order = np.argsort(position)
    axes.plot(position[order], values[order], color=_SELECTED, drawstyle="steps-mid")
    truth, full_height = panel.truth.ravel()[order], axes.get_xaxis_transform()
    axes.fill_between(position[order], 0, 1, where=truth, transform=full_height, color=TRUTH, alpha=0.2, lw=0)
    low, high = panel.colours.get_clim()
    axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def paint_profiles(axes: Axes, panel: Panel) -> None:
    """Draw a row for each curve, labelled by its place in the array, and a line between the measures."""
    *leading, nodes = panel.space.mask.shape
    _paint_plane(axes, panel, [plane.reshape(-1, nodes) for plane in panel.planes], "auto")
    curves = panel.values.size // nodes
    each, step = leading[-1] if leading else 1, -(-curves // _LABELLED_CURVES)
    places = {row: place for row, place in enumerate(np.ndindex(*leading)) if row % each % step == 0}
    shown = list(places)[:: -(-len(places) // (2 * _LABELLED_CURVES))]
    axes.set_yticks(shown, [", ".join(map(str, places[row])) for row in shown])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="node", ylabel="measure, curve" if len(leading) > 1 else "curve")
    for row in range(each, curves, each):
        axes.axhline(row - 0.5, color="black", lw=0.8)


def paint_points(axes: Axes, panel: Panel) -> None:
    """Draw the points at their first two coordinates, with the strongest on top."""
    mask, colours = panel.space.mask, panel.colours
    values = panel.numbers[mask]
    order = np.argsort(np.abs(values))
    edges = np.where(panel.truth[mask][order], TRUTH, OUTSIDE).tolist()
    size = float(np.clip(12000 / len(values), 2, 60))
    x, y = panel.space.geometry.positions()[order, :2].T
    axes.scatter(x, y, size, values[order], cmap=colours.cmap, norm=colours.norm, edgecolors=edges, lw=0.8)
    axes.set_aspect("equal")


def paint_image(axes: Axes, panel: Panel) -> None:
    height, width = np.compress(np.array(panel.values.shape) > 1, panel.space.spacing)
    _paint_plane(axes, panel, panel.planes, height / width)


def paint_section(axes: Axes, panel: Panel) -> None:
    """Draw a single slice of a brain, so that its right, front and top point to the right or upward."""
    steps = np.asarray(panel.space.affine)[:3, np.flatnonzero(np.array(panel.values.shape) > 1)]
    height, width = np.linalg.norm(steps, axis=0)
    aspect, world = height / width, np.abs(steps).argmax(0)
    backward = tuple(np.flatnonzero(steps[world, [0, 1]] < 0).tolist())
    planes = [np.flip(plane, backward) for plane in panel.planes]
    if world[0] < world[1]:
        planes, aspect = [plane.T for plane in planes], 1 / aspect
    ends = ["left to right", "back to front", "bottom to top"]
    axes.set(xlabel=ends[world.min()], ylabel=ends[world.max()])
    _paint_plane(axes, panel, [plane[::-1] for plane in planes], aspect)


def paint_slices(axes: Axes, panel: Panel) -> None:
    """Draw the strongest slices of a 3-D array side by side."""
    cuts = strongest_slices(panel.focus, panel.space.mask)

    def strip(volume: np.ndarray) -> np.ndarray:
        return np.hstack([np.pad(volume[:, :, cut], ((0, 0), (0, 1))) for cut in cuts])[:, :-1]

    _paint_plane(axes, panel, list(map(strip, panel.planes)), 1)
    width = panel.space.mask.shape[1]
    axes.set_xticks((width + 1) * np.arange(len(cuts)) + (width - 1) / 2, [f"k = {cut}" for cut in cuts])


def _paint_plane(axes: Axes, panel: Panel, planes: list[np.ndarray], aspect: Any) -> None:
    values, inside, truth = planes
    shown = np.where(inside | (values != 0), values, np.nan)
    colours = panel.colours.cmap.with_extremes(bad=OUTSIDE)
    axes.imshow(shown, cmap=colours, norm=panel.colours.norm, aspect=aspect, interpolation="nearest")
    padded = np.pad(truth, 1)
    above, left = np.argwhere(np.diff(padded, axis=0)), np.argwhere(np.diff(padded, axis=1))
    edges = [[(j - 1.5, i - 0.5), (j - 0.5, i - 0.5)] for i, j in above]
    edges += [[(j - 0.5, i - 1.5), (j - 0.5, i - 0.5)] for i, j in left]
    axes.add_collection(LineCollection(edges, colors=TRUTH, linewidths=1.5, capstyle="projecting"), False)
    axes.set(xticks=[], yticks=[])
