"""Constants that follow a computation to its device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class HoldsArrays:
    """Plain numpy state, with tensor copies made once for each device and precision, and never saved."""

    def tensor(self, array: np.ndarray, like: Tensor) -> Tensor:
        """Internal: return one of this object's arrays on the device of `like`, with floats in its precision."""
        copies = self.__dict__.setdefault("_copies", {})
        key = (id(array), like.dtype, like.device)
        if key not in copies:
            dtype = like.dtype if array.dtype.kind == "f" else torch.long
            copies[key] = torch.tensor(array, dtype=dtype, device=like.device)
        return copies[key]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_copies"}
