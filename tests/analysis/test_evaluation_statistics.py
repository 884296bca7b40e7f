"""The intervals, regressions and tests behind `evaluate`, on cases whose answers are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from pyrogrove.analysis import shift
from pyrogrove.analysis.jackknife import jackknife
from pyrogrove.analysis.recalibration import AcceleratedTime, Logistic

ROWS = np.arange(60)


def test_the_jackknife_gives_students_interval_for_a_mean_and_wilsons_for_a_proportion():
    x = np.random.default_rng(0).normal(size=60)

    def means(rows):
        return {"mean": x[rows].mean(), "share": (x[rows] > 1).mean(), "all": 1.0}

    found = jackknife(means, ROWS, ROWS, 0.9, dict.fromkeys(["share", "all"], "proportion"))[["low", "high"]]
    assert_allclose(found.loc["mean"], stats.ttest_1samp(x, 0).confidence_interval(0.9))
    for name, count in (("share", (x > 1).sum()), ("all", 60)):
        assert_allclose(found.loc[name], stats.binomtest(count, 60).proportion_ci(0.9, "wilson"), atol=0.005)


def test_censored_calibration_is_the_maximum_likelihood():
    x, noise, ends = np.random.default_rng(0).normal(size=(3, 60))
    logs = 0.4 + 0.6 * x + noise
    events, logs = logs < ends + 1, np.minimum(logs, ends + 1)

    def loss(theta):
        normal = stats.norm(theta[1] + theta[0] * x, np.exp(theta[2]))
        return -np.where(events, normal.logpdf(logs), normal.logsf(logs)).sum()

    found = AcceleratedTime(np.where(events, 1, -1) * np.exp(logs), np.exp(x)).coefficients(ROWS)
    assert_allclose([found["slope"], found["intercept"]], optimize.minimize(loss, [1, 0, 0]).x[:2], atol=1e-4)


@pytest.mark.parametrize(
    "predicted", [np.linspace(0.1, 0.9, 60), np.full(60, 0.5)], ids=["separated", "constant"]
)
def test_a_slope_that_does_not_exist_is_nan(predicted):
    found = Logistic(1.0 * (ROWS >= 30), predicted).coefficients(ROWS)
    assert np.isnan(found["slope"]) and found["in_the_large"] == pytest.approx(0, abs=1e-8)


def test_the_test_of_mean_images_keeps_its_level_in_correlated_voxels():
    rng = np.random.default_rng(0)

    def compared(offset, visits=1):
        old, new = rng.normal(size=(2, 60, 40)) + 2 * rng.normal(size=(2, 60, 1))
        people = ROWS // visits
        return shift.of_images("image", old[people].mean(0), old.std(0), 60, new[people] + offset, people)

    for visits in (1, 3):
        assert 0.03 < np.mean([compared(0, visits).p_value < 0.1 for _ in range(200)]) < 0.15
    moved = compared(np.sqrt(5) * (-1) ** np.arange(40))
    assert moved.p_value < 1e-4 and moved.difference == pytest.approx(1, abs=0.15)


def test_a_shift_must_be_both_large_enough_and_beyond_chance_among_all_variables():
    def named(difference, rows, others=0):
        training = shift.Moments(0, 1, rows)
        shifts = [shift.of_moments("features", "x", "mean", training, training._replace(mean=difference))]
        return len(shift.judged(shifts + [shift.of_moments("", "z", "mean", training, training)] * others)[1])

    assert [named(0.5, 100), named(0.5, 100, others=100), named(0.5, 20), named(0.05, 10**6)] == [1, 0, 0, 0]
