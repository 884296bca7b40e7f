"""The trees' sampler for each family against the Pyro program, whose prior draws are weighed by their likelihood."""

import numpy as np
import pytest
import torch
from pyro import poutine

from pyrogrove.inference.trees.chains import sample_trees
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import (
    Bernoulli,
    Gaussian,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
    Survival,
)
from pyrogrove.models.likelihoods.beta import Beta
from pyrogrove.models.trees.model import BayesianTrees


class Unaugmented(StudentT):
    """The trees get only its density. With an outlier, that is far from the quadratic which their proposals assume."""

    compiled_kernel = StudentT.compiled_kernel
    augmentation = None


X = np.array([[0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 2, 0, 1, 2, 0, 1], [0, 0, 1, 1, 0, 0, 1, 1]], dtype=float).T
COUNTS, DRAWS = [1, 0, 3, 0, 4, 9, 1, 3], 300_000
CASES = {
    "gaussian": (Gaussian(), [0.5, -0.9, 0.4, -1.0, -0.5, 1.6, 0.9, 0.3]),
    "student_t": (StudentT(), [-0.5, -0.9, 0.4, 4.0, 0.5, 1.6, 0.1, 0.3]),
    "density alone": (Unaugmented(), [-0.5, -0.9, 0.4, 4.0, 0.5, 1.6, 0.1, 0.3]),
    "ordinal": (Ordinal(), [1, 0, 3, 0, 3, 4, 1, 3]),
    "survival": (Survival(), [0.5, 0.3, -1.2, 0.4, -2.0, 4.0, 1.0, -0.5]),
    "beta": (Beta(0.4), [0.3, 0.05, 0.5, 0.2, 0.6, 0.95, 0.4, 0.7]),
    "probit": (Bernoulli("probit"), [0, 0, 1, 0, 1, 1, 0, 1]),
    "poisson": (Poisson(2.0), COUNTS),
    "negative_binomial": (NegativeBinomial(2.0), COUNTS),
    "large counts": (NegativeBinomial(2000.0), 300 + 900 * np.array(COUNTS)),
}


def weighed_prior_draws(model, x, y):
    """The first and last rows' sum of trees, whether the tree splits, and each site; then the log weights."""
    quantities, log_weights = [], []
    for split in (0, 1):
        rule = {"0/1/split": torch.tensor(float(split)).double()}
        once = poutine.trace(poutine.condition(model, rule)).get_trace(x, y).nodes
        free = [name for name in once if name.endswith(("/mean", "_z"))]
        values = {name: once[name]["fn"].sample((DRAWS,)) for name in free}
        leaves = [values[name] for name in free if name.endswith("/mean")]
        values |= {name: values[name][:, None] for name in free if name.endswith("/mean")}
        sites = poutine.trace(poutine.condition(model, rule | values)).get_trace(x, y).nodes
        log_weights.append(
            sites["y"]["fn"].log_prob(y).sum(-1) + sites["0/1/split"]["fn"].log_prob(rule["0/1/split"])
        )
        own = [values[name].reshape(DRAWS, -1) for name in model.likelihood.sites]
        if model.intercepts:
            own += [values["group_scale_z"], model.intercepts.values(values)[:, 0]]
        quantities.append(torch.column_stack([leaves[0], leaves[-1], torch.full((DRAWS,), split), *own]))
    return torch.cat(quantities).numpy(), torch.cat(log_weights).softmax(0).numpy()


@pytest.mark.parametrize("grouped", [False, True], ids=["independent", "crossed groups"])
@pytest.mark.parametrize("name", CASES)
def test_a_tree_has_the_programs_posterior(name, grouped):
    likelihood, y = CASES[name][0], np.array(CASES[name][1], float)
    intercepts, x = (Intercepts((3, 2)), X) if grouped else (None, X[:, :1])
    model = BayesianTrees(
        split_probability=0.4, max_depth=1, scale=0.7, likelihood=likelihood, intercepts=intercepts
    )
    with poutine.seed(rng_seed=0):
        values, weights = weighed_prior_draws(model, torch.tensor(x), torch.tensor(y))
    mean = weights @ values
    deviation = np.sqrt(weights @ (values - mean) ** 2)

    chain = sample_trees(model, x, y, warmup=500, draws=5000, thin=200, seed=0)
    terms, split = chain.terms, chain.forest.split_counts(1)
    groups = [np.log(terms.group_sds / intercepts.median), terms.values[:, 0]] if grouped else []
    draws = np.column_stack([chain.fitted[:, [0, -1]], split, terms.sites, *groups])
    error = np.sqrt(weights @ weights + 2 / len(draws))
    assert error < 0.04
    np.testing.assert_allclose((draws.mean(0) - mean) / deviation, 0, atol=4 * error)
    # Intercepts have heavy tails, so their deviations are far less sure.
    light = slice(3 + terms.sites.shape[1] + terms.group_sds.shape[1])
    np.testing.assert_allclose(draws.std(0)[light], deviation[light], rtol=4 * error)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_forest_has_one_posterior_with_and_without_its_augmentation(sparse):
    """Blocks of several deep trees are accepted or restored together, and share the sparse prior's counts."""
    rng = np.random.default_rng(0)
    x = rng.random((30, 3))
    y = np.sign(x[:, 0] - 0.5) + x[:, 1] + 0.4 * rng.standard_t(3, 30)

    def batch_means(likelihood):
        model = BayesianTrees(n_trees=6, depth_penalty=1.0, sparse=sparse, likelihood=likelihood)
        chain = sample_trees(model, x, y, warmup=1000, draws=4000, thin=50, seed=0)
        np.testing.assert_allclose(chain.forest.predict(x)[..., 0], chain.fitted, atol=0.01)
        draws = np.column_stack([chain.fitted[:, :5], chain.terms.sites, chain.forest.split_counts(3)])
        return np.column_stack([draws, draws**2]).reshape(40, 100, -1).mean(1), draws.std(0)

    (conjugate, sd), (generic, _) = batch_means(StudentT()), batch_means(Unaugmented())
    error = np.sqrt((conjugate.var(0) + generic.var(0)) / 39)
    assert np.all(error[: len(sd)] < 0.1 * sd)
    np.testing.assert_allclose((generic.mean(0) - conjugate.mean(0)) / error, 0, atol=4)


def test_a_subclass_does_not_get_its_parents_kernel():
    class Other(NegativeBinomial):
        pass

    assert (Other(100.0).compiled_kernel(), Other(100.0).augmentation, Other(100.0).leaf_sign) == (
        None,
        None,
        1,
    )
    with pytest.raises(ValueError, match="need a family with a `compiled_kernel`.*BNNRegressor"):
        sample_trees(BayesianTrees(likelihood=Other()), X, np.array(COUNTS), warmup=1, draws=1, seed=0)
