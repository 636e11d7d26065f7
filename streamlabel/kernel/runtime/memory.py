"""Memory by address, for the kernel.

numba charges for every array that crosses a call, and compiles anew for each read-only one. The
kernel therefore takes plain addresses, and lays the records of `layout` over them.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

from streamlabel.kernel.runtime.jit import routine

#: A view of one record of a `layout` dtype. Writes go to the memory beneath it.
Record: TypeAlias = Any
#: A pointer or an array inside compiled code.
Cells: TypeAlias = Any


def intrinsic(definition: Any) -> Any:
    return _intrinsic(definition)


@intrinsic
def record_at(_: Any, address: Any, dtype: Any, index: Any) -> Any:
    """record_at(address, DTYPE, index): that record of the array which starts at the address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_value_type(signature.return_type))
        return builder.gep(pointer, [args[2]])

    return dtype.dtype(types.int64, dtype, types.int64), generate


@intrinsic
def cells_at(_: Any, address: Any, kind: Any) -> Any:
    """cells_at(address, np.int64): the numbers which start at the address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(kind.dtype)(types.int64, kind), generate


@intrinsic
def words_of(_: Any, record: Any) -> Any:
    """A record as 8-byte words, to copy its fields without naming each."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(record), generate


@intrinsic
def move_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """move_bytes(target, source, size), by address. The two may overlap."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memmove(builder, to, start, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), generate


# Python's raw allocator needs no GIL, and tracemalloc sees what it hands out.
@intrinsic
def _raw_malloc(_: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t])
        function = cgutils.get_or_insert_function(builder.module, kind, "PyMem_RawMalloc")
        return builder.ptrtoint(builder.call(function, args), cgutils.intp_t)

    return types.int64(types.int64), generate


@intrinsic
def release(_: Any, address: Any) -> Any:
    """Give back what `allocate` returned. Address 0 is ignored."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        function = cgutils.get_or_insert_function(builder.module, kind, "PyMem_RawFree")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t)])
        return context.get_dummy_value()

    return types.void(types.int64), generate


@routine
def allocate(size: int) -> int:
    address: int = _raw_malloc(size)
    if address == 0:
        raise MemoryError
    return address


def address_of(array: Any) -> int:
    """Where a contiguous array starts. The caller keeps the array alive while this is in use."""
    address: int = array.ctypes.data
    return address
