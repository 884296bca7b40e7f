"""A picture gives an effect the colour that its colour bar gives that sign."""

import nibabel as nib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from pyrogrove.analysis.plots.brains import plot_effects
from pyrogrove.datasets import Space

SPACE = Space(np.ones((10, 10, 8), bool), nib.affines.from_matvec(8 * np.eye(3), [-36, -52, -4]))


def red_and_blue(pixels, axes):
    """How many pixels of a panel are clearly of each."""
    left, bottom, right, top = axes.get_window_extent().extents.round().astype(int)
    redness = (pixels[::-1, :, 0] - pixels[::-1, :, 2])[max(bottom, 0) : top, max(left, 0) : right]
    return (redness > 40).sum(), (redness < -40).sum()


@pytest.mark.parametrize("sign", [-1, 1])
def test_every_glass_view_and_slice_has_the_colour_of_the_effects_sign(sign):
    values = np.zeros(SPACE.mask.shape)
    values[2:8, 2:8, 1:7] = sign
    figure = plot_effects(values, SPACE, "effect")
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba()).astype(int)

    bar = figure.axes[3]
    (red, _, blue, _), end = bar.collections[-1].to_rgba(bar.get_ylim()[sign > 0]), bar.get_ylim()[sign > 0]
    assert np.sign(red - blue) == np.sign(end) == sign
    counts = [red_and_blue(pixels, axes) for axes in figure.axes if axes.images]
    assert len(counts) == 4 + 2 * 5
    assert all(np.sign(red - blue) == sign and not min(red, blue) for red, blue in counts[:4])
    slices = [np.sign(red - blue) for red, blue in counts[4:] if red or blue]
    assert len(slices) >= 6 and set(slices) == {sign}
