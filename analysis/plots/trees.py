"""One tree of a `Forest`, as indented text or as a figure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pyrogrove.models.trees.forest import Forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Node:
    """A question with its answers for yes and no, or a leaf's label."""

    label: str
    children: tuple["Node", ...] = ()

    @classmethod
    def read(
        cls, forest: Forest, node: int, names: Sequence[str], leaf: Callable[[np.ndarray], str]
    ) -> "Node":
        """Read the tree under `node`, with columns called `names` and each leaf's values worded by `leaf`."""
        child = forest.child[node]
        if forest.feature[node] < 0:
            return cls(leaf(forest.value[child]))
        question = f"{names[forest.feature[node]]} ≤ {forest.threshold[node]:.6g}"
        return cls(question, tuple(cls.read(forest, child + side, names, leaf) for side in (0, 1)))


def format_tree(node: Node, indent: str = "") -> str:
    """Return the tree as lines of text."""
    lines = [node.label]
    for child, branch, below in zip(node.children, ("├─ yes: ", "└─ no: "), ("│  ", "   "), strict=False):
        lines.append(indent + branch + format_tree(child, indent + below))
    return "\n".join(lines)


def plot_tree(root: Node, ax: "Axes | None" = None) -> "Axes":
    """Draw the tree from left to right, one leaf a line, so that large trees stay legible."""
    boxes: list[tuple[int, float, Node]] = []
    edges: list[tuple[int, float, float, str]] = []

    def place(node: Node, depth: int) -> float:
        heights = [place(child, depth + 1) for child in node.children]
        height = float(np.mean(heights)) if heights else -float(sum(not n.children for _, _, n in boxes))
        edges.extend((depth, height, end, word) for end, word in zip(heights, ("yes", "no"), strict=False))
        boxes.append((depth, height, node))
        return height

    place(root, 0)
    depth, leaves = max(d for d, _, _ in boxes), (len(boxes) + 1) // 2
    if ax is None:
        import matplotlib.pyplot as plt

        column = 0.5 + 0.065 * max(len(node.label) for _, _, node in boxes)
        _, ax = plt.subplots(figsize=(column * (depth + 1), 0.4 + 0.34 * leaves), layout="constrained")
    for x, start, end, word in edges:
        ax.plot([x, x, x + 1], [start, end, end], color="0.6", linewidth=1)
        ax.annotate(
            word, (x, end), (-3, 0), textcoords="offset points", ha="right", va="center", size=7, color="0.4"
        )
    for x, y, node in boxes:
        fill = "white" if node.children else "#dcecd9"
        box = {"boxstyle": "round,pad=0.2", "fc": fill, "ec": "0.4", "lw": 0.7}
        ax.text(x, y, node.label, ha="center", va="center", size=8, bbox=box, parse_math=False)
    ax.set(xlim=(-0.5, depth + 0.5), ylim=(0.4 - leaves, 0.6))
    ax.set_axis_off()
    return ax
