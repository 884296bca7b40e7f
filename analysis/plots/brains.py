"""Effects and regions on an anatomical background, for print. Images that are no brain get plain maps."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from nilearn import datasets, plotting
from numpy.typing import ArrayLike

from pyrogrove.analysis.plots.canvas import NotebookFigure, plain
from pyrogrove.analysis.plots.maps import ZERO, plot_maps, signed_colours
from pyrogrove.analysis.plots.surfaces import HALO, paint_surface
from pyrogrove.datasets.geometry.grids import Grid, enough_decimals, nearest
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.agreement import check_handedness, check_overlay
from pyrogrove.datasets.images.files import open_image

_WIDTH, _ROW = 7.2, 1.55  # inches; the width of two columns of a journal
_SLICES = 5
_IN_TEMPLATE = 0.75  # the share of the voxels that must lie in the template's brain
_NOT_MNI = (0, 3, 5)  # the codes of no space, Talairach's and another template's
_FINEST_MM = 0.45  # a mouse's brain lies within the template too, but in smaller voxels than human maps have
_FAINT = 0.1  # below this share of the largest value, the anatomy shows through
#: Far from the effects' red and blue, and apart for colour-blind readers.
_REGION_COLOURS = ("#009e73", "#e6c700", "#cc29a0", "#000000", "#00c5d4", "#8c510a", "#7b4fd6", "#7fbf00")


class _Region(NamedTuple):
    number: int
    mask: np.ndarray
    peak: int


@cache
def _template() -> Nifti1Image:
    return datasets.load_mni152_template(resolution=1)


def on_template(space: Space, background: Any) -> bool:
    """Whether these images are drawn on the MNI template."""
    automatic, space = isinstance(background, str) and background == "auto", next(iter(space.layers.values()))
    return (
        automatic
        and space.geometry.view().kind == "brain"
        and space.frame.code not in _NOT_MNI
        and min(space.spacing) >= _FINEST_MM
        and _share_inside(space, _template()) >= _IN_TEMPLATE
    )


def anatomy(space: Space, background: Any) -> Nifti1Image:
    """The image to draw on. None, or "auto" outside the template, gives the mask."""
    if on_template(space, background):
        return _template()
    if space.grid.surface is not None:
        raise ValueError("`background` is for volumes. Surfaces are drawn on their own mesh.")
    if background is None or (isinstance(background, str) and background == "auto"):
        return space.to_nifti(space.mask)
    file = open_image(background, "the background")
    check_overlay(file.name, file.grid, space.grid)
    check_handedness([file])
    own = Nifti1Image(np.nan_to_num(file.only_volume().astype(np.float32)), file.grid.affine)
    if not _share_inside(space, own):
        raise ValueError(
            f"The background {file.name} ({file.grid}) misses the images ({space.grid}). Are they in one space?"
        )
    return own


def check_background(space: Space, background: Any) -> None:
    """Refuse a `background` that cannot be drawn under these images, and warn if it may lie elsewhere."""
    if space.geometry.view().kind == "brain":
        anatomy(next(iter(space.layers.values())), background)


def _share_inside(space: Space, other: Nifti1Image) -> float:
    filled = (np.asarray(other.dataobj) != 0).astype(np.uint8)
    return float(nearest(filled, Grid(other.shape, other.affine), space.grid)[space.mask].mean())


def plot_effects(
    values: np.ndarray,
    space: Space,
    unit: str,
    labels: np.ndarray | None = None,
    peaks: Sequence[int] = (),
    legend: Sequence[str] = (),
    *,
    background: Any = "auto",
    by_volume: bool = False,
) -> Figure:
    """A signed map, whose colour bar reads `unit`, and any regions: their `labels`, flat `peaks` and `legend`.

    A brain gets a glass brain (in MNI space), and axial and coronal slices through the peaks; a surface, its
    lateral and medial views. With `by_volume`, a
    voxel's value is given for a millilitre, so that the scale does not depend on the voxels' size.
    """
    if (kind := space.geometry.view().kind) not in ("brain", "surface"):
        if labels is None:
            return plot_maps({unit: values}, space)
        return plot_maps({"Regions": labels, unit: values}, space, labels > 0)
    if by_volume and kind == "brain":
        values, unit = values / (space.geometry.millilitres or 1), f"{unit}, per ml"
    each, lines = 1 if kind == "surface" else 2 + on_template(space, background), -(-len(legend) // 2)
    figure, rows, bars = _layout(each, 0.17 * lines + 0.1 * bool(lines), len(space.layers))
    numbered = space.by_layer(np.zeros(values.shape, int) if labels is None else labels)
    for at, ((name, layer), own) in enumerate(
        zip(space.layers.items(), space.by_layer(values).values(), strict=True)
    ):
        size, panels, top = (
            layer.mask.size,
            rows[at * each : (at + 1) * each],
            float(np.abs(own).max()) or 1.0,
        )
        found = [
            _Region(number, numbered[name] == number, peak % size)
            for number, peak in enumerate(peaks, start=1)
            if peak // size == at
        ]
        if kind == "surface":
            colours = ScalarMappable(Normalize(-top, top), signed_colours(ZERO[kind]))
            marks = [(x.mask, _colour(x.number - 1)) for x in found], {x.peak: x.number for x in found}
            paint_surface(panels[0], layer.geometry.view().surface, own, layer.mask, colours, *marks)
        else:
            colours = ScalarMappable(Normalize(-top, top), "RdBu_r")
            _paint_brain(panels, own, top, layer, found, background)
        panels[0].text(0, 1, plain(name), transform=panels[0].transAxes, size=8, weight="bold", va="bottom")
        _colour_bar(figure, bars[at], colours, textwrap.fill(unit, 24 * each, max_lines=2))
    if legend:
        keys = [Patch(facecolor="none", edgecolor=_colour(at), lw=1.5) for at in range(len(legend))]
        texts = [plain(text, 62) for text in legend]
        figure.legend(keys, texts, loc="lower center", ncols=min(2, len(keys)), frameon=False, fontsize=7)
    return figure


def _paint_brain(
    rows: list[Any], values: np.ndarray, top: float, space: Space, regions: list[_Region], background: Any
) -> None:
    """A third row is the glass brain, which comes first."""
    under, style = anatomy(space, background), {"cmap": colormaps["RdBu_r"], "vmin": -top, "vmax": top}
    style["threshold"] = _FAINT * top
    peaks = np.array([region.peak for region in regions], int)
    places = apply_affine(space.affine, np.column_stack(np.unravel_index(peaks, values.shape)))
    with _quiet():
        if len(rows) > 2:
            glass = plotting.plot_glass_brain(
                None, display_mode="lyrz", axes=rows[0], figure=rows[0].figure, annotate=False, plot_abs=False
            )
            glass.add_overlay(space.to_nifti(values), **style)
            _mark(glass, regions, places, space)
            glass.annotate(size=7)
        for direction, axes in zip("zy", rows[-2:], strict=True):
            cuts, decimals = _rounded(_cuts(values, space, "xyz".index(direction), places), space)
            display = _slices(under, direction, cuts, axes)
            display.add_overlay(space.to_nifti(values), **style)
            _mark(display, regions, places, space)
            display.annotate(size=7, decimals=decimals)


def plot_coverage(counts: np.ndarray, space: Space, background: Any = "auto") -> Figure:
    """In how many images each voxel is lesioned. A count may be a mean over the voxel."""
    unit = "Patients with a lesion"
    if space.geometry.view().kind != "brain" or len(space.layers) > 1:
        return plot_maps({unit: counts}, space)
    figure, (axes,), (bar,) = _layout(1, 0)
    edges = np.append(0, np.unique(np.geomspace(1, max(counts.max(), 1), 7).round()))
    colours, scale = (
        ListedColormap(colormaps["viridis"](np.linspace(0, 1, len(edges) - 1))),
        BoundaryNorm(edges, len(edges) - 1),
    )
    heights = apply_affine(space.affine, np.argwhere(space.mask))[:, 2]
    steps = np.where(counts > 0, np.digitize(counts, edges[:-1], right=True), 0)
    with _quiet():
        cuts, decimals = _rounded(
            np.quantile(heights, np.linspace(0.05, 0.95, _SLICES), method="nearest"), space
        )
        display = _slices(anatomy(space, background), "z", cuts, axes)
        display.add_overlay(
            space.to_nifti(steps), threshold=0.5, cmap=colours, vmin=0.5, vmax=len(edges) - 0.5
        )
        display.annotate(size=7, decimals=decimals)
    _colour_bar(figure, bar, ScalarMappable(scale, colours), unit)
    return figure


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(
        action="ignore"
    ):  # nilearn remarks on empty maps and slices, which are results here
        yield


def _colour(at: int) -> str:
    return _REGION_COLOURS[at % len(_REGION_COLOURS)]


def _layout(rows: int, foot: float, images: int = 1) -> tuple[Figure, list[Any], list[Any]]:
    """A figure, the rows of each of so many images, and their colour bars.

    nilearn places slices by hand, so no layout engine may move them.
    """
    each = rows * _ROW + 0.15 * (images > 1)
    height = images * each + foot + 0.1
    figure, floors = (
        NotebookFigure((_WIDTH, height)),
        [foot + 0.05 + each * at for at in reversed(range(images))],
    )
    bottoms = [(floor + _ROW * row) / height for floor in floors for row in reversed(range(rows))]
    panels = [figure.add_axes((0.005, bottom, 0.87, 0.96 * _ROW / height)) for bottom in bottoms]
    for axes in panels:
        axes.set_axis_off()
    length = min(0.85 * rows, 2.2) * _ROW
    bars = [(0.88, (floor + (rows * _ROW - length) / 2) / height, 0.014, length / height) for floor in floors]
    return figure, panels, list(map(figure.add_axes, bars))


def _colour_bar(figure: Figure, axes: Any, scale: ScalarMappable, unit: str) -> None:
    figure.colorbar(scale, axes).set_label(plain(unit, 80), fontsize=8)
    axes.tick_params(labelsize=7)
    axes.yaxis.get_offset_text().set_fontsize(7)


def _cuts(values: np.ndarray, space: Space, axis: int, places: np.ndarray) -> list[float]:
    """Through the first regions' peaks, and then where the map is strongest, kept apart."""
    heights, sizes = apply_affine(space.affine, np.argwhere(space.mask))[:, axis], np.abs(values[space.mask])
    cuts, gap = list[float](), np.ptp(heights) / (5 * _SLICES)
    for height in places[:, axis].tolist():
        if len(cuts) < _SLICES and all(abs(height - cut) > 0.2 * min(space.spacing) for cut in cuts):
            cuts.append(height)
    while len(cuts) < _SLICES and (free := (np.abs(heights[:, None] - cuts) > gap).all(1)).any():
        cuts.append(float(heights[free][sizes[free].argmax()]))
    return cuts


def _rounded(cuts: ArrayLike, space: Space) -> tuple[list[float], int]:
    """In order, and as short as leaves each in its slice; and their decimals."""
    decimals = enough_decimals(cuts, min(space.spacing))
    return (np.unique(np.round(np.asarray(cuts), decimals)) + 0).tolist(), decimals  # the sum turns -0 into 0


def _slices(under: Nifti1Image, direction: str, cuts: list[float], axes: Any) -> Any:
    """The background in light greys, on white."""
    values = np.asarray(under.dataobj)
    low, high = np.quantile(values[values != 0], [0.02, 0.995])
    low, high = (low, high) if low < high else (high - 0.7, high + 0.3)
    return plotting.plot_img(
        under,
        cut_coords=cuts,
        display_mode=direction,
        axes=axes,
        figure=axes.figure,
        cmap=ListedColormap(colormaps["gray"](np.linspace(0.3, 0.93, 128))),
        threshold=1e-30,
        vmin=low,
        vmax=high,
        colorbar=False,
        annotate=False,
        black_bg=False,
        resampling_interpolation="nearest",
    )


def _mark(display: Any, regions: list[_Region], places: np.ndarray, space: Space) -> None:
    """Outline the regions, and number each on the slice through its peak."""
    for (number, mask, _), place in zip(regions, places, strict=True):
        display.add_contours(space.to_nifti(mask), levels=[0.5], colors=_colour(number - 1), linewidths=1.0)
        for cut in display.axes.values():
            axis = "xyz".find(cut.direction)
            if cut.coord is not None and abs(place[axis] - cut.coord) <= min(space.spacing) / 2:
                x, y = np.delete(place, axis)
                cut.ax.text(x, y, number, ha="center", va="center", size=6.5, path_effects=HALO, zorder=1000)
