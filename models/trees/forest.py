"""Fitted trees as flat arrays: one form for posterior draws, CART and random forests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyrogrove.models.compiling import jit


@dataclass(frozen=True)
class Forest:
    """Draws of a sum of trees.

    Attributes
    ----------
    roots
        (draws, trees): the node at which each tree starts. A draw's nodes are contiguous.
    feature
        (nodes,): the column that a node splits on, or -1 at a leaf.
    threshold
        (nodes,): rows at or below it go left.
    child
        (nodes,): the left child, whose sibling follows it; at a leaf, its row of `value`.
    value
        (leaves, outputs).
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    child: np.ndarray
    value: np.ndarray

    def __post_init__(self) -> None:
        # Compiled code follows these indices unchecked, and they may come from a file.
        nodes, split = len(self.feature), self.feature >= 0
        if not (
            self.feature.shape == self.threshold.shape == self.child.shape == (nodes,)
            and self.roots.ndim == self.value.ndim == 2
            and min(self.roots.size, self.value.size) > 0
            and {self.roots.dtype.kind, self.feature.dtype.kind, self.child.dtype.kind} == {"i"}
            and {self.threshold.dtype.char, self.value.dtype.char} <= {"f", "d"}
            and np.all((self.roots >= 0) & (self.roots < nodes))
            and np.all(self.child >= np.where(split, np.arange(nodes) + 1, 0))
            and np.all(self.child < np.where(split, nodes - 1, len(self.value)))
        ):
            raise ValueError("These arrays do not describe trees.")

    @classmethod
    def join(cls, parts: Sequence["Forest"]) -> "Forest":
        """Return the draws of all `parts`, in order."""
        nodes = np.cumsum([0] + [len(part.feature) for part in parts])
        leaves = np.cumsum([0] + [len(part.value) for part in parts])
        child = [p.child + np.where(p.feature < 0, leaves[i], nodes[i]) for i, p in enumerate(parts)]
        return cls(
            np.concatenate([part.roots + nodes[i] for i, part in enumerate(parts)]).astype(np.int32),
            np.concatenate([part.feature for part in parts]),
            np.concatenate([part.threshold for part in parts]),
            np.concatenate(child).astype(np.int32),
            np.concatenate([part.value for part in parts]),
        )

    @classmethod
    def from_sklearn(cls, estimators: Sequence[Any], weight: float = 1.0) -> "Forest":
        """Make one draw, `weight` times the sum of scikit-learn's regression trees. They expect float32 inputs."""
        parts = []
        for estimator in estimators:
            tree = estimator.tree_
            splits = np.flatnonzero(tree.children_left >= 0)
            order = np.append(0, np.column_stack([tree.children_left, tree.children_right])[splits])
            leaf = tree.children_left[order] < 0
            child = np.where(leaf, leaf.cumsum() - 1, 2 * np.searchsorted(splits, order) + 1)
            value = (weight * tree.value[order[leaf], :, 0]).astype(np.float32)
            feature = np.where(leaf, -1, tree.feature[order]).astype(np.int32)
            parts.append(cls(np.zeros((1, 1), np.int32), feature, tree.threshold[order], child, value))
        joined = cls.join(parts)
        return cls(joined.roots.reshape(1, -1), joined.feature, joined.threshold, joined.child, joined.value)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return each draw's sum of leaf values, (draws, rows, outputs)."""
        columns = np.ascontiguousarray(x.T, dtype=float)
        if self.feature.max() >= len(columns):
            raise ValueError(f"The trees split on column {self.feature.max()}, but x has {len(columns)}.")
        total = np.zeros((len(self.roots), len(x), self.value.shape[1]))
        _add_leaves(self.roots, self.feature, self.threshold, self.child, self.value, columns, total)
        return total

    def split_counts(self, features: int) -> np.ndarray:
        """Return how often each draw splits on each column, (draws, features)."""
        splits = np.flatnonzero(self.feature >= 0)
        draw = np.searchsorted(self.roots[:, 0], splits, side="right") - 1
        counts = np.bincount(draw * features + self.feature[splits], minlength=len(self.roots) * features)
        return counts.reshape(-1, features)


@jit(nogil=True)
def _add_leaves(
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    child: np.ndarray,
    value: np.ndarray,
    columns: np.ndarray,
    total: np.ndarray,
) -> None:
    rows = columns.shape[1]
    at = np.empty(rows, np.uint32)
    moving = np.empty(rows, np.uint32)
    for draw in range(roots.shape[0]):
        for root in roots[draw]:
            # All rows descend a level at a time, so that no branch depends on the data.
            for i in range(rows):
                at[i], moving[i] = root, i
            count = rows if feature[root] >= 0 else 0
            while count:
                kept = 0
                for k in range(count):
                    row = moving[k]
                    node = at[row]
                    node = np.uint32(child[node] + (columns[np.uint32(feature[node]), row] > threshold[node]))
                    at[row], moving[kept] = node, row
                    kept += feature[node] >= 0
                count = kept
            for output in range(value.shape[1]):
                for i in range(rows):
                    total[draw, i, output] += value[np.uint32(child[at[i]]), output]
