"""Simulation-based calibration, in a short form of benchmarks/sbc.py: one chain a data set, on few rows.

The limit comes from theory. A right sampler gives uniform ranks, so each of a case's tests has a uniform p-value,
and by Bonferroni's inequality it fails the case with a probability of at most `ALPHA`. With 200 data sets, that
detects a posterior which is shifted by about 0.3 of its standard deviation.
"""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from pyrogrove.inference import SGHMC
from pyrogrove.models import BayesianTrees, Gaussian
from pyrogrove.models.likelihoods import Ordinal

SBC = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "sbc_ranks.py"))
ALPHA = 0.001
DATA_SETS = 200
TREES = BayesianTrees(n_trees=5, min_samples_leaf=3)


def miscalibrated(ranks):
    """The quantities whose ranks are biased or are not uniform, with their p-values."""
    unbiased = 2 * stats.norm.sf(SBC["rank_bias"](ranks).abs() * np.sqrt(len(ranks)))
    p_values = np.minimum(SBC["uniformity"](ranks), unbiased)
    return p_values[~(p_values > ALPHA / (2 * len(p_values)))].to_dict()


@pytest.mark.parametrize("likelihood", [Gaussian(), Ordinal()], ids=["gaussian", "ordinal"])
def test_the_default_sampler_is_calibrated(likelihood):
    """The chains integrate a Gaussian outcome's output layer out, and move any other family's non-centred."""
    assert not miscalibrated(SBC["svnn_ranks"](likelihood, SGHMC(), 25, DATA_SETS, chains=1))


def test_the_default_sampler_is_calibrated_on_the_linear_model():
    assert not miscalibrated(SBC["svnn_ranks"](Gaussian(), SGHMC(), 25, DATA_SETS, chains=1, linear=True))


@pytest.mark.filterwarnings("ignore:The sampler diverged")
def test_a_sampler_with_the_wrong_noise_is_rejected(wrong_noise):
    assert "log_likelihood" in miscalibrated(
        SBC["svnn_ranks"](Gaussian(), wrong_noise(), 25, DATA_SETS, chains=1)
    )


def test_the_tree_sampler_is_calibrated():
    assert not miscalibrated(SBC["tree_ranks"](TREES, 30, DATA_SETS))


def test_a_tree_sampler_with_the_wrong_prior_on_its_noise_is_rejected():
    wrong = replace(TREES, noise_scale=2 * TREES.noise_scale)
    assert "noise" in miscalibrated(SBC["tree_ranks"](TREES, 30, DATA_SETS, fitted_model=wrong))
