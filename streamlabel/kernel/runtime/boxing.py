"""Makes `Label` objects inside the kernel's call, in half the time that Python takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from streamlabel.schema import ENDINGS, LABEL, Label

#: A row of output starts with a `Label`, word for word, but for the symbol and the features. The
#: indicators follow.
ROW_FIELDS = tuple(name for name, field in LABEL.items() if field.kind != "other")
#: Objects that all labels share, and where the one for a word of 0 stands among them.
_CONSTANTS = (Label, -1, 0, 1, False, True, *ENDINGS)
_SHARED = {"sign": 2, "flag": 4, "outcome": 6}
_FEATURES = len(_CONSTANTS)


def makers_for(indicators: list[str]) -> list[Any]:
    """The constants, a dict of the indicators, and their names."""
    return [*_CONSTANTS, dict.fromkeys(indicators), *indicators]


class _Borrowed(types.Opaque):  # type: ignore[misc]
    """A Python object that compiled code only passes on."""


register_model(_Borrowed)(models.OpaqueModel)
unbox(_Borrowed)(lambda _type, value, _context: NativeValue(value))
OBJECT = _Borrowed("borrowed")


def _int_of(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [args[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, "PyLong_AsSsize_t")
        return builder.call(function, args)

    return types.intp(number), generate


#: The value of an OBJECT that is surely an int, such as an address. numba's own unboxing is made
#: for any number, and takes several times as long.
int_of: Callable[[object], int] = intrinsic(_int_of)


def _call(api: Any, function: Any, arguments: list[Any]) -> Any:
    """A vector call, which unlike the calls that numba offers needs no tuple and no heap."""
    builder = api.builder
    vector = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, arguments))
    given = [
        function,
        builder.bitcast(vector, api.pyobj),
        api.py_ssize_t(len(arguments)),
        api.get_null_object(),
    ]
    kind = ir.FunctionType(api.pyobj, [value.type for value in given])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "PyObject_Vectorcall"), given
    )


class _Boxer:
    """Generates the code that makes Python objects of one row."""

    def __init__(self, context: Any, builder: Any, makers: Any, row: Any) -> None:
        self.api = context.get_python_api(builder)
        self._context = context
        self._builder = builder
        self._makers = makers
        self._row = row
        self._owned: list[Any] = []
        self.values: dict[str, Any] = {}

    def _load(self, index: Any, number: Any = types.int64) -> Any:
        words = self._builder.inttoptr(self._row, self._context.get_value_type(number).as_pointer())
        return self._builder.load(cgutils.gep_inbounds(self._builder, words, index))

    def _either(self, test: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
        builder = self._builder
        result = cgutils.alloca_once(builder, self.api.pyobj)
        with builder.if_else(test) as (then, otherwise):
            with then:
                builder.store(first(), result)
            with otherwise:
                builder.store(second(), result)
        return builder.load(result)

    def _own(self, value: Any) -> Any:
        """A new object, which `release` lets go of. The others are only borrowed."""
        place = cgutils.alloca_once(self._builder, self.api.pyobj)
        self._builder.store(value, place)
        self._owned.append(place)
        return value

    def release(self) -> None:
        builder = self._builder
        for place in self._owned:
            value = builder.load(place)
            with builder.if_then(cgutils.is_not_null(builder, value)):
                self.api.decref(value)
            builder.store(self.api.get_null_object(), place)

    def _maker(self, first: int, code: Any) -> Any:
        return self.api.list_getitem(self._makers, self._builder.add(code, code.type(first)))

    def _float(self, index: Any) -> Any:
        return self.api.float_from_double(self._load(index, types.float64))

    def _box(self, index: int, kind: str) -> Any:
        if kind == "number":
            return self._own(self._float(index))
        if kind in _SHARED:
            return self._maker(_SHARED[kind], self._load(index))
        return self._own(self.api.long_from_longlong(self._load(index)))

    def _is_same(self, index: int, other: str) -> Any:
        words = self._load(index), self._load(ROW_FIELDS.index(other))
        return self._builder.icmp_signed("==", *words)

    def field(self, index: int, name: str, shown: Any) -> Any:
        field = LABEL[name]
        builder = self._builder
        box = partial(self._box, index, field.kind)
        if field.needs:
            is_shown = cgutils.is_not_null(builder, builder.and_(shown, shown.type(1 << index)))
            if field.same_as:  # a window's own term may stand in for the setting
                is_shown = builder.or_(is_shown, builder.not_(self._is_same(index, field.same_as)))
            return self._either(is_shown, box, self.api.borrow_none)
        if field.same_as:
            is_same = self._is_same(index, field.same_as)
            return self._either(is_same, lambda: self.values[field.same_as], box)
        return box()

    def features(self, count: Any) -> Any:
        api = self.api
        builder = self._builder

        def indicators() -> Any:
            kind = ir.FunctionType(api.pyobj, [api.pyobj])
            copy = cgutils.get_or_insert_function(builder.module, kind, "PyDict_Copy")
            features = builder.call(copy, [api.list_getitem(self._makers, _FEATURES)])
            is_made = cgutils.is_not_null(builder, features)
            with cgutils.if_likely(builder, is_made), cgutils.for_range(builder, count) as loop:
                word = builder.add(loop.index, count.type(len(ROW_FIELDS)))
                name = builder.add(loop.index, count.type(_FEATURES + 1))
                value = self._float(word)
                with cgutils.if_likely(builder, cgutils.is_not_null(builder, value)):
                    api.dict_setitem(features, api.list_getitem(self._makers, name), value)
                    api.decref(value)
            return self._own(features)

        return self._either(cgutils.is_not_null(builder, count), indicators, api.borrow_none)


def _append_label(
    _: Any, labels: Any, makers: Any, symbol: Any, row: Any, shown: Any, indicators: Any
) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        labels, makers, symbol, row, shown, indicators = args
        boxer = _Boxer(context, builder, makers, row)
        api = boxer.api
        for index, name in enumerate(ROW_FIELDS):
            boxer.values[name] = boxer.field(index, name, shown)
        values = [*boxer.values.values(), boxer.features(indicators)]
        label = _call(api, api.list_getitem(makers, 0), [symbol, *values])
        appended = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with cgutils.if_likely(builder, cgutils.is_not_null(builder, label)):
            builder.store(cgutils.is_null(builder, api.list_append(labels, label)), appended)
        api.decref(label)
        boxer.release()
        return builder.load(appended)

    return types.boolean(labels, makers, symbol, *[types.int64] * 3), generate


#: (a list, the makers, the symbol, a row's address, `Job.shown`, the count of indicators). It needs
#: the GIL, and returns False if Python ran out of memory.
append_label: Callable[[list[Label], object, str, int, int, int], bool] = intrinsic(_append_label)
