"""The choice of a family from the outcome, and the warp."""

import numpy as np
import pytest
import torch
from scipy import stats

from pyrogrove.models.likelihoods import Ordinal
from pyrogrove.models.likelihoods.automatic import choose_family
from pyrogrove.models.likelihoods.warp import Warp


def kind_of(y):
    choice = choose_family(np.asarray(y, float))
    return "ordinal" if isinstance(choice.likelihood, Ordinal) else "warped" if choice.warp else "gaussian"


CASES = {
    "normal": ("gaussian", lambda rng, n: rng.normal(size=n)),
    "IQ": ("gaussian", lambda rng, n: rng.normal(100, 15, n).round()),
    "one value a person, in five visits": ("gaussian", lambda rng, n: rng.normal(size=n // 5).repeat(5)),
    "one outlier": ("gaussian", lambda rng, n: np.append(rng.normal(size=n), 15)),
    "counts": ("ordinal", lambda rng, n: rng.poisson(1.5, n)),
    "long-tailed counts": ("ordinal", lambda rng, n: rng.negative_binomial(1, 0.15, n)),
    "a ceiling": ("ordinal", lambda rng, n: rng.normal(90, 22, n).round().clip(0, 100)),
    "costs with zeros": ("ordinal", lambda rng, n: rng.lognormal(7, 1, n) * (rng.random(n) < 0.6)),
    "volumes": ("warped", lambda rng, n: rng.lognormal(2, 1, n)),
    "skewed, of both signs": ("warped", lambda rng, n: 1 - rng.lognormal(0, 0.9, n)),
    "proportions": ("warped", lambda rng, n: rng.beta(1.2, 1.2, n)),
}


@pytest.mark.parametrize("rows", [100, 1000])
@pytest.mark.parametrize("case", CASES)
def test_the_usual_outcomes_are_told_apart(case, rows):
    expected, draw = CASES[case]
    found = [kind_of(draw(np.random.default_rng(seed), rows)) for seed in range(40)]
    assert found.count(expected) >= 37, found


def test_every_step_of_a_scale_is_a_level():
    family = choose_family(np.repeat([0.0, 5, 20, 25], 10)).likelihood
    assert family.levels == (0, 5, 10, 15, 20, 25) and min(family.shares) > 0


def test_a_proportion_keeps_within_zero_and_one():
    warp = choose_family(np.random.default_rng(0).beta(1.2, 1.2, 300)).warp
    np.testing.assert_array_equal(warp.undo(np.array([-50.0, 50])), [0, 1])


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, np.inf), (0, 4)])
@pytest.mark.parametrize("strength", [0, 0.5, 1])
def test_the_warps_density_and_mean_are_those_of_its_draws(bounds, strength):
    y = np.random.default_rng(0).lognormal(0, 0.7, 200).clip(*bounds)
    warp = Warp.to_normal_scores(y, *bounds).at_strength(strength, y)
    np.testing.assert_allclose(warp.undo(warp.apply(y)), y)
    draws = warp.undo(stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000, 1.5, 1.2))
    assert float(warp.mean(torch.tensor(1.5), torch.tensor(1.2))) == pytest.approx(draws.mean(), rel=1e-3)
    density = np.exp(warp.log_density(grid := np.linspace(0.5, 3, 5001), 1.5, 1.2))
    assert np.trapezoid(density, grid) == pytest.approx(np.mean((draws > 0.5) & (draws < 3)), abs=1e-3)
    for bound in filter(np.isfinite, bounds):
        mass = np.exp(warp.log_density(np.array([bound], float), 1.5, 1.2))
        assert mass == pytest.approx(np.mean(draws == bound), abs=1e-4)
