"""Add several numbers to neighbouring sums in one instruction.

numba turns long loops into vector instructions, but not a few adjacent statements, and adding to
bins is little else. `add_lanes` says in Python what the instruction does.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic, overload

from xdiff._types import Array

#: Bytes in a line of the CPU's cache. A vector that straddles two lines takes twice as long.
_LINE = 64


def add_lanes(sums: Array, first: int, weight: float, terms: tuple[float, ...]) -> None:
    """Add ``weight × terms`` to a contiguous 1-D array of floats, from index ``first`` on."""
    sums[first : first + len(terms)] += weight * np.array(terms)


def entry(values: Any, index: Any) -> Any:
    """``values[index]``, where one number stands for an array that is the same everywhere."""
    return values[index] if np.ndim(values) else values


def with_entry(terms: tuple[float, ...], index: int, value: float) -> tuple[float, ...]:
    """A tuple with one entry replaced. Compiled, it stays in a register."""
    return (*terms[:index], value, *terms[index + 1 :])


def aligned_zeros(shape: tuple[int, ...]) -> Array:
    """Zeros that start on a line of the cache."""
    size = math.prod(shape)
    room = np.zeros(size + _LINE // 8)
    return room[-room.ctypes.data % _LINE // 8 :][:size].reshape(shape)


@intrinsic
def _add_vector(typing: Any, sums: Any, first: Any, weight: Any, terms: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, index, factor, values = arguments
        kind = ir.VectorType(ir.DoubleType(), len(terms))
        weights = vector = ir.Constant(kind, None)
        for k in range(len(terms)):
            weights = builder.insert_element(weights, factor, ir.IntType(32)(k))
            vector = builder.insert_element(
                vector, builder.extract_value(values, k), ir.IntType(32)(k)
            )
        data = context.make_array(sums)(context, builder, array).data
        place = builder.bitcast(builder.gep(data, [index]), kind.as_pointer())
        added = builder.fadd(builder.load(place, align=8), builder.fmul(weights, vector))
        builder.store(added, place, align=8)

    floats = types.UniTuple(types.float64, len(terms))
    return types.void(sums, types.intp, types.float64, floats), emit


@overload(add_lanes, jit_options={"_nrt": False})
def _compiled(sums, first, weight, terms):  # type: ignore[no-untyped-def]
    return lambda sums, first, weight, terms: _add_vector(sums, first, weight, terms)


@overload(entry, jit_options={"_nrt": False})
def _compiled_entry(values, index):  # type: ignore[no-untyped-def]
    if isinstance(values, types.Array):
        return lambda values, index: values[index]
    return lambda values, index: values


@overload(with_entry, jit_options={"_nrt": False})
def _compiled_with_entry(terms, index, value):  # type: ignore[no-untyped-def]
    return lambda terms, index, value: tuple_setitem(terms, index, value)
