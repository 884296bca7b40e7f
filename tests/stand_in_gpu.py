"""Imitation CUDA cards, so that the GPU's code runs where there is none.

The numbers stay in ordinary memory, and a mark on their storage says which card holds them. Like CUDA, the imitation
refuses to mix devices or to give numpy a card's memory, and a graph replays recorded operations on the same memory and
cannot record a transfer. It has no streams and no kernels of its own, so it shows nothing about speed or cuBLAS.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CpuGenerator = torch.Generator
HOST = None
READS = {"item", "tolist", "equal", "nonzero", "__bool__", "__float__", "__int__", "__index__"}
FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}
MAY_MIX = {"to", "copy_", "__setitem__", "__getitem__", "new_tensor", "view_as", "expand_as"}


def card_of(x):
    """The number of the card that a tensor, generator, device or name is on, or HOST."""
    if isinstance(x, Tensor):
        return getattr(x.untyped_storage(), "card", HOST)
    device = x.device if isinstance(x, CpuGenerator) else torch.device(x)
    return (device.index or 0) if device.type == "cuda" else HOST


def is_device(x):
    return isinstance(x, torch.device) or (isinstance(x, str) and x.split(":")[0] in ("cpu", "cuda"))


class CardGenerator(CpuGenerator):
    """Its state has another length than a CPU generator's, so that neither accepts the other's."""

    device = torch.device("cuda", 0)

    def get_state(self):
        return torch.cat([super().get_state(), torch.zeros(8, dtype=torch.uint8)])

    def set_state(self, state):
        return super().set_state(state[:-8])


class AnyGenerator(type):
    """Takes the place of the class `torch.Generator`."""

    def __instancecheck__(cls, x):
        return isinstance(x, CpuGenerator)

    def __call__(cls, device="cpu"):
        if card_of(device) is HOST:
            return CpuGenerator()
        made = CardGenerator()
        made.device = torch.device("cuda", card_of(device))
        return made


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def register_generator_state(self, generator):
        assert card_of(generator) is not HOST

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, args, kwargs, recorded in self.operations:
                result = operation(*args, **kwargs)
                pairs = (
                    [(recorded, result)] if isinstance(result, Tensor) else zip(recorded, result, strict=True)
                )
                for memory, values in pairs:
                    if memory is not None and memory is not values:
                        memory.data.copy_(values)


class Cards(TorchFunctionMode):
    """`used` counts the operations on each card, and each raises `failure` once `healthy` many have run."""

    def __init__(self):
        super().__init__()
        self.used, self.graphs, self.capturing = Counter(), 0, False
        self.count, self.free, self.failure, self.healthy = 1, 80e9, None, 0

    @contextmanager
    def capture(self, graph):
        with mock.patch.object(self, "capturing", True), graph:
            yield
        self.graphs += 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__ in (Tensor.device, Tensor.is_cuda):
            if (card := card_of(args[0])) is not HOST:
                return torch.device("cuda", card) if function.__self__ is Tensor.device else True
            return function(*args)
        if function is torch.device:
            return function(*args, **kwargs)
        given = [y for x in (*args, *kwargs.values()) for y in (x if type(x) in (list, tuple) else [x])]
        tensors = [x for x in given if isinstance(x, Tensor)]
        sources = {card_of(x) for x in tensors if x.dim() or card_of(x) is not HOST}
        card = self._destination(name, given, tensors, sources)
        if card is HOST and sources <= {HOST}:
            if card_of(kwargs.get("generator") or "cpu") is not HOST:
                raise RuntimeError(f"{name}: expected a generator on the CPU.")
            return function(*args, **kwargs)
        self._check(name, card, sources, tensors, kwargs.get("generator"))
        args = ["cpu" if is_device(x) else x for x in args]
        result = function(*args, **{key: "cpu" if is_device(x) else x for key, x in kwargs.items()})
        if (
            name in ("to", "cpu", "as_tensor")
            and tensors
            and result is tensors[0]
            and card_of(result) != card
        ):
            result = result.clone()
        if name == "as_tensor" and not tensors:  # it would share a numpy array's memory
            result = result.clone()
        for x in [result] if isinstance(result, Tensor) else tree_leaves(result):
            if isinstance(x, Tensor) and not any(x.untyped_storage() is y.untyped_storage() for y in tensors):
                x.untyped_storage().card = card
        return result

    def _destination(self, name, given, tensors, sources):
        if named := [x for x in given if is_device(x)]:
            return card_of(named[0])
        if name == "cpu":
            return HOST
        if name in MAY_MIX:
            return card_of(tensors[-1 if name == "to" else 0])
        return next(iter(sources - {HOST}), HOST)

    def _check(self, name, card, sources, tensors, generator):
        if name in ("numpy", "__array__"):
            raise TypeError("Cannot convert a cuda tensor to numpy. Use Tensor.cpu() first.")
        mixed = len(sources) > 1 and (name not in MAY_MIX or (name == "__getitem__" and card is HOST))
        if mixed or (generator is not None and card_of(generator) != card):
            raise RuntimeError(f"{name}: expected all tensors and generators to be on one device.")
        masked = name == "__getitem__" and any(x.dtype == torch.bool for x in tensors[1:])
        moves = (
            name in READS
            or masked
            or sources - {card}
            or (name in FROM_PYTHON and not tensors[name == "new_tensor" :])
        )
        if moves and self.capturing:
            raise RuntimeError(f"{name}: operation not permitted when stream is capturing.")
        if self.failure and self.used.total() >= self.healthy and card is not HOST:
            raise self.failure
        self.used[card] += card is not HOST


@contextmanager
def stand_in_gpu():
    """Make torch find a GPU meanwhile, and yield its `Cards`."""
    cards = Cards()
    cuda = {
        name: lambda *_, **__: None
        for name in ("_lazy_init", "manual_seed", "set_rng_state", "get_rng_state")
    }
    cuda |= {name: lambda *_: nullcontext() for name in ("device", "stream")}
    cuda |= {name: mock.Mock() for name in ("Stream", "current_stream")}
    cuda |= {"is_available": lambda: True, "device_count": lambda: cards.count, "CUDAGraph": Graph}
    cuda |= {"mem_get_info": lambda *_: (cards.free, 80e9), "graph": cards.capture}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        stack.enter_context(mock.patch.object(torch, "Generator", AnyGenerator("Generator", (), {})))
        yield stack.enter_context(cards)
