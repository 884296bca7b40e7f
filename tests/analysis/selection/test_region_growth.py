"""The rule for regions, on draws made by hand."""

import numpy as np
import pytest
from scipy import ndimage

from pyrogrove.analysis.selection.fdr import score_regions
from pyrogrove.analysis.selection.growth import grow_regions
from pyrogrove.analysis.selection.peaks import FLOOR, Peaks, local_maxima
from pyrogrove.datasets import Space

SIDE, DRAWS = 40, 400
PAIRS = Space(np.ones((SIDE, SIDE), bool)).geometry.neighbours(np.ones((SIDE, SIDE), bool))
PLACES = np.indices((SIDE, SIDE)).reshape(2, -1).T


def bumps(centres, width=1.5):
    return np.exp(-np.square(PLACES - np.asarray(centres)[:, None]).sum(2) / (2 * width**2))


def wandering(centre, spread, seed=0):
    """In each draw a bump, whose place is uncertain by `spread` along each axis."""
    return bumps(centre + spread * np.random.default_rng(seed).standard_normal((DRAWS, 2)))


def regions_of(effects, fdr=0.05, variation=None):
    found = local_maxima(np.abs(effects) if variation is None else variation, effects[..., None], PAIRS)
    return grow_regions(Peaks(*found, len(effects), np.ones(SIDE**2)), PAIRS, fdr)


def test_peaks_are_scipys_local_maxima_and_share_out_the_map():
    maps = np.abs(
        ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((3, SIDE, SIDE)), (0, 2, 2))
    )
    highest = ndimage.maximum_filter(maps, footprint=ndimage.generate_binary_structure(2, 1)[None])
    maps, highest = maps.reshape(3, -1), highest.reshape(3, -1)
    draw, voxel, _, height, mass, effect = local_maxima(maps, -maps[..., None], PAIRS)
    relative = maps / maps.max(1, keepdims=True)
    np.testing.assert_array_equal((draw, voxel), np.nonzero((maps == highest) & (relative > FLOOR)))
    np.testing.assert_allclose(height, relative[draw, voxel])
    np.testing.assert_allclose(np.bincount(draw, mass), relative.sum(1, where=relative > FLOOR))
    np.testing.assert_allclose(effect[:, 0], -mass)


@pytest.mark.parametrize("fdr", [0.05, 0.3])
def test_a_region_has_the_shape_and_size_of_the_uncertainty_and_its_probability_holds_for_new_draws(fdr):
    spread = np.array([4.0, 1.0])
    (region,) = regions_of(wandering((20, 20), spread), fdr)
    assert region.sign == 1 and 1 - fdr <= region.probability < 1.07 - fdr
    ellipse = np.pi * spread.prod() * -2 * np.log(fdr)  # the smallest set of that probability
    assert 0.75 < len(region.voxels) / ellipse < 1.35
    assert PLACES[region.voxels, 0].std() > 2 * PLACES[region.voxels, 1].std()
    again = np.isin(wandering((20, 20), spread, seed=1).argmax(1), region.voxels).mean()
    assert again == pytest.approx(region.probability, abs=0.06)


def test_each_effect_gives_one_region_with_its_sign():
    found = regions_of(wandering((10, 10), 1.0) - 0.3 * wandering((28, 30), 2.0, seed=1))
    assert [region.sign for region in found] == [1, -1]
    assert np.abs(PLACES[[region.peak for region in found]] - [(10, 10), (28, 30)]).max() <= 2


def test_an_effect_that_too_many_draws_lack_gives_none():
    effects = wandering((20, 20), 1.0)
    effects[: DRAWS // 10] = 0
    assert not regions_of(effects, 0.05) and len(regions_of(effects, 0.15)) == 1
    assert not regions_of(0 * effects)


@pytest.mark.parametrize("smoothness", [0.7, 2, 6])
def test_peaks_that_the_prior_scatters_give_none(smoothness):
    fields = np.random.default_rng(0).standard_normal((DRAWS, SIDE, SIDE))
    fields = ndimage.gaussian_filter(fields, (0, smoothness, smoothness), mode="wrap").reshape(DRAWS, -1)
    assert not regions_of(fields, 0.2)


def test_peaks_that_a_region_uses_up_leave_no_effect_of_the_other_sign():
    draw, voxel = np.tile(np.arange(DRAWS), 3), np.repeat(20 * SIDE + np.array([20, 21, 21]), DRAWS)
    effect = np.repeat([1, 0.1, -0.1], DRAWS)  # on the first peak's slope, two that cancel
    sizes = np.abs(effect), np.abs(effect), effect[:, None]
    peaks = Peaks(draw, voxel, np.arange(len(draw)), *sizes, DRAWS, np.ones(SIDE**2))
    assert [region.sign for region in grow_regions(peaks, PAIRS, 0.05)] == [1]


def test_a_steady_peak_must_be_more_than_the_ripples_around_it():
    rng = np.random.default_rng(0)
    places = [(row, column) for row in range(4, SIDE, 12) for column in range(4, SIDE, 12)]
    heights = rng.choice([-1, 1], (DRAWS, len(places))) * rng.uniform(0.2, 0.6, (DRAWS, len(places)))
    heights[:, :2] = 1, 0.15
    assert len(regions_of(heights @ bumps(places))) == 1
    heights[:, 2:] = 0
    assert len(regions_of(heights @ bumps(places))) == 2


def test_many_equal_effects_are_not_taken_for_ripples():
    places = [(row, column) for row in (8, 20, 32) for column in (8, 20, 32)]
    assert len(regions_of(sum(wandering(place, 0.5, seed) for seed, place in enumerate(places)))) == 9


def test_an_effect_without_a_sign_is_claimed_without_one():
    variation = wandering((20, 20), 1.0)
    (region,) = regions_of(
        variation * np.random.default_rng(0).normal(0, 0.1, (DRAWS, 1)), variation=variation
    )
    assert region.sign == 0 and 20 * SIDE + 20 in region.voxels


def test_scores_count_a_region_as_true_if_it_overlaps():
    truth, labels = np.array([1, 1, 0, 0, 2, 2, 2, 2, 0, 3]), np.array([0, 1, 1, 1, 0, 2, 0, 0, 3, 0])
    expected = {"regions": 3, "false_regions": 1, "found": 2 / 3, "size_ratio": (3 / 2 + 1 / 4) / 2}
    assert score_regions(labels, truth) == expected
