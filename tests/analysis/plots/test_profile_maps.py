"""Profiles are drawn with a labelled row for each curve."""

import numpy as np
import pytest

from pyrogrove.analysis.plots.maps import plot_maps
from pyrogrove.datasets import Space
from pyrogrove.datasets.maskers.profiles import ProfileMasker


@pytest.mark.parametrize("shape", [(5, 30), (2, 20, 100), (1, 3, 12), (3, 1, 12), (40, 3, 12)])
def test_each_label_names_the_curve_in_its_row(shape):
    values = np.arange(np.prod(shape), dtype=float).reshape(shape)
    axes = plot_maps({"effect": values}, Space(np.ones(shape, bool), own_geometry=ProfileMasker(shape))).axes[
        0
    ]
    shown, labels = axes.images[0].get_array(), axes.get_yticklabels()
    assert shown.shape == (values.size // shape[-1], shape[-1]) and axes.get_xlabel() == "node"
    assert 3 <= len(labels) <= 16
    for row, label in zip(axes.get_yticks(), labels, strict=True):
        np.testing.assert_array_equal(shown[row], values[tuple(map(int, label.get_text().split(",")))])


def test_measures_in_other_units_get_colour_scales_of_their_own():
    values = np.random.default_rng(0).standard_normal((2, 3, 12)) * [[[1]], [[1000]]]
    space = Space(np.ones(values.shape, bool), own_geometry=ProfileMasker(values.shape))
    figure = plot_maps({"effect": values, "positive": values > 0}, space, values > 1)
    assert [axes.get_title() for axes in figure.axes] == [
        "effect: measure 0",
        "effect: measure 1",
        "positive",
    ]
    for axes, own in zip(figure.axes[:2], values, strict=True):
        np.testing.assert_array_equal(axes.images[0].get_array(), own)
        assert axes.images[0].norm.vmax == np.abs(own).max()
