"""Each family against scipy's distribution, and its compiled kernel against autograd."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

from pyrogrove.models.likelihoods import (
    Bernoulli,
    Categorical,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
    Survival,
)
from pyrogrove.models.likelihoods.beta import Beta
from pyrogrove.models.likelihoods.outcome import FAMILIES, Outcome
from pyrogrove.models.likelihoods.regression import as_latent, most_probable
from pyrogrove.models.pooling import pooled

PREDICTOR = np.array([-1.2, -0.1, 0.0, 0.7, 2.0])
SITES = np.array([0.4, -0.7, 0.9, 0.2])
NOISE = 0.5 * np.exp(SITES[0])
CASES = {
    "student_t": (StudentT(), [-30, 0.2, 1, 0.5, 4]),
    "ordinal": (Ordinal(shares=(0.1, 0.3, 0.05, 0.25, 0.3)), [0, 4, 2, 1, 3]),
    "poisson": (Poisson(3.0), [0, 1, 2, 40, 9]),
    "negative_binomial": (NegativeBinomial(3.0), [0, 1, 2, 40, 9]),
    "survival": (Survival(1.0), [0.5, -3, 2, -40, 900]),
    "beta": (Beta(0.3), [1e-4, 0.2, 0.5, 0.9, 0.999]),
}


def draw(family, predictor=PREDICTOR):
    sites = torch.tensor(SITES[None, : family.site_count], requires_grad=True)
    return torch.tensor(predictor, requires_grad=True), sites


def log_prob(family, predictor, sites, y):
    return family.log_prob(predictor[None, :, None], as_latent(family, sites), torch.tensor(y))[0]


def scipys(name):
    mean, shape = 3 * np.exp(PREDICTOR), np.exp(1 + 1.5 * SITES[0])
    share, precision = special.expit(special.logit(0.3) + PREDICTOR), 1 / (NOISE**2 * 0.3 * 0.7)
    return {
        "beta": stats.beta(precision * share, precision * (1 - share)),
        "student_t": stats.t(1 + 4 * np.exp(SITES[1]), PREDICTOR, NOISE),
        "poisson": stats.poisson(mean),
        "negative_binomial": stats.nbinom(shape, shape / (shape + mean)),
        "survival": stats.lognorm(NOISE, scale=np.exp(1 + PREDICTOR)),
    }[name]


@pytest.mark.parametrize("name", [name for name in CASES if name != "ordinal"])
@torch.no_grad()
def test_densities_and_quantiles_are_scipys(name):
    (family, y), law = CASES[name], scipys(name)
    y, (predictor, sites) = np.array(y, float), draw(family)
    expected = law.logpmf(y) if name in ("poisson", "negative_binomial") else law.logpdf(y)
    expected = np.where(y < 0, law.logsf(-y), expected) if name == "survival" else expected
    np.testing.assert_allclose(log_prob(family, predictor, sites, y), expected, rtol=1e-6)
    found = family.quantiles(predictor[None, :, None], as_latent(family, sites), (0.05, 0.5, 0.95))
    np.testing.assert_allclose(found.T, law.ppf([[0.05], [0.5], [0.95]]), rtol=1e-5, atol=1e-6)


@torch.no_grad()
def test_an_ordinal_level_is_where_a_normal_falls_among_the_cutpoints():
    family = CASES["ordinal"][0]
    predictor, sites = draw(family)
    given = predictor[None, :, None], as_latent(family, sites)
    cuts = np.concatenate([[-np.inf], family.cutpoints(given[1])[0], [np.inf]])
    expected = np.diff(stats.norm(PREDICTOR[:, None], NOISE).cdf(cuts))
    np.testing.assert_allclose(family.probabilities(*given), expected, atol=1e-9)
    np.testing.assert_allclose(family.mean(*given)[0], expected @ family.levels)
    levels = family.simulate(given[0].expand(20_000, -1, -1), given[1], np.random.default_rng(0))
    np.testing.assert_allclose(np.eye(5)[levels.astype(int)].mean(0), expected, atol=0.02)


@pytest.mark.parametrize("reach", [1, 20], ids=["near", "in the tails"])
@pytest.mark.parametrize("name", CASES)
def test_the_compiled_density_and_its_slopes_are_autograds(name, reach):
    family, y = CASES[name][0], np.array(CASES[name][1], float)
    predictor, sites = draw(family, reach * PREDICTOR)
    counts = np.array([1.0, 2, 1, 3, 0.5])
    expected = log_prob(family, predictor, sites, y) @ torch.tensor(counts)
    by_rows, by_sites = torch.autograd.grad(expected, [predictor, sites], materialize_grads=True)
    kernel = family.compiled_kernel()
    values, slopes, own = kernel.log_density(sites.detach().numpy()[0], reach * PREDICTOR, y, counts)
    for found, right in ((values @ counts, expected.item()), (slopes * counts, by_rows), (own, by_sites[0])):
        np.testing.assert_allclose(found, right, rtol=1e-7, atol=1e-7)


def test_every_kernel_has_a_name_of_its_own():
    """numba tells the kernels apart by the names of their classes."""
    families = [*FAMILIES.values(), Bernoulli("logit"), Bernoulli("probit"), Categorical(3)]
    assert len({type(family.compiled_kernel()).__name__ for family in families}) == len(families)


def test_a_regression_under_a_family_recovers_its_weights_despite_censoring():
    rng = np.random.default_rng(0)
    design = np.column_stack([rng.standard_normal(4000), np.ones(4000)])
    times, ends = np.exp(design @ [0.8, 1] + 0.5 * rng.standard_normal(4000)), rng.lognormal(1, size=4000)
    mode = most_probable(Survival(), np.where(times < ends, times, -ends), design, np.full(2, 0.01))
    np.testing.assert_allclose([*mode.weights, *mode.sites], [0.8, 1, 0], atol=0.06)


def test_an_ordered_categorical_keeps_its_order_and_its_unused_levels():
    words = ["none", "mild", "severe", "dead"]
    outcome = Outcome.of_numbers(pd.Categorical(["dead", "none", "mild", "none"], words, ordered=True), 4)
    assert (outcome.likelihood.labels, outcome.coded.tolist()) == (tuple(words), [3, 0, 1, 0])


def test_an_outcome_with_many_values_is_taken_by_its_ranks():
    y = np.random.default_rng(0).lognormal(size=3000)
    plain, logged = (Outcome.of_numbers(values, 3000, "ordinal") for values in (y, np.log(y)))
    levels = plain.likelihood.levels
    assert 50 < len(levels) <= 100 and not np.isin(levels, y).any()
    assert (levels[0], levels[-1]) == pytest.approx((np.sort(y)[:3].mean(), pooled(y).max()))
    assert np.abs(plain.coded - logged.coded).max() <= 1


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        ([1.0, 2, 3], "survival", "'time' and 'event'"),
        (pd.DataFrame({"time": [1, 2, 3], "event": [1, 2, 1]}), "survival", "row 1 holds '2'"),
        (pd.DataFrame({"time": [1, -2, 3], "event": 1}), "survival", "cannot be negative"),
        (pd.DataFrame({"time": [1, 2, 3], "event": 0}), "survival", "No training row has an event"),
        (pd.DataFrame({"time": pd.to_timedelta([1, 2, 3], "D"), "event": 1}), "survival", "such as days"),
        (pd.DataFrame({"time": [1, 2, 3], "event": 1}), "gaussian", "family='survival'"),
        (["low", "high", "low"], "ordinal", "ordered Categorical"),
        ([1, 2.5, 3], "negative_binomial", "needs counts, but row 1 holds 2.5"),
    ],
)
def test_an_outcome_that_does_not_fit_its_family_is_named(y, family, message):
    with pytest.raises(ValueError, match=message):
        Outcome.of_numbers(y, 3, family)
