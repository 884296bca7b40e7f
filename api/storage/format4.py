"""From format 4 to format 5. Nothing here may change, or read the package's own constants."""

import numpy as np

from pyrogrove.storage.records import Node


def upgrade(node: Node) -> Node:
    """A model of an earlier format has no moderators."""
    if node.kind == "slopes":
        mean = np.asarray(node.parts["mean"])
        return Node(node.kind, node.parts | {"moderated": np.zeros((*mean.shape, 0), mean.dtype)})
    added = {"svnn": {"moderation": None}, "covariates": {"moderators": ()}}
    return Node(node.kind, node.parts | added.get(node.kind, {}))
