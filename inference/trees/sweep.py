"""The compiled Metropolis–Hastings sweep over a sum of trees.

Each tree in turn is proposed a grow, prune, change or swap (Chipman, George and McCulloch 1998) against the
residuals of the others, with its leaf parameters integrated out; those are then drawn from their conjugate
posterior. Every move rewrites the subtree under one node, so one acceptance ratio serves all four:

    p(new) p(residuals | new) q(old | new) / (p(old) p(residuals | old) q(new | old)).

A tree is a heap, `rule[node] = (feature, cut)` with the feature -1 at a leaf, and each row keeps the number
of its leaf. Rows are handled in whole passes without branches, which the compiler turns into vector code.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pyrogrove.models.compiling import jit
from pyrogrove.models.likelihoods.compiled import normal_above

#: The kinds of sweep. For `GIVEN`, `WEIGHTED` and `COUNTS`, the caller sets the variance and the residuals before
#: each sweep. `WEIGHTED` rows have weights. For `COUNTS`, a row's "residual" is its rate, and its "weight" its count.
SHARED, LEAF, PROBIT, GIVEN, WEIGHTED, COUNTS = range(6)
VARIANCE, ALPHA = range(2)  # places in State.scalars
_FEATURE, _CUT = range(2)
_COUNT, _SUM, _SQUARES = range(3)
_WEIGHT = _SQUARES  # no model has both
_GROW, _PRUNE, _CHANGE, _SWAP = range(4)
_P_GROW = _P_PRUNE = 0.3
_P_SWAP = 0.05
_FEW_LEAVES = 10  # up to here a vector pass for each leaf beats one scalar pass for all

# The helpers allocate nothing, and without the runtime they do not count references to every array they get.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_helper = jit(**_OPTIONS)
_row_pass = jit(**_OPTIONS, fastmath={"reassoc", "nsz", "contract"})


class Prior(NamedTuple):
    """The numbers of a `BayesianTrees` model."""

    noise: int
    sparse: bool
    max_alpha: float
    leaf_variance: float
    noise_df: float
    noise_variance: float
    min_leaf: int
    splittable: int  # features that have a threshold
    likelihood: bool
    gamma_normaliser: float  # the log normalising constant of the prior of log-gamma leaves


class Data(NamedTuple):
    """The training rows, and the prior's tables."""

    bins: ndarray  # (features, rows) uint8: a row goes left if its bin is at most the cut
    cuts: ndarray  # (features,): how many thresholds
    concentration: ndarray  # (features,): of the sparse prior, summing to 1
    decay: ndarray  # (max_depth + 1,): (1 + depth)^-β, and 0 at the last depth
    sign: ndarray  # (rows,): ±1 for a binary outcome
    offset: float


class State(NamedTuple):
    """One chain, changed in place."""

    rule: ndarray  # (trees, nodes, 2) int32
    mean: ndarray  # (trees, nodes) float32
    leaf: ndarray  # (trees, rows) uint16
    leaf_noise: ndarray  # (nodes,) float32
    target: ndarray  # (rows,) float32: the outcome, or its probit latent, less the offset
    residual: ndarray  # (rows,) float32
    weight: ndarray  # (rows,) float32
    splits: ndarray  # (features + 1,): how often the forest uses each feature, then the total
    scalars: ndarray


class _Scratch(NamedTuple):
    nodes: ndarray  # (3, nodes): the whole tree, the old subtree, the new subtree
    leaves: ndarray  # the leaves of those three
    stats: ndarray  # (2, nodes, 3): by node, as the tree is and as proposed
    routed: ndarray  # (rows,): each row's leaf as proposed
    leaves_at: ndarray  # (max_depth + 1,): the number of the forest's leaves at each depth


# Passes over the rows


@_row_pass
def _add_means(residual: ndarray, leaf: ndarray, leaves: ndarray, mean: ndarray, sign: float) -> None:
    factor = np.float32(sign)
    if len(leaves) > _FEW_LEAVES:
        for i in range(len(leaf)):
            residual[i] += factor * mean[leaf[i]]
        return
    zero = np.float32(0)
    for k in range(0, len(leaves), 3):  # node 0 holds no rows, so it pads the last three
        a = np.uint16(leaves[k])
        b = np.uint16(leaves[k + 1] if k + 1 < len(leaves) else 0)
        c = np.uint16(leaves[k + 2] if k + 2 < len(leaves) else 0)
        at_a, at_b, at_c = factor * mean[a], factor * mean[b], factor * mean[c]
        for i in range(len(leaf)):
            node = leaf[i]
            residual[i] += (
                (at_a if node == a else zero) + (at_b if node == b else zero) + (at_c if node == c else zero)
            )


@_row_pass
def _summarise(residual: ndarray, leaf: ndarray, leaves: ndarray, stats: ndarray, squares: bool) -> None:
    """Count and sum the residuals in each of `leaves`. The statistics of other nodes may be overwritten."""
    if squares or len(leaves) > _FEW_LEAVES:
        for node in leaves:
            stats[node, _COUNT] = stats[node, _SUM] = stats[node, _SQUARES] = 0.0
        for i in range(len(leaf)):
            node, value = leaf[i], np.float64(residual[i])
            stats[node, _COUNT] += 1.0
            stats[node, _SUM] += value
            stats[node, _SQUARES] += value * value
        return
    zero, one = np.float32(0), np.float32(1)
    for k in range(0, len(leaves), 2):
        a, b = np.uint16(leaves[k]), np.uint16(leaves[k + 1] if k + 1 < len(leaves) else 0)
        count_a = count_b = sum_a = sum_b = zero
        for i in range(len(leaf)):
            node, value = leaf[i], residual[i]
            in_a, in_b = one if node == a else zero, one if node == b else zero
            count_a += in_a
            count_b += in_b
            sum_a += in_a * value
            sum_b += in_b * value
        stats[a, _COUNT], stats[a, _SUM], stats[b, _COUNT], stats[b, _SUM] = count_a, sum_a, count_b, sum_b


@_row_pass
def _scale_rates(rate: ndarray, leaf: ndarray, leaves: ndarray, mean: ndarray, sign: float) -> None:
    """Do for the rates of counts what `_add_means` does for residuals."""
    one, power = np.float32(1), np.float32(-sign)
    for k in range(0, len(leaves), 3):
        a = np.uint16(leaves[k])
        b = np.uint16(leaves[k + 1] if k + 1 < len(leaves) else 0)
        c = np.uint16(leaves[k + 2] if k + 2 < len(leaves) else 0)
        at_a, at_b, at_c = np.exp(power * mean[a]), np.exp(power * mean[b]), np.exp(power * mean[c])
        for i in range(len(leaf)):
            node = leaf[i]
            rate[i] *= (
                (at_a if node == a else one) * (at_b if node == b else one) * (at_c if node == c else one)
            )


@_row_pass
def _summarise_weighted(
    residual: ndarray, weight: ndarray, leaf: ndarray, leaves: ndarray, stats: ndarray, counts: bool
) -> None:
    """In each of `leaves`, count the rows, and sum their weights and their weighted residuals or their rates."""
    zero, one = np.float32(0), np.float32(1)
    for k in range(0, len(leaves), 2):
        a, b = np.uint16(leaves[k]), np.uint16(leaves[k + 1] if k + 1 < len(leaves) else 0)
        count_a = count_b = sum_a = sum_b = mass_a = mass_b = zero
        for i in range(len(leaf)):
            node, own = leaf[i], weight[i]
            value = residual[i] * (one if counts else own)
            in_a, in_b = one if node == a else zero, one if node == b else zero
            count_a, mass_a, sum_a = count_a + in_a, mass_a + in_a * own, sum_a + in_a * value
            count_b, mass_b, sum_b = count_b + in_b, mass_b + in_b * own, sum_b + in_b * value
        stats[a, _COUNT], stats[a, _SUM], stats[a, _WEIGHT] = count_a, sum_a, mass_a
        stats[b, _COUNT], stats[b, _SUM], stats[b, _WEIGHT] = count_b, sum_b, mass_b


@_helper
def _gather(state: State, leaf: ndarray, leaves: ndarray, stats: ndarray, noise: int) -> None:
    if noise in (WEIGHTED, COUNTS):
        _summarise_weighted(state.residual, state.weight, leaf, leaves, stats, noise == COUNTS)
    else:
        _summarise(state.residual, leaf, leaves, stats, noise == LEAF)


@_helper
def _shift_residuals(state: State, tree: int, leaves: ndarray, noise: int, sign: float) -> None:
    """Take a tree out of the fit (1), or put it in (-1)."""
    if noise == COUNTS:
        _scale_rates(state.residual, state.leaf[tree], leaves, state.mean[tree], sign)
    else:
        _add_means(state.residual, state.leaf[tree], leaves, state.mean[tree], sign)


@_row_pass
def _route(
    bins: ndarray, rule: ndarray, leaf: ndarray, old: ndarray, nodes: ndarray, routed: ndarray
) -> None:
    """Send the rows of the `old` leaves down the subtree `nodes`. Other rows keep their leaf."""
    top = np.uint16(nodes[0])
    for i in range(len(leaf)):
        routed[i] = leaf[i]
    for k in range(0, len(old), 2):
        a, b = np.uint16(old[k]), np.uint16(old[min(k + 1, len(old) - 1)])
        for i in range(len(leaf)):
            node = routed[i]
            routed[i] = top if (node == a) | (node == b) else node
    for split in nodes:
        if rule[split, _FEATURE] >= 0:
            column, cut = bins[rule[split, _FEATURE]], np.uint8(rule[split, _CUT])
            here, left, right = np.uint16(split), np.uint16(2 * split), np.uint16(2 * split + 1)
            for i in range(len(leaf)):
                node, below = routed[i], right if column[i] > cut else left
                routed[i] = below if node == here else node


@_row_pass
def _sum_of_squares(residual: ndarray) -> float:
    total = 0.0
    for i in range(len(residual)):
        total += np.float64(residual[i]) ** 2
    return total


# Walks over one tree


@_helper
def _walk(rule: ndarray, top: int, nodes: ndarray, leaves: ndarray) -> tuple[int, int]:
    """List the nodes under `top` breadth first, and its leaves; return how many of each."""
    nodes[0], seen, count, found = top, 0, 1, 0
    while seen < count:
        node = nodes[seen]
        seen += 1
        if rule[node, _FEATURE] < 0:
            leaves[found] = node
            found += 1
        else:
            nodes[count], nodes[count + 1] = 2 * node, 2 * node + 1
            count += 2
    return count, found


@_helper
def _depth(node: int) -> int:
    depth = 0
    while node > 1:
        node, depth = node >> 1, depth + 1
    return depth


@_helper
def _cell(rule: ndarray, cuts: ndarray, node: int, feature: int) -> tuple[int, int]:
    """Return the cuts low ≤ c < high of `feature` that the node's ancestors leave."""
    low, high = 0, cuts[feature]
    while node > 1:
        if rule[node >> 1, _FEATURE] == feature:
            cut = rule[node >> 1, _CUT]
            low, high = (max(low, cut + 1), high) if node & 1 else (low, min(high, cut))
        node >>= 1
    return low, high


@_helper
def _used_up(rule: ndarray, cuts: ndarray, node: int) -> int:
    """Count the features that the node's ancestors have left without a threshold."""
    count = 0
    while node > 1:
        feature = rule[node >> 1, _FEATURE]
        low, high = _cell(rule, cuts, node, feature)
        count += high <= low  # true only at a feature's last split on the way down
        node >>= 1
    return count


@_helper
def _fits(rule: ndarray, node: int, move: int) -> bool:
    """Say whether `move` applies at `node`. A swap is named by the child, and a prune needs two leaves below."""
    if move == _GROW:
        return rule[node, _FEATURE] < 0
    if rule[node, _FEATURE] < 0:
        return False
    if move == _PRUNE:
        return rule[2 * node, _FEATURE] < 0 and rule[2 * node + 1, _FEATURE] < 0
    return move == _CHANGE or node > 1


@_helper
def _places(rule: ndarray, nodes: ndarray, move: int) -> int:
    count = 0
    for node in nodes:
        count += _fits(rule, node, move)
    return count


# The collapsed posterior of a subtree


@_helper
def _log_structure(rule: ndarray, nodes: ndarray, data: Data, prior: Prior, alpha: float) -> float:
    """Return the subtree's log prior, without the sparse prior's choice of features."""
    total = 0.0
    for node in nodes:
        probability = alpha * data.decay[_depth(node)]
        available = 1 if prior.sparse else prior.splittable - _used_up(rule, data.cuts, node)
        if rule[node, _FEATURE] >= 0:
            low, high = _cell(rule, data.cuts, node, rule[node, _FEATURE])
            if not low <= rule[node, _CUT] < high:
                return -np.inf
            total += math.log(probability / (available * (high - low)))
        elif available:
            total += math.log(1 - probability)
    return total


@_helper
def _count_splits(rule: ndarray, nodes: ndarray, splits: ndarray, concentration: ndarray, step: int) -> float:
    """Add (1) or remove (-1) the subtree's splits; return their log probability given all other splits.

    The Dirichlet probabilities are integrated out, which leaves a Pólya urn.
    """
    total, own = 0.0, 1 if step > 0 else 0
    for node in nodes:
        feature = rule[node, _FEATURE]
        if feature >= 0:
            splits[feature] += step
            splits[-1] += step
            total += math.log((splits[feature] - own + concentration[feature]) / (splits[-1] - own + 1))
    return total


@_helper
def _leaf_posterior(stats: ndarray, node: int, prior: Prior) -> tuple[float, float, float]:
    """For a leaf with its own variance, return the mean's precision in units of 1 / σ², and σ²'s shape and rate."""
    count = stats[node, _COUNT]
    weight = count + prior.noise_variance / prior.leaf_variance
    scatter = max(stats[node, _SQUARES] - stats[node, _SUM] ** 2 / weight, 0.0)
    return weight, (prior.noise_df + count) / 2, (prior.noise_df * prior.noise_variance + scatter) / 2


@_helper
def _log_marginal(stats: ndarray, leaves: ndarray, prior: Prior, variance: float) -> float:
    """Return log p(residuals | leaves), equation (3), up to terms that no move changes."""
    total = 0.0
    for node in leaves:
        if node > 1 and stats[node, _COUNT] < prior.min_leaf:
            return -np.inf
        if not prior.likelihood:
            continue
        if prior.noise == LEAF:
            weight, shape, rate = _leaf_posterior(stats, node, prior)
            total += 0.5 * math.log(prior.noise_variance / prior.leaf_variance / weight)
            total += math.lgamma(shape) - shape * math.log(rate) - math.lgamma(prior.noise_df / 2)
            total += prior.noise_df / 2 * math.log(prior.noise_df * prior.noise_variance / 2)
        elif prior.noise == COUNTS:
            rate = 1 / prior.leaf_variance
            shape = rate + 0.5 + stats[node, _WEIGHT]
            total += math.lgamma(shape) - shape * math.log(rate + stats[node, _SUM]) - prior.gamma_normaliser
        else:
            ratio = variance / prior.leaf_variance
            weight = stats[node, _WEIGHT if prior.noise == WEIGHTED else _COUNT] + ratio
            total += 0.5 * (math.log(ratio / weight) + stats[node, _SUM] ** 2 / (variance * weight))
    return total


# Proposals


@_helper
def _draw_rule(rule: ndarray, node: int, cuts: ndarray, splits: ndarray, rng: Generator) -> None:
    """Give `node` a new rule. Half the features come in proportion to `splits`, if that counts any."""
    ticket = int(rng.random() * (2 * splits[-1] + 1))
    if ticket < splits[-1]:
        feature = 0
        while ticket >= splits[feature]:
            ticket, feature = ticket - splits[feature], feature + 1
    else:
        feature = int(rng.random() * len(cuts))
    low, high = _cell(rule, cuts, node, feature)
    rule[node, _FEATURE], rule[node, _CUT] = feature, low + int(rng.random() * max(high - low, 0))


@_helper
def _rule_probability(rule: ndarray, node: int, cuts: ndarray, splits: ndarray) -> float:
    """Return the probability that `_draw_rule` gives the rule that `node` has."""
    feature = rule[node, _FEATURE]
    low, high = _cell(rule, cuts, node, feature)
    return (splits[feature] + (splits[-1] + 1) / len(cuts)) / (2 * splits[-1] + 1) / max(high - low, 1)


@_helper
def _swap(rule: ndarray, child: int) -> None:
    """Exchange the rules of `child` and its parent, and of its sibling too if that has the same rule."""
    parent, sibling = child >> 1, child ^ 1
    same = rule[child, _FEATURE] == rule[sibling, _FEATURE] and rule[child, _CUT] == rule[sibling, _CUT]
    for part in (_FEATURE, _CUT):
        rule[parent, part], rule[child, part] = rule[child, part], rule[parent, part]
        if same:
            rule[sibling, part] = rule[child, part]


@_helper
def _propose(
    rule: ndarray, nodes: ndarray, node: int, move: int, cuts: ndarray, splits: ndarray, rng: Generator
) -> float:
    """Apply `move` at `node` of the tree `nodes`; return q(old | new) / q(new | old)."""
    leaves = (len(nodes) + 1) // 2
    if move == _SWAP:
        _swap(rule, node)
        return 1.0
    if move == _CHANGE:
        if rng.random() < 0.5:  # nudge the threshold, on every scale from one step to the whole cell
            low, high = _cell(rule, cuts, node, rule[node, _FEATURE])
            step = int((high - low) ** rng.random())
            rule[node, _CUT] += step if rng.random() < 0.5 else -step
            return 1.0
        back = _rule_probability(rule, node, cuts, splits)
        _draw_rule(rule, node, cuts, splits, rng)
        return back / _rule_probability(rule, node, cuts, splits)
    prunable = _places(rule, nodes, _PRUNE)
    if move == _PRUNE:
        back = (1.0 if leaves == 2 else _P_GROW) / (leaves - 1) * _rule_probability(rule, node, cuts, splits)
        rule[node, _FEATURE] = -1
        return back / (_P_PRUNE / prunable)
    prunable += node == 1 or rule[node ^ 1, _FEATURE] >= 0  # otherwise the node takes its parent's place
    _draw_rule(rule, node, cuts, splits, rng)
    rule[2 * node, _FEATURE] = rule[2 * node + 1, _FEATURE] = -1
    forth = (1.0 if leaves == 1 else _P_GROW) / leaves * _rule_probability(rule, node, cuts, splits)
    return _P_PRUNE / prunable / forth


@_helper
def _choose(rule: ndarray, nodes: ndarray, rng: Generator) -> tuple[int, int]:
    """Draw a move, and one of the nodes where it applies."""
    u = rng.random()
    if len(nodes) == 1 or u < _P_GROW:
        move = _GROW
    elif u < _P_GROW + _P_PRUNE:
        move = _PRUNE
    else:
        move = _SWAP if u > 1 - _P_SWAP and len(nodes) > 3 else _CHANGE
    ticket = int(rng.random() * _places(rule, nodes, move))
    for node in nodes:
        ticket -= _fits(rule, node, move)
        if ticket < 0:
            break
    return move, node


@_helper
def _move(
    tree: int, size: int, state: State, data: Data, prior: Prior, work: _Scratch, rng: Generator
) -> bool:
    """Make one Metropolis–Hastings step on a tree of `size` nodes, which `work` lists and summarises."""
    rule, leaf, whole = state.rule[tree], state.leaf[tree], work.nodes[0, :size]
    alpha, variance = state.scalars[ALPHA], state.scalars[VARIANCE]
    move, node = _choose(rule, whole, rng)
    if move == _GROW and data.decay[_depth(node)] == 0:
        return False
    top = node >> 1 if move == _SWAP else node
    count, found = _walk(rule, top, work.nodes[1], work.leaves[1])
    old, old_leaves = work.nodes[1, :count], work.leaves[1, :found]
    old_feature, old_cut = rule[node, _FEATURE], rule[node, _CUT]
    log_ratio = -_log_structure(rule, old, data, prior, alpha)
    if prior.sparse:
        log_ratio -= _count_splits(rule, old, state.splits, data.concentration, -1)

    log_ratio += math.log(_propose(rule, whole, node, move, data.cuts, state.splits, rng))
    count, found = _walk(rule, top, work.nodes[2], work.leaves[2])
    new, new_leaves = work.nodes[2, :count], work.leaves[2, :found]
    log_ratio += _log_structure(rule, new, data, prior, alpha)
    if prior.sparse:
        log_ratio += _count_splits(rule, new, state.splits, data.concentration, 1)
    if log_ratio > -np.inf:
        _route(data.bins, rule, leaf, old_leaves, new, work.routed)
        if move == _PRUNE:
            for k in range(3):
                work.stats[1, top, k] = work.stats[0, 2 * top, k] + work.stats[0, 2 * top + 1, k]
        else:
            _gather(state, work.routed, new_leaves, work.stats[1], prior.noise)
        log_ratio += _log_marginal(work.stats[1], new_leaves, prior, variance)
        log_ratio -= _log_marginal(work.stats[0], old_leaves, prior, variance)
        if rng.random() < math.exp(log_ratio):
            routed = work.routed
            for i in range(len(leaf)):
                leaf[i] = routed[i]
            for changed in new_leaves:
                for k in range(3):
                    work.stats[0, changed, k] = work.stats[1, changed, k]
            return True

    if prior.sparse:
        _count_splits(rule, new, state.splits, data.concentration, -1)
    if move == _SWAP:
        _swap(rule, node)
    else:
        rule[node, _FEATURE], rule[node, _CUT] = old_feature, old_cut
    if prior.sparse:
        _count_splits(rule, old, state.splits, data.concentration, 1)
    return False


# Gibbs steps


@_helper
def _draw_leaves(
    tree: int, leaves: ndarray, stats: ndarray, state: State, prior: Prior, rng: Generator
) -> None:
    variance = state.scalars[VARIANCE]
    for node in leaves:
        if not prior.likelihood:
            stats[node, _COUNT] = stats[node, _SUM] = stats[node, _SQUARES] = 0.0
        if prior.noise == COUNTS:
            rate = 1 / prior.leaf_variance
            factor = rng.standard_gamma(rate + 0.5 + stats[node, _WEIGHT]) / (rate + stats[node, _SUM])
            state.mean[tree, node] = math.log(factor)
            continue
        if prior.noise == LEAF:
            weight, shape, rate = _leaf_posterior(stats, node, prior)
            variance = rate / rng.standard_gamma(shape)
            state.leaf_noise[node] = math.sqrt(variance)
        else:
            weight = (
                stats[node, _WEIGHT if prior.noise == WEIGHTED else _COUNT] + variance / prior.leaf_variance
            )
        state.mean[tree, node] = (
            stats[node, _SUM] / weight + math.sqrt(variance / weight) * rng.standard_normal()
        )


@_helper
def _draw_latents(state: State, data: Data, rng: Generator) -> None:
    """Draw the probit's latent outcomes (Albert and Chib 1993)."""
    for i in range(len(state.target)):
        fitted = state.target[i] - state.residual[i]
        state.residual[i] = data.sign[i] * normal_above(-data.sign[i] * (fitted + data.offset), rng)
        state.target[i] = fitted + state.residual[i]


@_helper
def draw_alpha(state: State, data: Data, prior: Prior, work: _Scratch, rng: Generator) -> None:
    """Make random-walk steps of the sparse prior's log α, given the number of splits and of leaves at each depth."""
    leaves_at, decay = work.leaves_at, data.decay
    for depth in range(len(leaves_at)):
        leaves_at[depth] = 0
    for tree in range(len(state.rule)):
        for k in range(_walk(state.rule[tree], 1, work.nodes[0], work.leaves[0])[1]):
            leaves_at[_depth(work.leaves[0, k])] += 1
    for _ in range(3):
        alpha = state.scalars[ALPHA]
        step = 2 * rng.standard_normal() / math.sqrt(state.splits[-1] + 0.25)
        proposed = alpha * math.exp(step)
        if proposed < prior.max_alpha:
            log_ratio = (state.splits[-1] + 0.25) * step  # the prior density of log α grows as α^(1/4)
            for depth in range(len(decay)):
                log_ratio += leaves_at[depth] * math.log(
                    (1 - proposed * decay[depth]) / (1 - alpha * decay[depth])
                )
            if rng.random() < math.exp(log_ratio):
                state.scalars[ALPHA] = proposed


@jit(**_OPTIONS, inline="always")
def _update_tree(tree: int, state: State, data: Data, prior: Prior, work: _Scratch, rng: Generator) -> bool:
    """Move one tree and draw its leaves. Return whether the move was accepted."""
    rule, leaf = state.rule[tree], state.leaf[tree]
    size, found = _walk(rule, 1, work.nodes[0], work.leaves[0])
    _shift_residuals(state, tree, work.leaves[0, :found], prior.noise, 1.0)
    _gather(state, leaf, work.leaves[0, :found], work.stats[0], prior.noise)
    accepted = _move(tree, size, state, data, prior, work, rng)
    if accepted:
        size, found = _walk(rule, 1, work.nodes[0], work.leaves[0])
    _draw_leaves(tree, work.leaves[0, :found], work.stats[0], state, prior, rng)
    _shift_residuals(state, tree, work.leaves[0, :found], prior.noise, -1.0)
    return accepted


@_helper
def sweep(state: State, data: Data, prior: Prior, work: _Scratch, rng: Generator) -> int:
    """Update every tree, then what they share. Return how many moves were accepted."""
    if prior.noise == PROBIT and prior.likelihood:
        _draw_latents(state, data, rng)
    accepted = 0
    for tree in range(len(state.rule)):
        accepted += _update_tree(tree, state, data, prior, work, rng)
    if prior.noise == SHARED:
        rows = len(state.residual) if prior.likelihood else 0
        rate = (prior.noise_df * prior.noise_variance + _sum_of_squares(state.residual[:rows])) / 2
        state.scalars[VARIANCE] = rate / rng.standard_gamma((prior.noise_df + rows) / 2)
    if prior.sparse:
        draw_alpha(state, data, prior, work, rng)
    return accepted


@_helper
def update_block(
    first: int, end: int, state: State, data: Data, prior: Prior, work: _Scratch, rng: Generator
) -> int:
    """Update the trees from `first` up to `end` in a random direction, which makes the whole update reversible."""
    accepted, backwards = 0, rng.random() < 0.5
    for k in range(end - first):
        accepted += _update_tree(end - 1 - k if backwards else first + k, state, data, prior, work, rng)
    return accepted


@_helper
def copy_block(first: int, end: int, source: State, target: State, work: _Scratch) -> None:
    """Copy all that `update_block` changes for the trees from `first` up to `end`."""
    for tree in range(first, end):
        for k in range(_walk(source.rule[tree], 1, work.nodes[0], work.leaves[0])[0]):
            node = work.nodes[0, k]
            target.mean[tree, node] = source.mean[tree, node]
            for part in (_FEATURE, _CUT):
                target.rule[tree, node, part] = source.rule[tree, node, part]
        for i in range(len(source.residual)):
            target.leaf[tree, i] = source.leaf[tree, i]
    for i in range(len(source.residual)):
        target.residual[i] = source.residual[i]
    for feature in range(len(source.splits)):
        target.splits[feature] = source.splits[feature]


@jit(nogil=True)
def scratch(state: State, data: Data) -> _Scratch:
    size = state.rule.shape[1]
    return _Scratch(
        np.empty((3, size), np.int64),
        np.empty((3, size), np.int64),
        np.zeros((2, size, 3)),
        np.empty(state.leaf.shape[1], np.uint16),
        np.empty(len(data.decay), np.int64),
    )


@jit(nogil=True)
def record(state: State, work: _Scratch) -> ndarray:
    """List each tree's nodes in turn, breadth first, with four numbers for each: feature, cut, mean and leaf noise."""
    records = [np.float32(0) for _ in range(0)]
    for tree in range(len(state.rule)):
        count, _ = _walk(state.rule[tree], 1, work.nodes[0], work.leaves[0])
        for node in work.nodes[0, :count]:
            records.append(np.float32(state.rule[tree, node, _FEATURE]))
            records.append(np.float32(state.rule[tree, node, _CUT]))
            records.append(state.mean[tree, node])
            records.append(state.leaf_noise[node])
    return np.array(records)


@jit(nogil=True)
def advance(
    state: State, data: Data, prior: Prior, draws: int, thin: int, rng: Generator
) -> tuple[ndarray, ndarray, ndarray]:
    """Make `draws` times `thin` sweeps, and record the chain after every `thin`.

    Return the trees' nodes as `record` lists them; the sum of trees at each row, (draws, rows); and each draw's
    variance and acceptance rate.
    """
    trees, rows = state.leaf.shape
    work = scratch(state, data)
    fitted, scalars = np.empty((draws, rows), np.float32), np.empty((draws, 2))
    records = [np.float32(0) for _ in range(0)]
    for draw in range(draws):
        accepted = 0
        for _ in range(thin):
            accepted += sweep(state, data, prior, work, rng)
        scalars[draw, 0], scalars[draw, 1] = state.scalars[VARIANCE], accepted / (thin * trees)
        for i in range(rows):
            fitted[draw, i] = state.target[i] - state.residual[i]
        for value in record(state, work):
            records.append(value)
    return np.array(records), fitted, scalars
