"""Eight numbers at a time in compiled code, where numba's own vectoriser gives up.

`Lanes` is LLVM's portable vector type, which it maps to whatever the CPU has. It has +, -, *
and /; comparisons give 1 or 0 in each lane. Arrays are C-contiguous and indexed as if flat, and
no index is checked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
_INT, _INDEX = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_ZEROS, _ONES = _VECTOR([0.0] * WIDTH), _VECTOR([1.0] * WIDTH)
_FUSED = ["contract"]


class Lanes(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("xdiff.Lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = Lanes()


class _Code:
    """The builder, with a few abbreviations."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.b, self.kinds, self.arguments = (
            context,
            builder,
            signature.args,
            arguments,
        )

    def of(self, numbers: list[Any]) -> Any:
        vector = ir.Constant(ir.VectorType(numbers[0].type, WIDTH), ir.Undefined)
        for lane, number in enumerate(numbers):
            vector = self.b.insert_element(vector, number, _INT(lane))
        return vector

    def cast(self, k: int, kind: Any = numba.intp) -> Any:
        return self.context.cast(self.b, self.arguments[k], self.kinds[k], kind)

    def lanes(self, k: int) -> Any:
        """Argument k as a vector; a number fills all lanes."""
        return (
            self.arguments[k]
            if self.kinds[k] == _LANES
            else self.of([self.cast(k, numba.float64)] * WIDTH)
        )

    def at(self, k: int, index: Any, kind: Any = _VECTOR) -> Any:
        data = self.context.make_array(self.kinds[k])(self.context, self.b, self.arguments[k]).data
        return self.b.bitcast(self.b.gep(data, [index]), kind.as_pointer())

    def places(self, k: int, start: Any, stride: int) -> list[Any]:
        """Eight int32 from argument k, each times a stride."""
        addresses = (self.at(k, self.b.add(start, _INDEX(lane)), _INT) for lane in range(WIDTH))
        return [
            self.b.mul(self.b.sext(self.b.load(address), _INDEX), _INDEX(stride))
            for address in addresses
        ]

    def pick(self, a: Any, b: Any, lanes: Any) -> Any:
        return self.b.shuffle_vector(a, b, ir.VectorType(_INT, WIDTH)(list(lanes)))

    def first(self, count: Any) -> Any:
        return self.b.icmp_signed(
            "<", ir.VectorType(_INDEX, WIDTH)(list(range(WIDTH))), self.of([count] * WIDTH)
        )

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.b.call(
            cgutils.get_or_insert_function(self.b.module, kind, f"llvm.{name}"), values
        )


def _generating(body: Callable[[_Code], Any]) -> Any:
    return lambda *context: body(_Code(*context))


@intrinsic
def load(typing: Any, array: Any, i: Any) -> Any:
    return _LANES(array, i), _generating(lambda c: c.b.load(c.at(0, c.cast(1)), align=8))


@intrinsic
def store(typing: Any, array: Any, i: Any, value: Any) -> Any:
    return numba.void(array, i, value), _generating(
        lambda c: c.b.store(c.lanes(2), c.at(0, c.cast(1)), align=8) and None
    )


@intrinsic
def load_some(typing: Any, array: Any, i: Any, count: Any) -> Any:
    """The first ``count`` lanes (or all), with zeros after them."""

    def body(c: _Code) -> Any:
        return c.call(
            "masked.load.v8f64.p0", _VECTOR, c.at(0, c.cast(1)), _INT(8), c.first(c.cast(2)), _ZEROS
        )

    return _LANES(array, i, count), _generating(body)


@intrinsic
def load_between(typing: Any, array: Any, i: Any, start: Any, stop: Any) -> Any:
    """As ``load``, with zeros in the lanes that are not in ``array[start:stop]``."""

    def body(c: _Code) -> Any:
        before, within = (c.first(c.b.sub(c.cast(k), c.cast(1))) for k in (2, 3))
        return c.b.select(c.b.xor(before, within), c.b.load(c.at(0, c.cast(1)), align=8), _ZEROS)

    return _LANES(array, i, start, stop), _generating(body)


@intrinsic
def prefetch(typing: Any, array: Any, i: Any) -> Any:
    """Start bringing ``array[i]`` into the cache. An index beyond the end does no harm."""

    def body(c: _Code) -> None:
        c.call("prefetch.p0", ir.VoidType(), c.at(0, c.cast(1)), _INT(0), _INT(2), _INT(1))

    return numba.void(array, i), _generating(body)


@intrinsic
def store_some(typing: Any, array: Any, i: Any, count: Any, value: Any) -> Any:
    def body(c: _Code) -> None:
        c.call(
            "masked.store.v8f64.p0",
            ir.VoidType(),
            c.lanes(3),
            c.at(0, c.cast(1)),
            _INT(8),
            c.first(c.cast(2)),
        )

    return numba.void(array, i, count, value), _generating(body)


@intrinsic
def lanes(typing: Any, values: Any) -> Any:
    """From a number, or from a tuple of eight."""

    def body(c: _Code) -> Any:
        if isinstance(values, numba.types.BaseTuple):
            return c.of([c.b.extract_value(c.arguments[0], k) for k in range(WIDTH)])
        return c.lanes(0)

    return _LANES(values), _generating(body)


@intrinsic
def where(typing: Any, mask: Any, value: Any) -> Any:
    """``value`` where ``mask`` is not zero, and zero elsewhere, even for NaN."""
    return _LANES(mask, value), _generating(
        lambda c: c.b.select(c.b.fcmp_ordered("!=", c.lanes(0), _ZEROS), c.lanes(1), _ZEROS)
    )


@intrinsic
def total_of(typing: Any, value: Any) -> Any:
    def body(c: _Code) -> Any:
        vector = c.lanes(0)
        for shift in (4, 2, 1):
            vector = c.b.fadd(vector, c.pick(vector, vector, (k ^ shift for k in range(WIDTH))))
        return c.b.extract_element(vector, _INT(0))

    return numba.float64(value), _generating(body)


@intrinsic
def root(typing: Any, value: Any) -> Any:
    return _LANES(value), _generating(lambda c: c.call("sqrt.v8f64", _VECTOR, c.lanes(0)))


@intrinsic
def look_up(typing: Any, table: Any, rows: Any, i: Any) -> Any:
    """The four columns of ``table`` at the int32 ``rows[i : i + 8]``. Faster than gathering."""

    def body(c: _Code) -> Any:
        found = [
            c.b.load(c.at(0, place, ir.VectorType(ir.DoubleType(), 4)), align=8)
            for place in c.places(1, c.cast(2), 4)
        ]
        block = [c.pick(found[k], found[k + 1], range(WIDTH)) for k in range(0, WIDTH, 2)]
        for _ in range(2):  # Each round separates the even numbers from the odd.
            block = [
                c.pick(block[k], block[k + 1], range(odd, 2 * WIDTH, 2))
                for odd in (0, 1)
                for k in (0, 2)
            ]
        return cgutils.pack_array(c.b, block)

    return numba.types.UniTuple(_LANES, 4)(table, rows, i), _generating(body)


@intrinsic
def scatter(typing: Any, sums: Any, rows: Any, i: Any, columns: Any) -> Any:
    """Add lane k of each of eight ``columns`` to row ``rows[i + k]`` (int32) of ``sums``."""

    def body(c: _Code) -> None:
        block = [c.b.extract_value(c.arguments[3], k) for k in range(WIDTH)]
        for _ in range(3):
            block = [
                c.pick(block[k], block[k + 1], range(odd, 2 * WIDTH, 2))
                for odd in (0, 1)
                for k in range(0, WIDTH, 2)
            ]
        for place, row in zip(c.places(1, c.cast(2), WIDTH), block, strict=True):
            address = c.at(0, place)
            c.b.store(c.b.fadd(c.b.load(address, align=8), row), address, align=8)

    return numba.void(sums, rows, i, columns), _generating(body)


def _define(operation: Callable[..., Any], body: Callable[[_Code], Any]) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _LANES(a, b), _generating(body)

    def binary(a: Any, b: Any) -> Any:
        def call(a: Any, b: Any) -> Any:
            return apply(a, b)

        return call if _LANES in (a, b) else None

    overload(operation, strict=False)(binary)


@intrinsic
def size_of(typing: Any, value: Any) -> Any:
    """The absolute value."""
    return _LANES(value), _generating(lambda c: c.call("fabs.v8f64", _VECTOR, c.lanes(0)))


def _calculate(instruction: str, c: _Code) -> Any:
    return getattr(c.b, instruction)(c.lanes(0), c.lanes(1), flags=_FUSED)


def _compare(sign: str, c: _Code) -> Any:
    return c.b.select(c.b.fcmp_ordered(sign, c.lanes(0), c.lanes(1)), _ONES, _ZEROS)


for _name in ("add", "sub", "mul", "truediv"):
    for _operation in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_operation, partial(_calculate, "f" + _name[-3:]))
for _operation, _sign in ((operator.lt, "<"), (operator.gt, ">"), (operator.le, "<=")):
    _define(_operation, partial(_compare, _sign))
