"""Posterior draws of a `BayesianTrees` model: one chain of the compiled sweep in `sweep`."""

import math
from dataclasses import dataclass

import numpy as np

from pyrogrove.inference.trees import sweep
from pyrogrove.inference.trees.terms import TermChain
from pyrogrove.models.likelihoods.compiled import Augmentation
from pyrogrove.models.tables.terms import TermDraws
from pyrogrove.models.trees.forest import Forest
from pyrogrove.models.trees.model import BayesianTrees, split_points

_ROW_UPDATES_A_CALL = 2e8  # a fraction of a second, after which Python can be interrupted
_SETTLING = 20  # rounds before the first tree, so that the intercepts are the first to take up the groups
_NOISE = {"shared": sweep.SHARED, "leaf": sweep.LEAF, "probit": sweep.PROBIT}
_SWEEP_OF = {
    Augmentation.NORMAL: sweep.GIVEN,
    Augmentation.WEIGHTED: sweep.WEIGHTED,
    Augmentation.COUNTS: sweep.COUNTS,
    None: sweep.WEIGHTED,  # the working responses of `auxiliary` have weights
}


@dataclass(frozen=True)
class TreeChain:
    """The kept draws of one chain.

    Attributes
    ----------
    forest
        The trees, without the model's offset. With a variance for each leaf, output 1 is its noise level.
    fitted
        (draws, rows): the offset plus the sum of trees at the training rows.
    noise
        (draws,): the noise's standard deviation; 1 under a probit link, and meaningless beside leaf variances.
    acceptance
        (draws,): the share of moves accepted since the draw before.
    terms
        If the model has a `likelihood`, its sites and any random intercepts. `fitted` leaves those out.
    """

    forest: Forest
    fitted: np.ndarray
    noise: np.ndarray
    acceptance: np.ndarray
    terms: TermDraws | None = None


@dataclass(frozen=True)
class BinnedRows:
    """Training rows by their place among each feature's thresholds, for chains to share."""

    bins: np.ndarray  # (features, rows)
    cuts: np.ndarray  # (features,)
    points: np.ndarray  # (features, most cuts)
    levels: np.ndarray  # (rows, groupings)

    @classmethod
    def of(cls, x: np.ndarray, groupings: int = 0, min_samples_leaf: int = 1) -> "BinnedRows":
        """Bin the rows of `x`, which end with their levels of so many groupings."""
        x, levels = np.hsplit(np.asarray(x, float), [x.shape[1] - groupings])
        points = split_points(x, min_samples_leaf)
        bins = np.array([np.searchsorted(p, column) for p, column in zip(points, x.T, strict=True)], np.uint8)
        cuts = np.array([len(p) for p in points], dtype=np.int64)
        padded = np.zeros((len(points), max(cuts.max(), 1)))
        padded[np.arange(padded.shape[1]) < cuts[:, None]] = np.concatenate(points)
        return cls(bins, cuts, padded, levels)


def sample_trees(
    model: BayesianTrees,
    x: np.ndarray | BinnedRows,
    y: np.ndarray | None,
    *,
    warmup: int,
    draws: int,
    thin: int = 1,
    seed: int | np.random.SeedSequence | np.random.Generator,
) -> TreeChain:
    """Run one chain of `warmup + draws * thin` sweeps from stumps. Without `y` it samples the prior."""
    rows = x if isinstance(x, BinnedRows) else BinnedRows.of(x, model.groupings, model.min_samples_leaf)
    if y is not None and (np.shape(y) != rows.bins.shape[1:] or not np.isfinite(y).all()):
        raise ValueError(f"y must hold one finite number for each of the {rows.bins.shape[1]} rows.")
    if warmup < 0 or min(draws, thin) < 1:
        raise ValueError(f"Need warmup ≥ 0, draws ≥ 1 and thin ≥ 1; got {warmup}, {draws} and {thin}.")
    state, data, prior = _start(model, rows, y)
    rng = np.random.default_rng(seed)
    block = int(_ROW_UPDATES_A_CALL / (model.n_trees * (rows.bins.shape[1] + 1000))) + 1
    if model.likelihood is not None and y is not None:
        chain = TermChain(model.likelihood, model.intercepts, rows.levels, y, model.offset)
        chain.advance(_SETTLING, True, rng)
        advance = chain.with_trees(state, data, prior)
        for done in range(0, warmup, block):
            advance(int(min(block, warmup - done)), True, rng)
        kept = []
        for _ in range(draws):
            for done in range(0, thin, block):
                nodes, rate = advance(int(min(block, thin - done)), False, rng)
            kept.append((nodes, rate, chain.terms.base.astype(np.float32), chain.draw()))
        trees, acceptance, sums, terms = zip(*kept, strict=True)
        forest = _as_forest(np.concatenate(trees), rows.points, model)
        return TreeChain(forest, np.array(sums), np.ones(draws), np.array(acceptance), TermDraws.join(terms))
    for done in range(0, warmup, block):
        sweep.advance(state, data, prior, 1, min(block, warmup - done), rng)
    block = block // thin + 1
    parts = [
        sweep.advance(state, data, prior, min(block, draws - done), int(thin), rng)
        for done in range(0, draws, block)
    ]
    nodes, fitted, scalars = (np.concatenate(part) for part in zip(*parts, strict=True))
    forest = _as_forest(nodes, rows.points, model)
    unseen = TermDraws.prior(model.likelihood, model.intercepts, draws, rng) if model.likelihood else None
    return TreeChain(forest, fitted + np.float32(model.offset), np.sqrt(scalars[:, 0]), scalars[:, 1], unseen)


def _start(
    model: BayesianTrees, rows: BinnedRows, y: np.ndarray | None
) -> tuple[sweep.State, sweep.Data, sweep.Prior]:
    features, n = rows.bins.shape
    outcome = np.zeros(n) if y is None else np.asarray(y, dtype=float)
    target = (np.zeros(n) if model.noise == "probit" else outcome - model.offset).astype(np.float32)
    size = 2 ** (model.max_depth + 1) + 16  # padded, or every tree's root would compete for one cache set
    rule = np.zeros((model.n_trees, size, 2), np.int32)
    rule[:, 1, 0] = -1
    state = sweep.State(
        rule=rule,
        mean=np.zeros((model.n_trees, size), np.float32),
        leaf=np.ones((model.n_trees, n), np.uint16),
        leaf_noise=np.ones(size, np.float32),
        target=target,
        residual=target.copy(),
        weight=np.ones(n, np.float32),
        splits=np.zeros(features + 1, np.int64),
        scalars=np.array([1.0, model.split_probability]),
    )
    decay = np.append((1.0 + np.arange(model.max_depth)) ** -model.depth_penalty, 0.0)
    bins, cuts = np.array(rows.bins), np.array(rows.cuts)  # a read-only copy from joblib would compile anew
    data = sweep.Data(bins, cuts, model.concentration(cuts), decay, 2 * outcome - 1, float(model.offset))
    rate = 1 / model.leaf_variance
    prior = sweep.Prior(
        noise=_SWEEP_OF[model.likelihood.augmentation] if model.likelihood else _NOISE[model.noise],
        sparse=bool(model.sparse),
        max_alpha=float(model.split_probability),
        leaf_variance=float(model.leaf_variance),
        noise_df=float(model.noise_df),
        noise_variance=float(model.noise_scale**2),
        min_leaf=int(model.min_samples_leaf),
        splittable=int(np.count_nonzero(rows.cuts)),
        likelihood=y is not None,
        gamma_normaliser=math.lgamma(rate + 0.5) - (rate + 0.5) * math.log(rate),
    )
    return state, data, prior


def _as_forest(nodes: np.ndarray, points: np.ndarray, model: BayesianTrees) -> Forest:
    """Link up trees that were listed breadth first, one after another."""
    nodes = nodes.reshape(-1, 4)
    feature, cut = nodes[:, 0].astype(np.int32), nodes[:, 1].astype(np.int32)
    split = feature >= 0
    # A tree ends when it has one leaf more than splits, which is when that running excess sets a record.
    finished = np.maximum.accumulate(np.append(0, np.where(split, -1, 1).cumsum()))[:-1]
    roots = np.flatnonzero(np.diff(finished, prepend=-1))
    child = np.where(split, finished + 2 * split.cumsum() - 1, (~split).cumsum() - 1)
    threshold = np.zeros(len(nodes))
    threshold[split] = points[feature[split], cut[split]]
    value = np.ascontiguousarray(nodes[~split, 2 : 4 if model.noise == "leaf" else 3])
    value *= model.likelihood.leaf_sign if model.likelihood else 1
    return Forest(
        roots.reshape(-1, model.n_trees).astype(np.int32), feature, threshold, child.astype(np.int32), value
    )
