"""From format 4 to format 5. Nothing here may change, or read the package's own constants."""

from typing import Any

import numpy as np

from pyrogrove.storage.records import Node


def upgrade(node: Node) -> Node:
    """A model of an earlier format has no moderators, and its shared file no counts of classes or levels."""
    if node.kind == "slopes":
        mean = np.asarray(node.parts["mean"])
        return Node(node.kind, node.parts | {"moderated": np.zeros((*mean.shape, 0), mean.dtype)})
    added: dict[str, dict[str, Any]] = {
        "svnn": {"moderation": None},
        "covariates": {"moderators": ()},
        "digest": {"counts": ()},
    }
    return Node(node.kind, node.parts | added.get(node.kind, {}))
