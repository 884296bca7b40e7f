"""From format 2 to format 3. Nothing here may change, or read the package's own constants."""

from typing import Any

from pyrogrove.storage.records import Node

#: The fields that each record has gained, with the values at which it answers as it did.
_ADDED: dict[str, dict[str, Any]] = {
    "fit": {"digest": None},
    "outcome": {"warp": None, "effects_on_outcome": False, "reason": ""},
    "gaussian_process": {"on_rows": True},
    "ranges": {"exact": True},
    "column": {"merged": False, "exact": False, "rows": 0},
    "layout": {"common_recode": None},
    "svnn": {"diffuse": None},
    "spatial_prior": {"gains": None, "scaling_power": 0.0},
}


def upgrade(node: Node) -> Node:
    return Node(node.kind, node.parts | _ADDED.get(node.kind, {}))
