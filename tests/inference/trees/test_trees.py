"""The compiled sampler against the Pyro program's posterior, on rows few enough to list every tree."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from pyro import poutine
from scipy import special, stats

from pyrogrove.inference.trees.chains import sample_trees
from pyrogrove.models.trees.model import BayesianTrees, split_points

X = np.array([[0, 0], [0, 0], [0, 1], [1, 0], [1, 1], [1, 1], [2, 0], [2, 0], [2, 0], [2, 1]], dtype=float)
Y = np.array([-1.0, -0.6, 0.1, -0.2, 0.9, 0.3, 0.2, 0.8, -0.1, 1.4])
LOOSE = BayesianTrees(split_probability=0.9, depth_penalty=0.4)  # deep trees are likely, so swaps matter
MEANS = torch.linspace(-7, 7, 281, dtype=torch.float64)[:, None, None]
VARIANCES = torch.logspace(-2, 1.6, 40, dtype=torch.float64)[:, None]


def every_tree(cells=((0, 2), (0, 1)), depth=9):
    """Trees as None or (feature, cut, left, right), given each feature's range of cuts."""
    yield None
    for j, (low, high) in enumerate(cells if depth else ()):
        for cut in range(low, high):
            sides = [cells[:j] + (side,) + cells[j + 1 :] for side in ((low, cut), (cut + 1, high))]
            for left, right in itertools.product(*(every_tree(side, depth - 1) for side in sides)):
                yield j, cut, left, right


def sites_of(tree, leaf_sites, number=0, node=1):
    name = f"{number}/{node}"
    if tree is None:
        own = {f"{name}/{site}": value for site, value in leaf_sites(node).items()}
        return {f"{name}/split": torch.tensor(0.0).double(), **own}
    rule = {
        "split": torch.tensor(1.0).double(),
        "feature": torch.tensor(tree[0]),
        "cut": torch.tensor(tree[1]),
    }
    below = sites_of(tree[2], leaf_sites, number, 2 * node) | sites_of(
        tree[3], leaf_sites, number, 2 * node + 1
    )
    return {f"{name}/{site}": value for site, value in rule.items()} | below


def log_densities(model, values, y=None):
    trace = poutine.trace(poutine.condition(model, values)).get_trace(torch.tensor(X), y)
    sites = {k: s for k, s in trace.nodes.items() if s["type"] == "sample" and k != "rows"}
    return {name: site["fn"].log_prob(site["value"]) for name, site in sites.items()}, sites


def log_structure(densities):
    parts = ("split", "feature", "cut", "too_small", "no_threshold")
    return sum(float(value) for name, value in densities.items() if name.rsplit("/")[-1] in parts)


def leaf_of_each_row(tree):
    values = sites_of(tree, lambda node: {"mean": torch.tensor(float(node)).double()})
    return log_densities(LOOSE, values)[1]["y"]["fn"].loc.long().numpy()


def log_joint(model, tree, y):
    """log p(tree, y), with the program's leaf parameters summed out over a grid."""
    values = sites_of(tree, lambda node: {"mean": MEANS, "variance": VARIANCES}) | {"variance": VARIANCES}
    densities, _ = log_densities(model, values, torch.tensor(y))
    cell = (VARIANCES[:, 0] * (VARIANCES[1] / VARIANCES[0]).log()).log()
    leaf, total = leaf_of_each_row(tree), torch.zeros(())
    for node in np.unique(leaf):
        given = densities["y"][..., leaf == node].sum(-1) + densities[f"0/{node}/mean"][..., 0]
        given = given.logsumexp(0) + (MEANS[1] - MEANS[0]).log().sum()
        if model.noise == "leaf":
            given = (given + densities[f"0/{node}/variance"][:, 0] + cell).logsumexp(0)
        total = total + given
    if model.noise == "shared":
        total = (total + densities["variance"][:, 0] + cell).logsumexp(0)
    return log_structure(densities) + float(total)


def visited(model, y, draws=60_000):
    forest = sample_trees(model, X, y, warmup=100, draws=draws, thin=12, seed=0).forest
    feature, threshold, child = forest.feature.tolist(), forest.threshold.tolist(), forest.child.tolist()

    def nested(node):
        if feature[node] < 0:
            return None
        return feature[node], int(threshold[node]), nested(child[node]), nested(child[node] + 1)

    return Counter(tuple(map(nested, roots)) for roots in forest.roots.tolist())


def assert_frequencies(counts, forests, log_weights):
    exact = special.softmax(log_weights)
    seen = np.array([counts[forest] for forest in forests]) / counts.total()
    assert seen[exact > 0].sum() == pytest.approx(1)
    assert np.abs(seen - exact).sum() / 2 < 0.025
    # The distance above would miss a wrong ratio for rare trees.
    assert np.all(np.abs(seen - exact) <= 10 * np.sqrt(exact / counts.total()))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LOOSE, Y),
        (replace(LOOSE, min_samples_leaf=2), Y),
        (replace(LOOSE, noise="leaf"), Y),
        (replace(LOOSE, noise="probit", offset=0.3), (Y > 0.25).astype(float)),
    ],
    ids=["shared", "large leaves", "leaf variances", "probit"],
)
def test_one_tree_has_the_exact_posterior(model, y):
    trees = list(every_tree())
    assert len(trees) == 62
    assert_frequencies(visited(model, y), [(t,) for t in trees], [log_joint(model, t, y) for t in trees])


def test_without_a_likelihood_it_returns_the_prior():
    trees = list(every_tree())
    log_prior = [log_structure(log_densities(LOOSE, sites_of(tree, lambda node: {}))[0]) for tree in trees]
    assert np.exp(log_prior).sum() == pytest.approx(1)
    assert_frequencies(visited(LOOSE, None), [(t,) for t in trees], log_prior)
    model = BayesianTrees(n_trees=5, scale=2.0, noise_scale=0.7, offset=1.0)
    chain = sample_trees(model, X, None, warmup=10, draws=4000, seed=1)
    assert stats.kstest(chain.fitted[:, 0], stats.norm(1, 2).cdf).pvalue > 1e-3
    assert stats.kstest(chain.noise**2, stats.invgamma(1.5, scale=1.5 * 0.49).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("n_trees", "depth", "sparse"), [(2, 1, False), (2, 1, True), (1, 2, True)])
def test_sums_and_the_sparse_prior_have_the_exact_posterior(n_trees, depth, sparse):
    model = replace(LOOSE, n_trees=n_trees, max_depth=depth, sparse=sparse)
    # Gauss's rules are exact here: the prior of a forest is a polynomial in α and the feature shares.
    alphas, weights = special.roots_sh_jacobi(2 if sparse else 1, 0.25, 0.25)
    shares = special.roots_sh_chebyt(2 if sparse else 1)[0]
    variances = VARIANCES[:, 0].numpy()
    forests, log_weights = list(itertools.product(every_tree(depth=depth), repeat=n_trees)), []
    for forest in forests:
        values = {"variance": VARIANCES}
        for number, tree in enumerate(forest):
            values |= sites_of(tree, lambda node: {}, number)
        prior = 0.0
        for (alpha, weight), share in itertools.product(zip(alphas, weights, strict=True), shares):
            values["activity"] = torch.tensor(alpha**0.25)
            values["feature_shares"] = torch.tensor([share, 1 - share])
            densities, _ = log_densities(model, values)
            prior += weight * np.exp(log_structure(densities))
        kernel = sum(np.equal.outer(*[leaf_of_each_row(t)] * 2) for t in forest) * model.leaf_variance
        marginal = [stats.multivariate_normal(cov=kernel + v * np.eye(len(Y))).logpdf(Y) for v in variances]
        noise_prior = densities["variance"][:, 0].numpy() + np.log(variances)
        log_weights.append(np.log(prior) + special.logsumexp(marginal + noise_prior))
    assert_frequencies(visited(model, Y), forests, log_weights)


@pytest.mark.parametrize("n_trees", [1, 20])
def test_stored_trees_give_the_chains_own_fitted_values(n_trees):
    rng = np.random.default_rng(0)
    x = np.column_stack([1e9 + rng.random(600), rng.lognormal(size=600), np.ones(600)])
    y = np.sin(20 * (x[:, 0] - 1e9)) + np.log(x[:, 1])
    chain = sample_trees(BayesianTrees(n_trees), x, y, warmup=2000, draws=5, seed=0)
    np.testing.assert_allclose(chain.forest.predict(x)[..., 0], chain.fitted, atol=1e-4)
    assert np.mean((chain.fitted - y) ** 2) < 0.4 * y.var()
    counts = chain.forest.split_counts(3)
    assert counts[:, :2].sum(1).min() > 10 and not counts[:, 2].any()


def test_thresholds_separate_observed_values():
    neighbours = [1.0 + 2**-52, 1.0 + 2**-51, 3.0]
    (points,) = split_points(np.array(neighbours)[:, None])
    assert np.searchsorted(points, neighbours).tolist() == [0, 1, 2]
    (points,) = split_points(np.random.default_rng(0).lognormal(size=(5000, 1)))
    assert 200 < len(points) <= 255 and np.all(np.diff(points) > 0)
