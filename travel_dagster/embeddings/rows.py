"""Row arithmetic for the skip-gram kernel, with each float32 row as one LLVM vector.

Kept as LLVM because skip-gram training takes 45-55% more CPU time with plain Numba loops.

`width` is any tuple as long as a row. A tuple's length is part of its type, so the row length is
known at compile time.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

FASTMATH, FLOAT_BYTES = ("fast",), 4
# Numba's own annotation counts the typing context, which callers do not pass.
intrinsic: Callable[..., Any] = extending.intrinsic


@intrinsic
def dot_fixed_rows(_: Any, left: Any, i: Any, right: Any, j: Any, width: Any) -> Any:
    """Return `left[i] @ right[j]`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _emit_row_pointers(context, builder, signature, arguments)
        rows = [builder.load(pointer, align=FLOAT_BYTES) for pointer in pointers]
        products, zero = builder.fmul(*rows, flags=FASTMATH), ir.FloatType()(0)
        reduce_sum = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(zero.type, [zero.type, products.type]),
            f"llvm.vector.reduce.fadd.v{len(width)}f32",
        )
        return builder.call(reduce_sum, [zero, products], fastmath=FASTMATH)

    return types.float32(left, types.intp, right, types.intp, width), emit_code


@intrinsic
def add_scaled_row(_: Any, left: Any, i: Any, right: Any, j: Any, scale: Any, width: Any) -> Any:
    """Perform `left[i] += right[j] * scale`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _emit_row_pointers(context, builder, signature, arguments)
        left_row, right_row = (builder.load(pointer, align=FLOAT_BYTES) for pointer in pointers)
        first_lane = builder.insert_element(right_row, arguments[4], ir.IntType(32)(0))
        zero_indices = ir.VectorType(ir.IntType(32), len(width))(None)
        scales = builder.shuffle_vector(first_lane, first_lane, zero_indices)
        update = builder.fmul(right_row, scales, flags=FASTMATH)
        builder.store(builder.fadd(left_row, update, flags=FASTMATH), pointers[0], FLOAT_BYTES)

    return types.void(left, types.intp, right, types.intp, types.float32, width), emit_code


def _emit_row_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return vector pointers to `left[i]` and `right[j]`, given as the first four `arguments`."""
    width, pointers = len(signature.args[-1]), []
    for index in (0, 2):
        array_type = signature.args[index]
        assert (array_type.dtype, array_type.layout) == (types.float32, "C")
        data = context.make_array(array_type)(context, builder, arguments[index]).data
        offset = builder.mul(arguments[index + 1], context.get_constant(types.intp, width))
        vector_pointer = ir.VectorType(ir.FloatType(), width).as_pointer()
        pointers.append(builder.bitcast(builder.gep(data, [offset]), vector_pointer))
    return pointers
