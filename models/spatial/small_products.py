"""Products of matrices with tens of rows, as the axes of a basis and a diffuse effect need them.

At this size a call to BLAS costs as much as its arithmetic, and numba vectorises no loop of fifteen terms. So the
innermost loop is written in LLVM's vector types, which it maps to the registers of whichever processor it compiles for.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from pyrogrove.models.compiling import in_place

#: A tile of the result stays in registers. This one takes twelve of the sixteen that AVX2 has.
_ROWS, _LANES = 6, 16
#: AVX-512 has registers for a tile twice as wide, and needs that many sums under way to be kept busy.
_MOST_LANES = 2 * _LANES if "+avx512f" in get_host_cpu_features() else _LANES
#: `multiply` may read so many numbers past the end of its right factor.
SPARE = _MOST_LANES


def padded(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros with spare memory after them, which `multiply` may read."""
    memory = np.zeros(math.prod(shape) + SPARE + 16, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize  # at the start of a cache line
    return memory[start : start + math.prod(shape)].reshape(shape)


def padded_copy(values: np.ndarray, dtype: Any) -> np.ndarray:
    copy = padded(values.shape, dtype)
    copy[...] = values
    return copy


@in_place
def multiply(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Set `out` to `left @ right`. The rows of `out` and `right` must be contiguous, and `right` must be `padded`."""
    for row in range(0, out.shape[0], _ROWS):
        for column in range(0, out.shape[1], _MOST_LANES):
            if out.shape[1] - column > _LANES:
                _tile(out, left, right, row, column, _MOST_LANES)
            else:
                _tile(out, left, right, row, column, _LANES)


_intrinsic: Any = intrinsic(prefer_literal=True)


@_intrinsic
def _tile(_: Any, out: Any, left: Any, right: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Fill the tile of `out` that starts at (`row`, `column`). At the lower edge, it repeats the last row."""
    count = lanes.literal_value

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        kinds, (first_row, column) = signature.args[:3], arguments[3:5]
        arrays = [
            context.make_array(kind)(context, builder, x) for kind, x in zip(kinds, arguments, strict=False)
        ]
        vector, index = ir.VectorType(context.get_value_type(out.dtype), count), column.type
        lane, bytes_each = ir.IntType(32), out.dtype.bitwidth // 8

        def pointer(which: int, i: ir.Value, j: ir.Value, to: ir.Type = vector) -> ir.Value:
            found = cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], [i, j])
            return builder.bitcast(found, to.as_pointer())

        def repeated(value: ir.Value) -> ir.Value:
            one = builder.insert_element(ir.VectorType(value.type, count)(None), value, lane(0))
            return builder.shuffle_vector(one, one, ir.VectorType(lane, count)(None))

        height, width = cgutils.unpack_tuple(builder, arrays[0].shape)
        last = builder.sub(height, index(1))
        rows = [builder.add(first_row, index(r)) for r in range(_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 1)) as loop:
            line = builder.load(pointer(2, loop.index, column), align=bytes_each)
            for r, total in zip(rows, sums, strict=True):
                factor = repeated(builder.load(pointer(1, r, loop.index, vector.element)))
                term = builder.fmul(factor, line, flags=("contract",))
                builder.store(builder.fadd(builder.load(total), term, flags=("contract",)), total)
        numbers = ir.VectorType(index, count)(list(range(count)))
        inside = builder.icmp_signed("<", numbers, repeated(builder.sub(width, column)))
        store = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.VoidType(), [vector, vector.as_pointer(), lane, inside.type]),
            f"llvm.masked.store.v{count}f{out.dtype.bitwidth}.p0",
        )
        for r, total in zip(rows, sums, strict=True):
            builder.call(store, [builder.load(total), pointer(0, r, column), lane(bytes_each), inside])

    return (
        (types.void(out, left, right, types.intp, types.intp, lanes), generate)
        if out.dtype == left.dtype == right.dtype
        else None
    )
