"""Memory by address: the few primitives through which the kernel reaches it."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamlabel.kernel.runtime.jit import routine
from streamlabel.kernel.runtime.records import (
    Cells,
    CellsType,
    Record,
    RecordType,
    check_index,
    make_cells,
)

R = TypeVar("R", bound=Record)
T = TypeVar("T")
_INT = types.int64


def _record_at(_: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return RecordType(kind.record)(_INT, kind), generate


def _record_in(_: Any, address: Any, kind: Any, index: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        check_index(context, builder, args[2], args[3])
        offset = builder.mul(args[2], args[2].type(kind.record.dtype.itemsize))
        return builder.gep(builder.inttoptr(args[0], cgutils.voidptr_t), [offset])

    return RecordType(kind.record)(_INT, kind, _INT, _INT), generate


def _cells_at(number: Any) -> Any:
    def cells_at(_: Any, address: Any, length: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start = builder.inttoptr(args[0], cgutils.voidptr_t)
            return make_cells(context, builder, signature.return_type, start, args[1])

        return CellsType(number)(_INT, _INT), generate

    return intrinsic(cells_at)


def _cells_of(number: Any) -> Any:
    def cells_of(_: Any, record: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            length = context.get_constant(_INT, record.record.words())
            return make_cells(context, builder, signature.return_type, args[0], length)

        return CellsType(number)(record), generate

    return intrinsic(cells_of)


def _cells_from(_: Any, cells: Any, first: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = builder.gep(builder.extract_value(args[0], 0), [args[1]], inbounds=True)
        length = builder.sub(builder.extract_value(args[0], 1), args[1])
        return make_cells(context, builder, cells, start, length)

    return cells(cells, _INT), generate


def _address_in(_: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], cgutils.intp_t)

    return _INT(record), generate


def _highest_bit(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.sub(args[0].type(63), builder.ctlz(args[0], cgutils.false_bit))

    return _INT(_INT), generate


def _move_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memmove(builder, to, start, args[2], 1)
        return context.get_dummy_value()

    return types.void(_INT, _INT, _INT), generate


# Python's raw allocator needs no GIL, and tracemalloc sees what it hands out.
def _raw_malloc(_: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t])
        function = cgutils.get_or_insert_function(builder.module, kind, "PyMem_RawMalloc")
        return builder.ptrtoint(builder.call(function, args), cgutils.intp_t)

    return _INT(_INT), generate


def _release(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        function = cgutils.get_or_insert_function(builder.module, kind, "PyMem_RawFree")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t)])
        return context.get_dummy_value()

    return types.void(_INT), generate


#: (address, class): the record there.
record_at: Callable[[int, type[R]], R] = intrinsic(_record_at)
#: (address, class, index, length): one of the records that start there.
record_in: Callable[[int, type[R], int, int], R] = intrinsic(_record_in)
#: (address, length): the numbers that start there.
ints_at: Callable[[int, int], Cells[int]] = _cells_at(types.int64)
floats_at: Callable[[int, int], Cells[float]] = _cells_at(types.float64)
bytes_at: Callable[[int, int], Cells[int]] = _cells_at(types.int8)
#: A record word by word, to reach its fields without naming each.
words_of: Callable[[Record], Cells[int]] = _cells_of(types.int64)
floats_of: Callable[[Record], Cells[float]] = _cells_of(types.float64)
#: (cells, first): those from that index on.
cells_from: Callable[[Cells[T], int], Cells[T]] = intrinsic(_cells_from)
#: Where a record lies.
address_in: Callable[[Record], int] = intrinsic(_address_in)
#: The whole part of log2 of a number above 0.
highest_bit: Callable[[int], int] = intrinsic(_highest_bit)
#: (target, source, size), by address. The two may overlap.
move_bytes: Callable[[int, int, int], None] = intrinsic(_move_bytes)
#: Gives back what `allocate` returned. Address 0 is ignored.
release: Callable[[int], None] = intrinsic(_release)
_malloc: Callable[[int], int] = intrinsic(_raw_malloc)


@routine
def allocate(size: int) -> int:
    address = _malloc(size)
    if address == 0:
        raise MemoryError
    return address


def address_of(array: Any) -> int:
    """Where a contiguous array starts. The caller keeps the array alive while this is in use."""
    if array.size and array.flags.carray:  # three times as fast, but only for these
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    address: int = array.ctypes.data
    return address
