"""Effects and regions on an anatomical background, for print. Images that are no brain get plain maps."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from nibabel import Nifti1Image
from nilearn.datasets import load_mni152_template

from pyrogrove.analysis.plots.canvas import NotebookFigure, plain
from pyrogrove.analysis.plots.maps import picture_of, plot_maps
from pyrogrove.analysis.plots.panels import Outline, Panel
from pyrogrove.analysis.plots.slices import paint_brain_coverage
from pyrogrove.datasets.geometry.grids import Grid, nearest
from pyrogrove.datasets.images.agreement import check_handedness, check_overlay
from pyrogrove.datasets.images.files import open_image
from pyrogrove.datasets.maskers.space import Space

_WIDTH, _ROW = 7.2, 1.55  # inches; the width is that of two columns of a journal
_IN_TEMPLATE = 0.75  # the share of the voxels that must lie in the template's brain
_NOT_MNI = (0, 3, 5)  # the codes of no space, Talairach's and another template's
_FINEST_MM = 0.45  # a mouse's brain lies within the template too, but in smaller voxels than human maps have
#: These are far from the effects' red and blue, and colour-blind readers can tell them apart.
_REGION_COLOURS = ("#009e73", "#e6c700", "#cc29a0", "#000000", "#00c5d4", "#8c510a", "#7b4fd6", "#7fbf00")


def _is_auto(background: Any) -> bool:
    return isinstance(background, str) and background == "auto"


def on_template(space: Space, background: Any) -> bool:
    """Return whether these images are drawn on the MNI template."""
    return (
        _is_auto(background)
        and picture_of(space).on_background
        and space.frame.code not in _NOT_MNI
        and min(space.spacing) >= _FINEST_MM
        and _share_inside(space.first_layer, load_mni152_template(resolution=1)) >= _IN_TEMPLATE
    )


def anatomy(space: Space, background: Any) -> Nifti1Image:
    """Return the image to draw on. None, or "auto" for images outside the template, gives the mask."""
    if on_template(space, background):
        return load_mni152_template(resolution=1)
    if space.affine is None:
        raise ValueError("`background` is for volumes. Surfaces are drawn on their own mesh.")
    if background is None or _is_auto(background):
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
    if picture_of(space).on_background:
        anatomy(space.first_layer, background)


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
    """Draw a signed map, whose colour bar reads `unit`, and any regions with their `labels`, flat `peaks` and `legend`.

    A brain gets axial and coronal slices through the peaks, and in MNI space a glass brain too. A surface gets its
    lateral and medial views. With `by_volume`, a voxel's value is given per millilitre, so that the scale does not
    depend on the voxels' size.
    """
    picture = picture_of(space)
    if picture.paint_effects is None:
        if labels is None:
            return plot_maps({unit: values}, space)
        return plot_maps({"Regions": labels, unit: values}, space, labels > 0)
    labels = np.zeros(values.shape, int) if labels is None else labels
    if by_volume and space.geometry.millilitres:
        values, unit = values / space.geometry.millilitres, f"{unit}, per ml"
    rows = picture.effect_rows + on_template(space, background)
    foot = 0.17 * -(-len(legend) // 2) + 0.1 if legend else 0
    figure, panels, bars = _layout(rows, foot, len(space.layers))
    for at, (name, layer) in enumerate(space.layers.items()):
        own, numbered, size = space.by_layer(values)[name], space.by_layer(labels)[name], layer.mask.size
        regions = [
            Outline(numbered == number, _colour(number - 1), number, peak % size)
            for number, peak in enumerate(peaks, start=1)
            if peak // size == at
        ]
        top = float(np.abs(own).max()) or 1.0
        colours = ScalarMappable(Normalize(-top, top), picture.effect_colours)
        under = anatomy(layer, background) if picture.on_background else None
        panel = Panel(name, own, colours, layer, truth=numbered > 0, focus=np.abs(own))
        picture.paint_effects(panels[at], panel, regions, under)
        first = panels[at][0]
        first.text(0, 1, plain(name), transform=first.transAxes, size=8, weight="bold", va="bottom")
        _colour_bar(figure, bars[at], colours, textwrap.fill(unit, 24 * rows, max_lines=2))
    if legend:
        keys = [Patch(facecolor="none", edgecolor=_colour(at), lw=1.5) for at in range(len(legend))]
        texts = [plain(text, 62) for text in legend]
        figure.legend(keys, texts, loc="lower center", ncols=min(2, len(keys)), frameon=False, fontsize=7)
    return figure


def plot_coverage(counts: np.ndarray, space: Space, background: Any = "auto") -> Figure:
    """Draw in how many images each voxel is lesioned. After resampling, a count may be a mean over the voxel."""
    unit = "Patients with a lesion"
    if space.image_names or not picture_of(space).on_background:
        return plot_maps({unit: counts}, space)
    figure, panels, bars = _layout(1, 0)
    edges = np.append(0, np.unique(np.geomspace(1, max(counts.max(), 1), 7).round()))
    bins = len(edges) - 1
    colours = ListedColormap(colormaps["viridis"](np.linspace(0, 1, bins)))
    steps = np.where(counts > 0, np.digitize(counts, edges[:-1], right=True), 0)
    by_step = ScalarMappable(Normalize(0.5, bins + 0.5), colours)
    paint_brain_coverage(panels[0][0], space, steps, by_step, anatomy(space, background))
    _colour_bar(figure, bars[0], ScalarMappable(BoundaryNorm(edges, bins), colours), unit)
    return figure


def _colour(at: int) -> str:
    return _REGION_COLOURS[at % len(_REGION_COLOURS)]


def _layout(rows: int, foot: float, images: int = 1) -> tuple[Figure, list[list[Any]], list[Any]]:
    """Return a figure, so many `rows` of axes for each image, and each image's colour bar. `foot` inches stay free.

    nilearn places its slices by hand, so no layout engine may move the axes.
    """
    each = rows * _ROW + (0.15 if images > 1 else 0)
    height = images * each + foot + 0.1
    figure = NotebookFigure((_WIDTH, height))
    floors = [foot + 0.05 + each * at for at in reversed(range(images))]

    def add_row(bottom: float) -> Any:
        axes = figure.add_axes((0.005, bottom / height, 0.87, 0.96 * _ROW / height))
        axes.set_axis_off()
        return axes

    panels = [[add_row(floor + _ROW * row) for row in reversed(range(rows))] for floor in floors]
    length = min(0.85 * rows, 2.2) * _ROW
    bars = [(0.88, (floor + (rows * _ROW - length) / 2) / height, 0.014, length / height) for floor in floors]
    return figure, panels, list(map(figure.add_axes, bars))


def _colour_bar(figure: Figure, axes: Any, scale: ScalarMappable, unit: str) -> None:
    figure.colorbar(scale, axes).set_label(plain(unit, 80), fontsize=8)
    axes.tick_params(labelsize=7)
    axes.yaxis.get_offset_text().set_fontsize(7)
