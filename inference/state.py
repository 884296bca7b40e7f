"""The state of a back end, and its flat form, which checkpoints, saved models and CUDA graphs hold.

A state is a dataclass of tensors, whose fields may be further such dataclasses, or None. A plain dictionary of
tensors serves too. Its tensors keep their shapes from the first step on, and a step changes none of them in place.
"""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

import torch
from torch import Tensor


# States are not frozen only because a frozen dataclass is slow to build, and every step builds several.
@dataclass(kw_only=True)
class State:
    """Where the chains are. Each back end adds its own fields in a subclass.

    Attributes
    ----------
    position, lp, gradient
        The current draw (chains, size), its log density (chains,) and the gradient of that.
    order, rows, weights
        On minibatches: the order of the rows in this pass through the data, the rows that this step reads, and how
        many times each of them counts, if that differs between them.
    """

    position: Tensor
    lp: Tensor
    gradient: Tensor
    order: Tensor | None = None
    rows: Tensor | None = None
    weights: Tensor | None = None


AnyState = TypeVar("AnyState", bound=State)
_type_hints = cache(get_type_hints)


def saved_as(key: str) -> Any:
    """Declare a field whose key in the flat form is not its name. Released files fix those keys."""
    return field(metadata={"key": key})


def entries(state: Any) -> dict[str, Any]:
    """Return the top level of a state by name. `type(state)(**entries(state))` builds the state again."""
    return state if isinstance(state, dict) else vars(state)


def flatten(state: Any) -> dict[str, Tensor]:
    """Return all the tensors of a state, however deep they lie, in one dictionary."""
    if isinstance(state, dict):
        return state
    flat = {}
    for part in fields(state):
        value = getattr(state, part.name)
        if isinstance(value, Tensor):
            flat[part.metadata.get("key", part.name)] = value
        elif value is not None:
            flat |= flatten(value)
    return flat


def unflatten(kind: Any, flat: dict[str, Tensor]) -> Any:
    """Invert `flatten` for a state of the class `kind`. A part that has no tensor in `flat` is None."""
    if kind is dict:
        return flat
    values = {}
    for part in fields(kind):
        hint = _type_hints(kind)[part.name]
        inner = next(filter(is_dataclass, (hint, *get_args(hint))), None)
        values[part.name] = unflatten(inner, flat) if inner else flat.get(part.metadata.get("key", part.name))
    return None if all(value is None for value in values.values()) else kind(**values)


def accept_where(accepted: Tensor, proposal: AnyState, current: AnyState) -> AnyState:
    """Move the chains that are `accepted` (chains,) to the `proposal`, and leave the others where they are."""
    if accepted.device.type == "cpu" and (count := int(accepted.sum())) in (
        0,
        len(accepted),
    ):  # a GPU would wait
        return replace(proposal if count else current)
    chosen = dict(vars(current))
    for name, new in vars(proposal).items():
        old = chosen[name]
        if new is not old:
            chosen[name] = torch.where(accepted.view(-1, *[1] * (new.dim() - 1)), new, old)
    return type(current)(**chosen)
