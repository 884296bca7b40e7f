"""An outcome of pure noise gives no discovery, from estimators with every setting at its default.

This is a short form of `benchmarks/regions.py noise` and `benchmarks/trees_selection.py`. Where nothing matters,
any discovery is false, so a false discovery rate of 5% allows one in at most 5% of data sets. That is less than one
of the few data sets here, so none is allowed. The same estimators must find a planted signal in the same inputs,
or they could pass by never finding anything.
"""

import numpy as np
import pytest

from pyrogrove import BNTRegressor, SVNNRegressor
from pyrogrove.datasets import simulate_planted

FDR = 0.05
SEEDS = range(3)
SQUARE = np.zeros((10, 10))
SQUARE[2:5, 4:7] = 1


def fit_images(r2, seed):
    images, y, _ = simulate_planted(SQUARE, 100, r2=r2, random_state=seed)
    return SVNNRegressor(random_state=seed, progress=False).fit(images, y)


def selected_columns(r2, seed):
    """Of 20 columns, the first explains the share `r2` of the outcome's variance."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((100, 20))
    y = np.sqrt(r2) * X[:, 0] + np.sqrt(1 - r2) * rng.standard_normal(100)
    model = BNTRegressor(random_state=seed, progress=False).fit(X, y)
    return np.flatnonzero(model.select(fdr=FDR).mask).tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_pure_noise_gives_no_region_and_no_voxel(seed):
    model = fit_images(0.0, seed)
    assert len(model.find_regions(fdr=FDR)) == 0
    assert not model.select(fdr=FDR).mask.any()


def test_a_planted_region_is_found():
    model = fit_images(0.5, SEEDS[0])
    regions = model.find_regions(fdr=FDR)
    assert len(regions) == 1
    assert regions.labels[SQUARE > 0].any()


@pytest.mark.parametrize("seed", SEEDS)
def test_pure_noise_gives_no_selected_column(seed):
    assert selected_columns(0.0, seed) == []


def test_a_planted_column_is_selected():
    assert selected_columns(0.5, SEEDS[0]) == [0]
