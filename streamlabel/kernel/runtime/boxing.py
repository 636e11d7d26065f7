"""Makes `Label` objects inside the kernel's call, in half the time that Python takes."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from streamlabel.schema import ENDINGS, LABEL, Label

#: A row of output starts with a `Label`, word for word, but for the symbol and the features.
ROW_FIELDS = tuple(name for name, field in LABEL.items() if field.kind != "other")
#: The class, then the text of each outcome code. Censored windows pass through as labels.
MAKERS = [Label, *ENDINGS]


class _Borrowed(types.Opaque):  # type: ignore[misc]
    """A Python object that compiled code only passes on."""


register_model(_Borrowed)(models.OpaqueModel)
unbox(_Borrowed)(lambda _type, value, _context: NativeValue(value))
OBJECT = _Borrowed("borrowed")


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


def _append_label(_: Any, labels: Any, makers: Any, symbol: Any, row: Any, shown: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        labels, makers, symbol, row, shown = args
        api = context.get_python_api(builder)

        def box(index: int, name: str) -> Any:
            kind = LABEL[name].kind
            number = types.float64 if kind == "number" else types.int64
            words = builder.inttoptr(row, context.get_value_type(number).as_pointer())
            value = builder.load(cgutils.gep_inbounds(builder, words, index))
            if kind == "outcome":
                text = api.list_getitem(makers, builder.add(value, value.type(1)))
                api.incref(text)
                return text
            if kind == "flag":
                return api.bool_from_long(builder.trunc(value, api.long))
            return api.from_native_value(number, value)

        def box_if_shown(index: int, name: str) -> Any:
            if not LABEL[name].needs:
                return box(index, name)
            result = cgutils.alloca_once(builder, api.pyobj)
            is_shown = cgutils.is_not_null(builder, builder.and_(shown, shown.type(1 << index)))
            with builder.if_else(is_shown) as (present, absent):
                with present:
                    builder.store(box(index, name), result)
                with absent:
                    builder.store(api.make_none(), result)
            return builder.load(result)

        values = [box_if_shown(index, name) for index, name in enumerate(ROW_FIELDS)]
        label = _call(api, api.list_getitem(makers, 0), [symbol, *values])
        appended = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_then(cgutils.is_not_null(builder, label), likely=True):
            builder.store(cgutils.is_null(builder, api.list_append(labels, label)), appended)
        for value in (*values, label):
            api.decref(value)
        return builder.load(appended)

    return types.boolean(labels, makers, symbol, types.int64, types.int64), generate


#: (a list, MAKERS, the symbol, a row's address, `Job.shown`). It needs the GIL, and returns False
#: if Python ran out of memory.
append_label: Callable[[list[Label], object, str, int, int], bool] = intrinsic(_append_label)
