"""From format 2 to format 3. Nothing here may change, or read the package's own constants."""

from typing import Any

import numpy as np

from pyrogrove.storage.records import Node

#: The fields that each record has gained, with the values at which it answers as it did.
_ADDED: dict[str, dict[str, Any]] = {
    "fit": {"digest": None},
    "outcome": {"warp": None, "effects_on_outcome": False, "reason": ""},
    "gaussian_process": {"on_rows": True},
    "ranges": {"exact": True},
    "column": {"merged": False, "exact": False, "rows": 0, "inferred": False},
    "encoding": {"indexed": False},
    "stack": {"spread": 0.7},
    "layout": {"common_recode": None},
    "svnn": {"diffuse": None, "volume": None},
    "interpolation": {"fine": np.zeros(0, np.int64)},
    "image_range": {"mean_sum": np.inf, "greatest_sum": np.inf, "mark": 1.0},
    "spatial_prior": {"gains": None, "scaling_power": 0.0},
}


def upgrade(node: Node) -> Node:
    if node.kind == "covariates":
        terms = Node("volume_terms", {"knots": (), "layer": 0})
        return Node(node.kind, node.parts | {"volume": terms if node.parts["volume"] else None})
    return Node(node.kind, node.parts | _ADDED.get(node.kind, {}))
