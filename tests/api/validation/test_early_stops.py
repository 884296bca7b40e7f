"""The fits of splits stop when what is wanted of them has settled, and a permutation test when its answer is plain."""

import warnings

import numpy as np
import pytest
from scipy import signal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from pyrogrove import STGPClassifier, STGPRegressor, cross_validate, permutation_test, stability_selection
from pyrogrove.fitting import goals
from pyrogrove.fitting.images import ImageSampler
from pyrogrove.inference import SGHMC
from pyrogrove.validation import jobs

RNG = np.random.default_rng(0)
X = RNG.standard_normal((120, 12))
Y = X[:, 3:6].sum(1) + 1.5 * RNG.standard_normal(120)
SPLIT = [(np.arange(90), np.arange(90, 120))]
QUIET = {"random_state": 0, "progress": False}


@pytest.fixture
def steps(monkeypatch):
    """The steps of each fit so far."""
    found, finish = [], ImageSampler.posterior

    def counted(self, run, missed):
        found.append(run._final_state.warmup + run._final_state.thin * run.draws.sizes["draw"])
        return finish(self, run, missed)

    monkeypatch.setattr(ImageSampler, "posterior", counted)
    return found


@pytest.mark.parametrize("classes", [False, True])
def test_a_fold_stops_sooner_than_a_whole_fit_and_predicts_the_same(classes, steps):
    model, y = (STGPClassifier(**QUIET), Y > 0) if classes else (STGPRegressor(**QUIET), Y)
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        found = cross_validate(model, X, y, cv=SPLIT).predictions["model"]
    model.fit(X[:90], y[:90])
    expected = model.predict_proba(X[90:]) if classes else model.predict(X[90:])
    noise = np.mean(expected * (1 - expected)) if classes else 1.5**2
    assert steps[0] < steps[1] / 2 and np.mean((found - expected) ** 2) < 0.01 * noise


def test_held_out_outcomes_change_nothing_of_a_folds_fit(steps):
    other = np.concatenate([Y[:90], -3 * Y[90:]])
    first, second = (cross_validate(STGPRegressor(**QUIET), X, y, cv=SPLIT) for y in (Y, other))
    np.testing.assert_array_equal(first.predictions["model"], second.predictions["model"])


def test_a_fold_that_does_not_settle_says_so_and_given_counts_are_obeyed(steps, monkeypatch):
    monkeypatch.setattr(goals, "MOST_MONTE_CARLO_SHARE", 0)
    monkeypatch.setattr(SGHMC, "most_steps", 1100)
    with pytest.warns(ConvergenceWarning, match="still disagree on the held-out predictions"):
        cross_validate(STGPRegressor(**QUIET), X, Y, cv=SPLIT)
    with pytest.warns(ConvergenceWarning, match="have not converged"):
        cross_validate(STGPRegressor(warmup=20, draws=10, thin=1, **QUIET), X, Y, cv=SPLIT)
    assert 800 < steps[0] <= 1100 and steps[1] == 30


def test_a_subsample_stops_when_its_map_has_settled(steps, monkeypatch):
    stable = stability_selection(STGPRegressor(**QUIET), X, Y, splits=2)
    monkeypatch.setattr("pyrogrove.validation.stability.Selected", lambda: None)
    whole = stability_selection(STGPRegressor(**QUIET), X, Y, splits=2)
    assert stable.mask[4] and (stable.mask == whole.mask).all() and sum(steps[:2]) < 0.7 * sum(steps[2:])


def test_the_monte_carlo_error_is_that_of_correlated_draws_and_shows_a_chain_that_is_stuck():
    draws = signal.lfilter([0.6], [1, -0.8], RNG.standard_normal((4, 300, 500)), axis=1)[:, 100:]
    assert goals.monte_carlo_share(draws, 3.0) == pytest.approx(draws.mean((0, 1)).var() / 4, rel=0.2)
    assert goals.monte_carlo_share(draws[:1], 3.0) == pytest.approx(draws[0].mean(0).var() / 4, rel=0.2)
    draws[0] += 2
    assert goals.monte_carlo_share(draws, 3.0) > 0.04


def test_a_permutation_test_stops_at_the_tenth_score_that_is_as_good_however_many_workers_run_ahead():
    noise = np.random.default_rng(1).standard_normal(120)
    whole = permutation_test(Ridge(), X, noise, cv=2, stop_after=None)
    count = np.flatnonzero(whole.null_scores >= whole.score)[9] + 1
    for n_jobs in (None, 3):
        early = permutation_test(Ridge(), X, noise, cv=2, n_jobs=n_jobs)
        np.testing.assert_array_equal(early.null_scores, whole.null_scores[:count])
        assert early.p_value == 10 / count and "Besag" in repr(early) and len(whole.null_scores) == 99
    assert permutation_test(Ridge(), X, Y, cv=2, permutations=19).p_value == 0.05


def test_p_values_after_early_stops_are_uniform_under_the_null():
    rng, half = np.random.default_rng(0), [(np.arange(10), np.arange(10, 20))]
    tests = (
        permutation_test(
            Ridge(),
            rng.normal(size=(20, 1)),
            rng.normal(size=20),
            cv=half,
            permutations=9,
            stop_after=2,
            random_state=seed,
        )
        for seed in range(200)
    )
    p = np.array([test.p_value for test in tests])
    for level in (1 / 10, 2 / 8, 2 / 4, 2 / 3):
        assert (p <= level).mean() == pytest.approx(level, abs=3 * np.sqrt(level * (1 - level) / 200))


def test_slow_tasks_move_to_processes_and_give_the_same_results(monkeypatch):
    expected, counts, parallel = cross_validate(KNeighborsRegressor(), X, Y), [], jobs.run_parallel
    monkeypatch.setattr("pyrogrove.utils.cores.allowed_cores", lambda: 2)
    monkeypatch.setattr(
        jobs,
        "run_parallel",
        lambda calls, n, **more: counts.append((len(calls), n)) or parallel(calls, n, **more),
    )
    cross_validate(KNeighborsRegressor(), X, Y)
    monkeypatch.setattr(jobs, "_WORTH_PROCESSES", 0)
    found = cross_validate(KNeighborsRegressor(), X, Y)
    assert counts == [(4, 2)]
    np.testing.assert_array_equal(found.predictions["model"], expected.predictions["model"])
