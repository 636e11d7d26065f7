"""Features, held from their bar or signal until the labels that they come back with."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from streamlabel.errors import InputError
from streamlabel.schema import MISSING, Features

MAX_FEATURE_DEPTH = 8
_PLAIN = (float, int, str, bool, type(None))
_SPARE = 16


class HeldFeatures(Struct):
    """One symbol's. A lookup takes nothing away, so an interrupted call can repeat it."""

    #: By the bar's ordinal, and by the signal's number.
    bars: dict[int, Features] = {}
    signals: dict[int, Features] = {}
    #: The size at which to `prune` next.
    limit: int = _SPARE

    @property
    def is_crowded(self) -> bool:
        return len(self.bars) + len(self.signals) > self.limit

    def of(self, ordinal: int, signal: int, copy: bool) -> Features | None:
        """The features of a window: its bar's, overlaid by its signal's."""
        features = self.bars.get(ordinal)
        if signal in self.signals:
            features = {**(features or {}), **self.signals[signal]}
        return freeze(features) if copy and features is not None else features

    def pruned(self, ordinals: Iterable[int], signals: Iterable[int]) -> "HeldFeatures":
        """Only those of these bars and signals."""
        bars = {key: self.bars[key] for key in ordinals if key in self.bars}
        signalled = {key: self.signals[key] for key in signals if key in self.signals}
        return HeldFeatures(bars, signalled, 2 * (len(bars) + len(signalled)) + _SPARE)


def freeze(features: Any) -> Features:
    """A deep copy in plain types, so that later changes cannot reach it and a snapshot holds it."""
    if not hasattr(features, "items"):
        raise InputError(f"features must map names to values, not be a {type(features).__name__}")
    return {
        _name(name): value if type(value) is float else _plain(value, MAX_FEATURE_DEPTH)
        for name, value in features.items()
    }


def _plain(value: Any, depth: int) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value) is int and not MISSING <= value < -MISSING:
        raise InputError("a feature is an integer beyond 64 bits")
    if type(value) is str and not value.isascii():
        check_text(value, "a feature")
    if type(value) in _PLAIN:
        return value
    if depth == 0:
        raise InputError(f"features are nested more than {MAX_FEATURE_DEPTH} deep")
    if isinstance(value, Mapping):
        return {_name(name): _plain(inner, depth - 1) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, depth - 1) for inner in value]
    raise InputError(
        f"a feature is a {type(value).__name__}; use numbers, text, or lists and dicts of them"
    )


def _name(name: Any) -> str:
    text = str(name)
    if not text.isascii():
        check_text(text, "a feature's name")
    return text


def check_text(text: str, subject: str) -> None:
    """A snapshot could not hold half of a surrogate pair."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{subject} is not valid Unicode: {text!a:.60}") from None
