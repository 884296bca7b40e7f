"""The painters of a brain volume, which nilearn draws as slices."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle
from nibabel import Nifti1Image, as_closest_canonical
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike

from pyrogrove.analysis.plots.panels import HALO, OUTSIDE, TRUTH, Outline, Panel, strongest_slices
from pyrogrove.datasets.maskers.space import Space

_SLICES = 5
_FAINT = 0.1  # below this share of the largest value, the anatomy shows through


def paint_brain(axes: Axes, panel: Panel) -> None:
    """Draw axial slices over the mask's silhouette, which is right in any space, as a template would not be."""
    space = panel.space
    focus, inside = (as_closest_canonical(space.to_nifti(array)) for array in (panel.focus, space.mask))
    centre = (np.array(focus.shape[:2]) - 1) / 2
    cuts = strongest_slices(focus.get_fdata(), inside.get_fdata())
    heights = [(focus.affine @ [*centre, cut, 1])[2] for cut in cuts]
    silhouette = {"img": inside, "cmap": ListedColormap(["white", OUTSIDE]), "vmin": 0, "vmax": 1}
    axes.set_axis_off()
    with _slices(axes, space, "z", heights, silhouette, text_size=8) as display:
        if panel.numbers.any():
            _overlay(display, space, panel.numbers, panel.colours, threshold=1e-30)
        if panel.truth.any():
            display.add_contours(space.to_nifti(panel.truth), levels=[0.5], colors=TRUTH, linewidths=1.2)
    for cut in display.axes.values():  # a mask that fills its box would run into the next slice
        frame = Rectangle((0, 0), 1, 1, fill=False, color="white", lw=4, zorder=2)
        cut.ax.add_artist(frame).set_transform(cut.ax.transAxes)


def paint_brain_effects(rows: Sequence[Axes], panel: Panel, regions: Sequence[Outline], under: Any) -> None:
    """Draw axial and coronal slices of the image `under` through the peaks. Of three `rows`, one is a glass brain."""
    from nilearn import plotting

    space, values, colours = panel.space, panel.numbers, panel.colours
    peaks = np.array([region.peak for region in regions], int)
    places = apply_affine(space.affine, np.column_stack(np.unravel_index(peaks, values.shape)))

    def draw(display: Any) -> None:
        _overlay(display, space, values, colours, threshold=_FAINT * colours.get_clim()[1])
        for region, place in zip(regions, places, strict=True):
            _mark(display, space, region, place)

    if len(rows) > 2:
        with warnings.catch_warnings(action="ignore"):
            glass = plotting.plot_glass_brain(
                None, display_mode="lyrz", axes=rows[0], figure=rows[0].figure, annotate=False, plot_abs=False
            )
            draw(glass)
            glass.annotate(size=7)
    for direction, axes in zip("zy", rows[-2:], strict=True):
        cuts = _cuts(values, space, "xyz".index(direction), places)
        with _slices(axes, space, direction, cuts, _in_grey(under)) as display:
            draw(display)


def paint_brain_coverage(
    axes: Axes, space: Space, steps: np.ndarray, colours: ScalarMappable, background: Nifti1Image
) -> None:
    """Draw a map of whole-number `steps` on axial slices that are spread evenly over the mask."""
    heights = apply_affine(space.affine, np.argwhere(space.mask))[:, 2]
    cuts = np.quantile(heights, np.linspace(0.05, 0.95, _SLICES), method="nearest")
    with _slices(axes, space, "z", cuts, _in_grey(background)) as display:
        _overlay(display, space, steps, colours, threshold=0.5)


@contextmanager
def _slices(
    axes: Axes, space: Space, direction: str, cuts: ArrayLike, background: dict[str, Any], text_size: int = 7
) -> Iterator[Any]:
    """Yield nilearn's display of a background, and label its slices afterwards."""
    from nilearn import plotting

    # The labels get the fewest decimals that leave each cut well inside its voxel.
    exact, tolerance = np.asarray(cuts, float), 0.3 * min(space.spacing)
    decimals = next(d for d in itertools.count() if (np.abs(exact.round(d) - exact) < tolerance).all())
    with warnings.catch_warnings(action="ignore"):  # nilearn warns of empty maps, which are results here
        display = plotting.plot_img(
            **background,
            cut_coords=(np.unique(exact.round(decimals)) + 0).tolist(),  # the sum turns -0 into 0
            display_mode=direction,
            axes=axes,
            figure=axes.figure,
            colorbar=False,
            annotate=False,
            black_bg=False,
            resampling_interpolation="nearest",
        )
        yield display
        display.annotate(size=text_size, decimals=decimals)


def _in_grey(image: Nifti1Image) -> dict[str, Any]:
    """Return the keywords with which nilearn draws an anatomical image in light greys, on white."""
    values = np.asarray(image.dataobj)
    low, high = np.quantile(values[values != 0], [0.02, 0.995])
    if low >= high:
        low, high = high - 0.7, high + 0.3
    greys = ListedColormap(colormaps["gray"](np.linspace(0.3, 0.93, 128)))
    return {"img": image, "cmap": greys, "threshold": 1e-30, "vmin": low, "vmax": high}


def _overlay(
    display: Any, space: Space, values: np.ndarray, colours: ScalarMappable, threshold: float
) -> None:
    low, high = colours.get_clim()
    display.add_overlay(space.to_nifti(values), threshold=threshold, cmap=colours.cmap, vmin=low, vmax=high)


def _cuts(values: np.ndarray, space: Space, axis: int, places: np.ndarray) -> list[float]:
    """Return cuts through the first regions' peaks, and then where the map is strongest, kept apart."""
    heights = apply_affine(space.affine, np.argwhere(space.mask))[:, axis]
    sizes, gap = np.abs(values[space.mask]), np.ptp(heights) / (5 * _SLICES)
    cuts: list[float] = []
    for height in places[:, axis].tolist():
        if len(cuts) < _SLICES and all(abs(height - cut) > 0.2 * min(space.spacing) for cut in cuts):
            cuts.append(height)
    while len(cuts) < _SLICES and (free := (np.abs(heights[:, None] - cuts) > gap).all(1)).any():
        cuts.append(float(heights[free][sizes[free].argmax()]))
    return cuts


def _mark(display: Any, space: Space, region: Outline, place: np.ndarray) -> None:
    """Outline a region, and number it on the slice through its peak, which lies at `place`."""
    display.add_contours(space.to_nifti(region.mask), levels=[0.5], colors=region.colour, linewidths=1.0)
    for cut in display.axes.values():
        axis = "xyz".find(cut.direction)
        if cut.coord is not None and abs(place[axis] - cut.coord) <= min(space.spacing) / 2:
            x, y = np.delete(place, axis)
            cut.ax.text(
                x, y, region.number, ha="center", va="center", size=6.5, path_effects=HALO, zorder=1000
            )
