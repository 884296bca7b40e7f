"""From format 2 to format 3. Nothing here may change, or read the package's own constants."""

from typing import Any

from pyrogrove.storage.records import Node

#: The fields that each record has gained, with the values at which it answers as it did.
_ADDED: dict[str, dict[str, Any]] = {}


def upgrade(node: Node) -> Node:
    return Node(node.kind, node.parts | _ADDED.get(node.kind, {}))
