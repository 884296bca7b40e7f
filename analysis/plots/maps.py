"""Pictures of maps: curves, profiles, images, slices of volumes, surfaces and free points."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from pyrogrove.analysis.plots.canvas import NotebookFigure
from pyrogrove.analysis.plots.surfaces import paint_surface
from pyrogrove.datasets.geometry.grids import enough_decimals
from pyrogrove.datasets.geometry.profiles import Profiles
from pyrogrove.datasets.geometry.space import Space

_SLICES, _LABELLED_CURVES = 6, 8
_MOST_MEASURES, _OTHER_UNITS = 8, 10
_WIDE = ("curve", "profiles", "slices", "brain", "surface")  # a map of these takes a whole row
_COOL, _WARM = ("#053061", "#2f7ab6", "#92c5de"), ("#f4a582", "#cb4a42", "#67001f")
_TRUTH, _OUTSIDE, _SELECTED = "#00a050", "#d9d9d9", "#b2182b"
#: The colour of zero, where it is not white: a brain shows through.
ZERO = {"brain": _OUTSIDE, "surface": "#f0f0f0"}


@dataclass(frozen=True)
class Share:
    """A map of probabilities. It keeps their whole scale, so that weak evidence looks weak."""

    values: ArrayLike


@dataclass(frozen=True)
class _Map:
    title: str
    values: np.ndarray
    colours: Colormap
    scale: Normalize
    binary: bool
    whole: bool


def plot_maps(maps: Mapping[str, ArrayLike | Share], space: Space, truth: ArrayLike | None = None) -> Figure:
    """One panel, or row of slices, for each titled array in the image's shape, and each of a subject's images.

    Signed maps are red above zero and blue below. `truth` is outlined in green. Volumes are cut where the
    truth, or else the maps, are strongest, with the same cuts in every row. The figure is not registered with
    pyplot: save it with `savefig`, or leave it as the last value of a notebook's cell.
    """
    if not maps:
        raise ValueError("Give at least one map to plot.")
    outline = None if truth is None else _checked("truth", truth, space).astype(bool)
    kind = space.geometry.view().kind
    by_layer = [_panels(maps, space, name, outline, ZERO.get(kind, "white")) for name in space.layers]
    styled = [panel for alike in zip(*by_layer, strict=True) for panel in alike]
    if kind == "profiles":
        styled = [own for panel in styled for own in _by_measure(*panel)]
    count = len(styled)
    if kind == "brain":  # nilearn places its slices by hand, which a layout engine would move from under them
        figure = NotebookFigure((10, 2.3 * count))
        rows_at = [(count - 1 - row + 0.03) / count for row in range(count)]
        panels = np.array([figure.add_axes((0.01, bottom, 0.88, 0.83 / count)) for bottom in rows_at])
    elif kind in _WIDE:
        figure = NotebookFigure((10, (3.2 if kind == "profiles" else 2.15) * count), layout="constrained")
        panels = figure.subplots(count, 1, squeeze=False).ravel()
    else:
        columns = count if count <= 4 else 3
        rows = -(-count // columns)
        figure = NotebookFigure((3.5 * columns, 3.1 * rows), layout="constrained")
        panels = np.array([figure.add_subplot(rows, columns, index + 1) for index in range(count)])
    for axes, (item, *where) in zip(panels, styled, strict=True):
        axes.set_title(item.title, fontsize=11, parse_math=False)
        _PAINTERS[kind](axes, item, *where)
        if kind != "curve":
            bar = axes.inset_axes((1.02, 0.1, 0.012 if kind in _WIDE else 0.04, 0.8))
            figure.colorbar(ScalarMappable(item.scale, item.colours), bar)
            if item.binary:
                bar.set_yticks([0.25, 0.75], ["no", "yes"])
            elif item.whole:
                bar.locator_params("y", integer=True)
    return figure


def _checked(title: str, values: ArrayLike, space: Space) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != space.mask.shape:
        raise ValueError(f"{title!r} has the shape {array.shape}, but the images have {space.mask.shape}.")
    return array


def _panels(
    maps: Mapping[str, ArrayLike | Share], space: Space, name: str, truth: np.ndarray | None, zero: str
) -> list[tuple[_Map, Space, np.ndarray | None, np.ndarray]]:
    """What a painter takes, for each map of one of a subject's images."""
    layer, styled, outline = space.layers[name], [], None if truth is None else space.by_layer(truth)[name]
    for title, given in maps.items():
        values = space.by_layer(_checked(title, given.values if isinstance(given, Share) else given, space))[
            name
        ]
        styled.append(_style(f"{title}: {name}" if name else title, values, isinstance(given, Share), zero))
    focus = _focus(styled, outline, layer)
    return [(item, layer, outline, focus) for item in styled]


def _by_measure(item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> list[Any]:
    """A panel for each measure of profiles whose units differ so much that one colour scale would hide some."""
    tops = np.abs(item.values).reshape(len(item.values), -1).max(1)
    alike = tops.max() <= _OTHER_UNITS * tops[tops > 0].min(initial=np.inf)
    if item.values.ndim < 3 or len(tops) > _MOST_MEASURES or item.scale.vmax == 1 or alike:
        return [(item, space, truth, focus)]
    return [
        (
            _style(f"{item.title}: measure {at}", values, False, "white"),
            Space(space.mask[at], own_geometry=Profiles(values.shape)),
            None if truth is None else truth[at],
            focus[at],
        )
        for at, values in enumerate(item.values)
    ]


def signed_colours(zero: str) -> Colormap:
    return LinearSegmentedColormap.from_list("signed", [*_COOL, zero, *_WARM])


def _style(title: str, values: np.ndarray, share: bool, zero: str) -> _Map:
    numbers, whole = np.nan_to_num(values.astype(float)), np.issubdtype(values.dtype, np.integer)
    top = float(np.abs(numbers).max()) or 1.0
    if values.dtype == bool:
        return _Map(title, numbers, ListedColormap([zero, _SELECTED]), Normalize(0, 1), True, whole)
    if numbers.min() < 0:
        return _Map(title, numbers, signed_colours(zero), Normalize(-top, top), False, whole)
    colours = LinearSegmentedColormap.from_list("positive", [zero, *_WARM])
    return _Map(title, numbers, colours, Normalize(0, 1 if share else top), False, whole)


def _focus(maps: list[_Map], truth: np.ndarray | None, space: Space) -> np.ndarray:
    """How much each voxel deserves to be shown."""
    focus = 1e-6 * space.mask + sum((item.values / (np.abs(item.values).max() or 1)) ** 4 for item in maps)
    return focus if truth is None else focus + len(maps) * truth


def _cuts(focus: np.ndarray, inside: np.ndarray) -> list[int]:
    """The strongest slices along the last axis, kept apart."""
    weight, used = focus.sum((0, 1)), np.asarray(inside.any((0, 1)))
    gap, cuts = max(1, int(used.sum()) // (2 * _SLICES)), list[int]()
    for index in np.argsort(-weight, kind="stable"):
        if used[index] and all(abs(index - cut) >= gap for cut in cuts):
            cuts.append(int(index))
    return sorted(cuts[:_SLICES])


def _curve(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    values = np.where(space.mask, item.values, np.nan).ravel()
    position = space.geometry.view().positions[:, 0]
    order = np.argsort(position)
    axes.plot(position[order], values[order], color=_SELECTED, drawstyle="steps-mid")
    if truth is not None:
        span: dict[str, Any] = {
            "transform": axes.get_xaxis_transform(),
            "color": _TRUTH,
            "alpha": 0.2,
            "lw": 0,
        }
        axes.fill_between(position[order], 0, 1, where=truth.ravel()[order], **span)
    axes.set_ylim(*np.asarray(item.scale.inverse([-0.05, 1.05])))


def _profiles(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    """A row for each curve, labelled by its place in the array, and a line between the blocks of the first axis."""
    *leading, nodes = space.mask.shape
    values, inside, outline = (plane.reshape(-1, nodes) for plane in _planes(item, space, truth))
    _plane(axes, item, values, inside, outline, "auto")
    each, step = leading[-1] if leading else 1, -(-len(values) // _LABELLED_CURVES)
    places = {row: place for row, place in enumerate(np.ndindex(*leading)) if row % each % step == 0}
    shown = list(places)[:: -(-len(places) // (2 * _LABELLED_CURVES))]
    axes.set_yticks(shown, [", ".join(map(str, places[row])) for row in shown])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="node", ylabel="measure, curve" if len(leading) > 1 else "curve")
    for row in range(each, len(values), each):
        axes.axhline(row - 0.5, color="black", lw=0.8)


def _points(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    """The first two coordinates, with the strongest points on top."""
    values = item.values[space.mask]
    order = np.argsort(np.abs(values))
    edges = np.where(False if truth is None else truth[space.mask][order], _TRUTH, _OUTSIDE).tolist()
    size = float(np.clip(12000 / len(values), 2, 60))
    x, y = space.geometry.view().positions[order, :2].T
    axes.scatter(x, y, size, values[order], cmap=item.colours, norm=item.scale, edgecolors=edges, lw=0.8)
    axes.set_aspect("equal")


def _image(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    _plane(axes, item, *_planes(item, space, truth), space.geometry.view().aspect)


def _section(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    """One slice of a brain, in which the right, the front and the top point right or up."""
    view = space.geometry.view()
    aspect, world = view.aspect, np.abs(view.steps).argmax(0)
    backward = tuple(np.flatnonzero(view.steps[world, [0, 1]] < 0).tolist())
    planes = [np.flip(plane, backward) for plane in _planes(item, space, truth)]
    if world[0] < world[1]:
        planes, aspect = [plane.T for plane in planes], 1 / aspect
    ends = ["left to right", "back to front", "bottom to top"]
    axes.set(xlabel=ends[world.min()], ylabel=ends[world.max()])
    _plane(axes, item, planes[0][::-1], planes[1][::-1], planes[2][::-1], aspect)


def _planes(item: _Map, space: Space, truth: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, mask and outline, without axes of length one."""
    outline = space.mask & False if truth is None else truth
    return item.values.squeeze(), space.mask.squeeze(), outline.squeeze()


def _volume(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    cuts = _cuts(focus, space.mask)

    def strip(volume: np.ndarray) -> np.ndarray:
        return np.hstack([np.pad(volume[:, :, cut], ((0, 0), (0, 1))) for cut in cuts])[:, :-1]

    values, inside, outline = map(strip, _planes(item, space, truth))
    _plane(axes, item, values, inside, outline, 1)
    width = space.mask.shape[1]
    axes.set_xticks((width + 1) * np.arange(len(cuts)) + (width - 1) / 2, [f"k = {cut}" for cut in cuts])


def _plane(
    axes: Axes, item: _Map, values: np.ndarray, inside: np.ndarray, truth: np.ndarray, aspect: Any
) -> None:
    shown = np.where(inside | (values != 0), values, np.nan)
    colours = item.colours.with_extremes(bad=_OUTSIDE)
    axes.imshow(shown, cmap=colours, norm=item.scale, aspect=aspect, interpolation="nearest")
    padded = np.pad(truth, 1)
    above, left = np.argwhere(np.diff(padded, axis=0)), np.argwhere(np.diff(padded, axis=1))
    edges = [[(j - 1.5, i - 0.5), (j - 0.5, i - 0.5)] for i, j in above]
    edges += [[(j - 0.5, i - 1.5), (j - 0.5, i - 0.5)] for i, j in left]
    axes.add_collection(LineCollection(edges, colors=_TRUTH, linewidths=1.5, capstyle="projecting"), False)
    axes.set(xticks=[], yticks=[])


def _brain(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    """Axial slices over the mask's silhouette, which is right in any space, as a template would not be."""
    from nibabel import as_closest_canonical
    from nilearn import plotting

    upright, inside = (as_closest_canonical(space.to_nifti(array)) for array in (focus, space.mask))
    centre = (np.array(upright.shape[:2]) - 1) / 2
    heights = [
        (upright.affine @ [*centre, cut, 1])[2] for cut in _cuts(upright.get_fdata(), inside.get_fdata())
    ]
    decimals = enough_decimals(heights, min(space.spacing))
    axes.set_axis_off()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # nilearn remarks on empty maps and slices, which are results here
        display = plotting.plot_img(
            inside,
            cut_coords=(np.round(heights, decimals) + 0).tolist(),
            display_mode="z",
            axes=axes,
            figure=axes.figure,
            cmap=ListedColormap(["white", _OUTSIDE]),
            vmin=0,
            vmax=1,
            colorbar=False,
            annotate=False,
            black_bg=False,
            resampling_interpolation="nearest",
        )
        if item.values.any():
            limits = {"vmin": item.scale.vmin, "vmax": item.scale.vmax}
            display.add_overlay(space.to_nifti(item.values), threshold=1e-30, cmap=item.colours, **limits)
        if truth is not None and truth.any():
            display.add_contours(space.to_nifti(truth), levels=[0.5], colors=_TRUTH, linewidths=1.2)
        display.annotate(size=8, decimals=decimals)
    for cut in display.axes.values():  # a mask that fills its box would run into the next slice
        frame = Rectangle((0, 0), 1, 1, fill=False, color="white", lw=4, zorder=2)
        cut.ax.add_artist(frame).set_transform(cut.ax.transAxes)


def _surface(axes: Axes, item: _Map, space: Space, truth: np.ndarray | None, focus: np.ndarray) -> None:
    outlines, colours = [] if truth is None else [(truth, _TRUTH)], ScalarMappable(item.scale, item.colours)
    paint_surface(axes, space.geometry.view().surface, item.values, space.mask, colours, outlines)


_PAINTERS = {
    "surface": _surface,
    "curve": _curve,
    "profiles": _profiles,
    "points": _points,
    "image": _image,
    "section": _section,
    "slices": _volume,
    "brain": _brain,
}
