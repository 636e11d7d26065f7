"""Makes `Label` objects inside the kernel's call, in half the time that Python takes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from streamlabel.kernel.layout import CENSOR_REASONS
from streamlabel.kernel.runtime.memory import intrinsic
from streamlabel.schema import OUTCOMES, WEIGHT_COLUMNS, Label

#: A row of output is a `Label`, word for word, but for the symbol and the features.
ROW_FIELDS = Label.__struct_fields__[1:-1]
#: The class, then the text of each outcome code. Censored windows pass through as labels.
MAKERS = [Label, *OUTCOMES, *CENSOR_REASONS.values()]

_NUMBERS = {int: types.int64, float: types.float64, float | None: types.float64}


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


@intrinsic
def append_label(_: Any, labels: Any, makers: Any, symbol: Any, row: Any, weights: Any) -> Any:
    """append_label(a list, MAKERS, the symbol, a row's address, whether it has weights).

    Needs the GIL. Returns False if Python ran out of memory.
    """

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        labels, makers, symbol, row, weights = args
        api = context.get_python_api(builder)

        def box(index: int, name: str) -> Any:
            hint = Label.__annotations__[name].__origin__
            number = _NUMBERS.get(hint, types.int64)
            words = builder.inttoptr(row, context.get_value_type(number).as_pointer())
            value = builder.load(cgutils.gep_inbounds(builder, words, index))
            if name == "outcome":
                text = api.list_getitem(makers, builder.add(value, value.type(1)))
                api.incref(text)
                return text
            if hint is bool:
                return api.bool_from_long(builder.trunc(value, api.long))
            return api.from_native_value(number, value)

        def append(fields: list[str]) -> None:
            values = [box(index, name) for index, name in enumerate(fields)]
            label = _call(api, api.list_getitem(makers, 0), [symbol, *values])
            with builder.if_then(cgutils.is_not_null(builder, label), likely=True):
                builder.store(cgutils.is_null(builder, api.list_append(labels, label)), appended)
            for value in (*values, label):
                api.decref(value)

        appended = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_else(weights) as (weighted, plain):
            with weighted:
                append(list(ROW_FIELDS))
            with plain:
                append([name for name in ROW_FIELDS if name not in WEIGHT_COLUMNS])
        return builder.load(appended)

    return types.boolean(labels, makers, symbol, types.int64, types.boolean), generate
