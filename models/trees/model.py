"""Bayesian CART and sums of such trees, as a Pyro program.

Equations (1) to (3) of Chakraborty, Kamat and Chakraborty, after Chipman, George and McCulloch (1998, 2010).
Nodes are numbered as in a heap: the root is 1, and node k has the children 2k and 2k + 1.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Bernoulli, Likelihood
from pyrogrove.models.likelihoods.compiled import Augmentation
from pyrogrove.models.pooling import FEWEST_ROWS, pooled
from pyrogrove.models.sites import sample_site

MAX_CUTS = 255  # so that a row's place among a feature's thresholds fits in a byte


def split_points(x: np.ndarray, min_samples_leaf: int = 1) -> list[np.ndarray]:
    """Return each column's candidate thresholds: midway between its observed values, thinned to `MAX_CUTS`.

    Thinning keeps quantiles of the rows and an even grid over the range, so sparse tails can be split too. Where a
    leaf needs several rows, the values are pooled first, so that no two thresholds enclose a single row.
    """
    points = []
    for column in pooled(x, min(min_samples_leaf, FEWEST_ROWS)).T:
        values, counts = np.unique(column, return_counts=True)
        below = np.arange(len(values) - 1)
        if len(below) > MAX_CUTS:
            even = MAX_CUTS // 4
            quantiles = np.linspace(0, len(column), MAX_CUTS - even + 2)[1:-1]
            by_rank = np.searchsorted(counts.cumsum(), quantiles)
            by_range = np.searchsorted(values, np.linspace(values[0], values[-1], even + 2)[1:-1]) - 1
            below = np.unique(np.append(by_rank, by_range).clip(0, len(values) - 2))
        middle = values[below] / 2 + values[below + 1] / 2
        points.append(np.where(middle < values[below + 1], middle, values[below]))
    return points


@dataclass(frozen=True)
class BayesianTrees:
    """A sum of `n_trees` regression trees for a standardised outcome, or for a 0/1 outcome by a probit link.

    A node at depth D splits with probability α (1 + D)^-β, on a feature that is uniform among those with a
    threshold left in the node's cell, at one of those thresholds. Leaf means are N(0, τ²) with
    τ = `scale` / √`n_trees`, and noise variances are InverseGamma(ν / 2, ν λ² / 2). The prior is conditioned
    on every leaf holding `min_samples_leaf` rows, which the program states as a factor.

    Parameters
    ----------
    n_trees : int, default=1
        The number of trees in the sum.
    noise : {"shared", "leaf", "probit"}, default="shared"
        "shared" gives all rows one variance. "leaf", which needs a single tree, gives each leaf its own variance σ²,
        and that leaf's mean the prior N(0, σ² τ² / λ²). "probit" is for a binary outcome.
    split_probability : float, default=0.95
        α, the probability that the root splits.
    depth_penalty : float, default=2.0
        β, which makes deeper splits less likely.
    scale : float, default=1.0
        The prior standard deviation of the sum of trees.
    noise_scale : float, default=0.5
        λ, the scale of the noise's prior.
    noise_df : float, default=3.0
        ν, the degrees of freedom of the noise's prior.
    offset : float, default=0.0
        A constant that is added to the sum of trees.
    sparse : bool, default=False
        If True, features are drawn with shared Dirichlet probabilities of total concentration 1 (Linero 2018), and
        α is `split_probability` times the fourth power of a uniform variable. A forest can then use few features, and
        one of 20 trees uses none about half the time. Trees that draw a feature with no threshold left are
        conditioned away.
    source : tuple of int, default=None
        For each column, the feature that it encodes. Under the sparse prior a factor's columns count as one.
    min_samples_leaf : int, default=1
        The fewest rows that a leaf may hold.
    max_depth : int, default=10
        The depth at which no node splits, from 1 to 14.
    likelihood : Likelihood, default=None
        A family of one output, whose predictor is the sum of trees, in the place of `noise`. For counts, the
        exponential of a leaf is Gamma(1 / τ² + 1 / 2, 1 / τ²), which is conjugate and nearly the same as the normal
        prior. For a negative binomial with a large baseline, the exponential of minus the leaf has that prior.
    intercepts : Intercepts, default=None
        Random intercepts, which need a `likelihood`. The rows then end with a column of levels for each grouping.
    """

    n_trees: int = 1
    noise: Literal["shared", "leaf", "probit"] = "shared"
    split_probability: float = 0.95
    depth_penalty: float = 2.0
    scale: float = 1.0
    noise_scale: float = 0.5
    noise_df: float = 3.0
    offset: float = 0.0
    sparse: bool = False
    source: tuple[int, ...] | None = None
    min_samples_leaf: int = 1
    max_depth: int = 10
    likelihood: Likelihood | None = None
    intercepts: Intercepts | None = None

    def __post_init__(self) -> None:
        rules = {
            "n_trees must be at least 1": self.n_trees >= 1,
            "noise must be 'shared', 'leaf' or 'probit'": self.noise in ("shared", "leaf", "probit"),
            "A variance for each leaf needs n_trees=1": self.noise != "leaf" or self.n_trees == 1,
            "split_probability must lie between 0 and 1": 0 < self.split_probability < 1,
            "depth_penalty must not be negative": self.depth_penalty >= 0,
            "Scales and noise_df must be positive": min(self.scale, self.noise_scale, self.noise_df) > 0,
            "Another family or random effects need a shared noise": not self.likelihood
            or self.noise == "shared",
            "Random intercepts need a likelihood": bool(self.likelihood or not self.intercepts),
            "max_depth must be from 1 to 14": 1 <= self.max_depth <= 14,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"{rule}; got {self}.")

    @property
    def leaf_variance(self) -> float:
        """The prior variance τ² of a leaf's mean."""
        return self.scale**2 / self.n_trees

    @property
    def groupings(self) -> int:
        """Internal: how many of the rows' columns hold levels."""
        return len(self.intercepts.levels) if self.intercepts else 0

    def _leaf_prior(self, variance: Tensor) -> dist.TorchDistribution:
        """Return a normal distribution, or the log-gamma one that is conjugate to counts."""
        if self.likelihood is None or self.likelihood.augmentation is not Augmentation.COUNTS:
            return dist.Normal(0 * variance, variance.sqrt())
        steps = [
            dist.transforms.ExpTransform().inv,
            dist.transforms.AffineTransform(0, self.likelihood.leaf_sign),
        ]
        return dist.TransformedDistribution(dist.Gamma(1 / variance + 0.5, 1 / variance), steps)

    def concentration(self, cuts: np.ndarray) -> np.ndarray:
        """Internal: return the sparse prior's Dirichlet parameter for columns with `cuts` thresholds each."""
        source = np.arange(len(cuts)) if self.source is None else np.array(self.source)
        weight = (cuts > 0) / np.bincount(source, cuts > 0).clip(1)[source]
        return weight / max(weight.sum(), 1)

    def __call__(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Run the Pyro program on the rows `x`, whose values also give the thresholds.

        Node k of tree t has the sites "t/k/split" and then either "t/k/feature" and "t/k/cut", a position in
        that feature's `split_points`, or "t/k/mean" and, if it has its own, "t/k/variance".

        Parameters
        ----------
        x : Tensor of shape (rows, columns)
            The features, followed by any columns of levels.
        y : Tensor of shape (rows,), default=None
            The observed outcomes. Without them, the program samples outcomes.

        Returns
        -------
        Tensor of shape (rows,)
            The outcomes.
        """
        points = split_points(x.numpy()[:, : x.shape[1] - self.groupings], self.min_samples_leaf)
        cuts = torch.tensor([len(p) for p in points])
        one = x.new_ones(())
        alpha, preference = self.split_probability * one, None
        if self.sparse and cuts.any():
            alpha = alpha * pyro.sample("activity", dist.Uniform(0 * one, one)) ** 4
            concentration = torch.as_tensor(self.concentration(cuts.numpy()), dtype=x.dtype)
            shares = pyro.sample("feature_shares", dist.Dirichlet(concentration[cuts > 0]))
            preference = x.new_zeros(len(cuts)).masked_scatter(cuts > 0, shares)
        variances = dist.InverseGamma(self.noise_df / 2 * one, self.noise_df * self.noise_scale**2 / 2 * one)
        shared = pyro.sample("variance", variances) if self.noise == "shared" and not self.likelihood else one

        def grow(tree: int, node: int, rows: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
            """Return the subtree's mean and variance at `rows`, zero elsewhere. Cuts low ≤ c < high are left."""
            site, depth = f"{tree}/{node}", node.bit_length() - 1
            weights = (high > low).to(x.dtype) if preference is None else preference
            chance = alpha * (1 + depth) ** -self.depth_penalty
            can_split = depth < self.max_depth and bool(weights.any())
            if can_split and pyro.sample(f"{site}/split", dist.Bernoulli(chance)):
                j = int(pyro.sample(f"{site}/feature", dist.Categorical(weights)))
                if high[j] > low[j]:
                    places = torch.arange(len(points[j]))
                    left_over = ((places >= low[j]) & (places < high[j])).to(x.dtype)
                    cut = int(pyro.sample(f"{site}/cut", dist.Categorical(left_over)))
                    goes_left, this = x[:, j] <= points[j][cut], torch.arange(len(cuts)) == j
                    left = grow(tree, 2 * node, rows & goes_left, low, high.masked_fill(this, cut))
                    right = grow(tree, 2 * node + 1, rows & ~goes_left, low.masked_fill(this, cut + 1), high)
                    return left[0] + right[0], left[1] + right[1]
                pyro.factor(f"{site}/no_threshold", -math.inf * one)
            if node > 1 and rows.sum() < self.min_samples_leaf:
                pyro.factor(f"{site}/too_small", -math.inf * one)
            variance, spread = shared, self.leaf_variance * one
            if self.noise == "leaf":
                variance = pyro.sample(f"{site}/variance", variances)
                spread = spread * variance / self.noise_scale**2
            return pyro.sample(f"{site}/mean", self._leaf_prior(spread)) * rows, variance * rows

        everyone = torch.ones(len(x), dtype=torch.bool)
        trees = [grow(tree, 1, everyone, torch.zeros_like(cuts), cuts) for tree in range(self.n_trees)]
        total = sum((mean for mean, _ in trees), start=self.offset * one)
        sites = self.intercepts.sites(1) if self.intercepts else {}
        sites |= self.likelihood.site_axes if self.likelihood else {}
        latent = {name: sample_site(name, tuple(axes.values()), 0 * one) for name, axes in sites.items()}
        if self.intercepts:
            total = total + self.intercepts.added(latent, x)[..., 0, :]
        likelihood = Bernoulli("probit") if self.noise == "probit" else self.likelihood
        with pyro.plate("rows", len(x), dim=-1):
            if likelihood:
                return pyro.sample("y", likelihood.distribution(total.unsqueeze(-1), latent), obs=y)
            return pyro.sample("y", dist.Normal(total, trees[0][1].sqrt()), obs=y)
