"""Features, held from the opening of their window to its label."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from streamlabel.errors import InputError
from streamlabel.kernel.layout import MISSING
from streamlabel.schema import Features, Label, Window

MAX_FEATURE_DEPTH = 8
_PLAIN = (float, int, str, bool, type(None))

#: The features of one symbol's open windows, by (start, nth).
Frozen: TypeAlias = dict[tuple[int, int], Features]
#: Where the latest bar's features wait for a signal.
LATEST_BAR = (MISSING, 0)


def hand_back(frozen: Frozen, ended: Iterable[Label | Window]) -> None:
    for record in ended:
        record.features = frozen.pop((record.start, record.nth), None)


def freeze(features: Any) -> Features:
    """A deep copy in plain types, so that later changes cannot reach it and a snapshot holds it."""
    if not hasattr(features, "items"):
        raise InputError(f"features must map names to values, not be a {type(features).__name__}")
    return {
        str(name): value if type(value) is float else _plain(value, MAX_FEATURE_DEPTH)
        for name, value in features.items()
    }


def _plain(value: Any, depth: int) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value) is int and not MISSING <= value < -MISSING:
        raise InputError("a feature is an integer beyond 64 bits")
    if type(value) in _PLAIN:
        return value
    if depth == 0:
        raise InputError(f"features are nested more than {MAX_FEATURE_DEPTH} deep")
    if isinstance(value, Mapping):
        return {str(name): _plain(inner, depth - 1) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, depth - 1) for inner in value]
    raise InputError(
        f"a feature is a {type(value).__name__}; use numbers, text, or lists and dicts of them"
    )
