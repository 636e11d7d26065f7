"""Records that compiled code lays over plain memory, declared as classes that mypy checks.

numba charges for every array that crosses a call, and is slow to compile each use of one. So the
kernel takes addresses. Inside it a record is a pointer, and a column is a pointer with a length
that is checked only under NUMBA_BOUNDSCHECK.
"""

import operator
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast, get_args, get_origin

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    typeof_impl,
)

T = TypeVar("T")
WORD = 8


class Cells(Generic[T]):
    """Numbers that lie one after another. As a field, `Annotated[Cells[int], length]`."""

    def __getitem__(self, index: int) -> T:
        raise NotImplementedError("only compiled code reads cells")

    def __setitem__(self, index: int, value: T) -> None:
        raise NotImplementedError("only compiled code writes cells")


class _RecordClass(type):
    """Lets numba tell the class of a record from other classes."""


class Record(metaclass=_RecordClass):
    """Each annotation is a field: an int or a float of one word, cells, or another record."""

    #: The same layout, for NumPy.
    dtype: ClassVar[np.dtype[np.void]]
    hints: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.hints = {**_inherited_hints(cls), **cls.__annotations__}
        if not any(isinstance(hint, TypeVar) for hint in cls.hints.values()):
            cls.dtype = np.dtype([(name, _dtype(hint)) for name, hint in cls.hints.items()])

    @classmethod
    def word(cls, name: str) -> int:
        """Where a field starts, in words."""
        return int(cast(Any, cls.dtype).fields[name][1]) // WORD

    @classmethod
    def names(cls) -> list[str]:
        """A name for each word of a record that has no cells."""
        names = []
        for name, hint in cls.hints.items():
            is_word = hint in (int, float)
            names += [name] if is_word else [f"{name}.{inner}" for inner in hint.names()]
        return names

    @classmethod
    def words(cls) -> int:
        return cls.dtype.itemsize // WORD


def _inherited_hints(cls: type[Record]) -> dict[str, Any]:
    """A generic base declares fields once, for both single values and columns of them."""
    base = vars(cls).get("__orig_bases__", cls.__bases__)[0]
    origin = get_origin(base) or base
    chosen = dict(zip(getattr(origin, "__parameters__", ()), get_args(base), strict=False))
    return {name: chosen.get(hint, hint) for name, hint in origin.hints.items()}


def _dtype(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        cells, length = get_args(hint)
        return _dtype(get_args(cells)[0]), (length,)
    return {int: np.int64, float: np.float64}.get(hint) or hint.dtype


class RecordType(types.Type):  # type: ignore[misc]
    def __init__(self, record: type[Record]) -> None:
        self.record = record
        super().__init__(record.__name__)


class CellsType(types.Type):  # type: ignore[misc]
    def __init__(self, number: Any) -> None:
        self.number = number
        super().__init__(f"Cells_{number}")


class ClassType(types.Dummy):  # type: ignore[misc]
    """A record's class, where compiled code names it."""

    def __init__(self, record: type[Record]) -> None:
        self.record = record
        super().__init__(f"class_{record.__name__}")


register_model(RecordType)(models.OpaqueModel)
register_model(ClassType)(models.OpaqueModel)
typeof_impl.register(_RecordClass)(lambda record, _: ClassType(record))


@register_model(CellsType)
class _CellsModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: CellsType) -> None:
        members = [("start", types.CPointer(kind.number)), ("length", types.int64)]
        super().__init__(manager, kind, members)


def make_cells(context: Any, builder: Any, kind: CellsType, start: Any, length: Any) -> Any:
    start = builder.bitcast(start, context.get_value_type(kind.number).as_pointer())
    return cgutils.make_anonymous_struct(builder, [start, length])


def check_index(context: Any, builder: Any, index: Any, length: Any) -> None:
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, length)


def _field_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return CellsType(_field_type(get_args(get_args(hint)[0])[0]))
    return {int: types.int64, float: types.float64}.get(hint) or RecordType(hint)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, kind: RecordType, name: str) -> Any:
        return _field_type(kind.record.hints[name])


def _field_address(context: Any, builder: Any, kind: RecordType, record: Any, name: str) -> Any:
    offset = context.get_constant(types.int64, kind.record.word(name) * WORD)
    return builder.gep(record, [offset], inbounds=True)


def _get_field(context: Any, builder: Any, kind: RecordType, record: Any, name: str) -> Any:
    hint = kind.record.hints[name]
    field = _field_type(hint)
    address = _field_address(context, builder, kind, record, name)
    if isinstance(field, RecordType):
        return address
    if isinstance(field, CellsType):
        length = context.get_constant(types.int64, get_args(hint)[1])
        return make_cells(context, builder, field, address, length)
    return builder.load(builder.bitcast(address, context.get_value_type(field).as_pointer()))


def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, _field_type(kind.record.hints[name]))
    address = _field_address(context, builder, kind, args[0], name)
    builder.store(value, builder.bitcast(address, value.type.as_pointer()))


class _GetCell(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, _: Any) -> Any:
        if isinstance(args[0], CellsType):
            return args[0].number(args[0], types.int64)
        return None


class _SetCell(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, _: Any) -> Any:
        if isinstance(args[0], CellsType):
            return types.none(args[0], types.int64, args[0].number)
        return None


def _cell_address(context: Any, builder: Any, cells: Any, index: Any) -> Any:
    check_index(context, builder, index, builder.extract_value(cells, 1))
    return builder.gep(builder.extract_value(cells, 0), [index], inbounds=True)


def _get_cell(context: Any, builder: Any, _: Any, args: Any) -> Any:
    return builder.load(_cell_address(context, builder, *args))


def _set_cell(context: Any, builder: Any, _: Any, args: Any) -> Any:
    builder.store(args[2], _cell_address(context, builder, args[0], args[1]))
    return context.get_dummy_value()


lower_getattr_generic(RecordType)(_get_field)
lower_setattr_generic(RecordType)(_set_field)
infer_global(operator.getitem)(_GetCell)
infer_global(operator.setitem)(_SetCell)
lower_builtin(operator.getitem, CellsType, types.Integer)(_get_cell)
lower_builtin(operator.setitem, CellsType, types.Integer, types.Any)(_set_cell)
