"""What the service takes: one JSON object, or an array of them, on each input topic."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import NoneType
from typing import Annotated, Any, cast

import msgspec

from streamlabel import names
from streamlabel.errors import InputError
from streamlabel.schema import Bar
from streamlabel.service import keys
from streamlabel.service.settings import IntakeSettings
from streamlabel.service.sources import InputSettings
from streamlabel.wire import json_text, topics
from streamlabel.wire.items import ClockMessage, Close, Item, Signal, Trade
from streamlabel.wire.stamps import read_time, stamp_text

MAX_SYMBOL_LENGTH = 200
MAX_FEATURE_BYTES = 20_000
#: Further faults of one message are counted, but described only once a symbol.
_DESCRIBED_FAULTS = 10
#: A message is handed out this many items at a time. Beyond this size it is also read so.
SLICE_ITEMS = 5000
SLICE_BYTES = 2**20
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode

#: The good items, and for each bad one its symbol, if that can be read, and the reason.
Decoded = tuple[list[Any], list[tuple[str, str]]]
_PLACE = ("symbol", "time", "seq", "closed")


class SentBar(Bar, kw_only=True, gc=False):
    """`closed` is True itself only if the message says so, which ends a forming candle's wait."""

    closed: bool = cast(bool, 1)


class RefusedBar(Bar, kw_only=True, gc=False):
    """Stands in the place of a bar that is refused or unfinished, if its time can be read."""

    close: float = math.nan
    #: It may be out of range.
    seq: int | None = None
    #: It is no plain bar, so it ends a run.
    final: bool | None = True

    @classmethod
    def of(cls, bar: Bar, time: int) -> "RefusedBar":
        return cls(symbol=bar.symbol, time=time, seq=bar.seq, nth=bar.nth, closed=bar.closed)


class Inputs:
    """Our own input topics and those of the `[[inputs]]` tables, and how to read each."""

    def __init__(self, settings: IntakeSettings) -> None:
        self._prefix = settings.prefix
        self._sources = settings.inputs
        self._decoders = {
            "bars": Decoder(SentBar),
            "trades": Decoder(Trade),
            "signals": Decoder(Signal),
            "close": Decoder(Close),
            "clock": Decoder(ClockMessage),
        }

    def route(self, topic: str) -> topics.Route | None:
        """What a topic carries, or None if it is no input topic."""
        if route := topics.route(topic, self._prefix):
            return route
        for index, source in enumerate(self._sources):
            if topics.overlap(source.filter, topic):
                return topics.Route(source.kind, source.symbol_in(topic), None, index)
        return None

    def decode(
        self, route: topics.Route, payload: bytes, first: int = 0, stand_ins: bool = False
    ) -> Decoded:
        source = None if route.source is None else self._sources[route.source]
        decoder = self._decoders[route.kind]
        stand_ins = stand_ins and route.kind == "bars"
        return decoder.decode(payload, bool(route.symbol), source, first, stand_ins)

    def slices(self, route: topics.Route, payload: bytes) -> Iterable[Decoded]:
        """`decode` with stand-ins, in parts, so that a large message needs little memory."""
        if len(payload) > SLICE_BYTES:
            return self._large(route, payload)
        return (self.decode(route, payload, 0, True),)

    def _large(self, route: topics.Route, payload: bytes) -> Iterator[Decoded]:
        json_text.check_nesting(payload)
        try:
            elements = _split(payload)
        except ValueError:  # no array, or not strict JSON
            items, faults = self.decode(route, payload, 0, True)
            yield [], faults
            for start in range(0, len(items), SLICE_ITEMS):
                yield items[start : start + SLICE_ITEMS], []
            return
        json_text.check_count(len(elements))
        for start in range(0, len(elements), SLICE_ITEMS):
            array = b"[%b]" % b",".join(elements[start : start + SLICE_ITEMS])
            yield self.decode(route, array, start, True)


class Decoder:
    """A message with our own keys takes one pass of msgspec. Any other is read item by item."""

    def __init__(self, kind: type[Item]) -> None:
        self._kind = kind
        #: For our own keys, and for the latest that had others beside them, which mean nothing.
        self._decoders = [_decoder(kind, ())]

    def decode(
        self,
        payload: bytes,
        topic_has_symbol: bool = False,
        source: InputSettings | None = None,
        first: int = 0,
        stand_ins: bool = False,
    ) -> Decoded:
        """The good items, and the reason for each bad one. Raises InputError if it is not JSON.

        `first` is the index of its first item, where it is a slice of a larger array. With
        `stand_ins`, each bad item leaves a `RefusedBar` among the good ones.
        """
        json_text.check_nesting(payload)
        items = self._at_once(payload) if source is None else None
        if items is None:
            return self._one_by_one(payload, topic_has_symbol, source, first, stand_ins)
        if type(items) is not list:
            return [items], []
        json_text.check_count(len(items))
        return items, []

    def _at_once(self, payload: bytes) -> Any:
        """None if msgspec cannot do it alone. What worked last is tried first."""
        for decode in self._decoders:
            try:
                items = decode(payload)
            except ValueError:
                continue
            if decode is not self._decoders[0]:
                self._decoders.reverse()
            return items
        return None

    def _one_by_one(
        self,
        payload: bytes,
        topic_has_symbol: bool,
        source: InputSettings | None,
        first: int,
        stand_ins: bool,
    ) -> Decoded:
        given = json_text.elements(payload)
        if source is not None:
            given = (item for element in given for item in source.unwrap(element))
        items: list[Any] = []
        faults: list[tuple[str, str]] = []
        described: set[str] = set()
        item = None
        for index, item in enumerate(given, first):
            json_text.check_count(index + 1)
            try:
                if source is None or source.wants(item):
                    items.append(self._convert(item, topic_has_symbol, source))
            except (ValueError, OverflowError) as error:
                place = self._place(item, topic_has_symbol, source)
                symbol = place["symbol"] if isinstance(place.get("symbol"), str) else ""
                # The first fault of each symbol is described, since its status shows that.
                is_described = len(faults) < _DESCRIBED_FAULTS or symbol not in described
                described.add(symbol)
                reason = (
                    _describe(index, item, symbol, place.get("time"), error) if is_described else ""
                )
                faults.append((symbol, reason))
                if stand_ins:
                    with suppress(ValueError, OverflowError):
                        items.append(msgspec.convert(place, RefusedBar, strict=False))
        if source is None and items and not faults:
            self._note_keys(item)
        return items, faults

    def _convert(self, item: Any, topic_has_symbol: bool, source: InputSettings | None) -> Any:
        if source is not None and source.fields:
            fields = source.pick(item)
        elif isinstance(item, dict):
            fields = keys.renamed(self._kind, item, topic_has_symbol)
        else:
            return msgspec.convert(item, self._kind)  # which refuses it
        if isinstance(item, dict) and issubclass(self._kind, Bar):
            fields = _with_closed(fields, item)
        if source is not None and source.features:
            fields["features"] = source.pick_features(item)
        return msgspec.convert(_with_symbol_as_text(fields), self._kind, strict=False)

    def _place(
        self, item: Any, topic_has_symbol: bool, source: InputSettings | None
    ) -> dict[str, Any]:
        """What can be read of whose a bad item is, and where it belongs."""
        fields: dict[str, Any] = {}
        if source is not None and source.fields:
            for name in _PLACE:
                with suppress(ValueError):
                    fields |= source.pick(item, (name,))
        elif isinstance(item, dict):
            fields = item
            with suppress(ValueError):
                fields = keys.renamed(self._kind, item, topic_has_symbol)
        if isinstance(item, dict):
            fields = _with_closed(fields, item)
        place = {name: fields[name] for name in _PLACE if name in fields}
        if type(place.get("seq")) is not int:  # it may be the fault
            place.pop("seq", None)
        return _with_symbol_as_text(place)

    def _note_keys(self, item: Any) -> None:
        """The next message is likely to have the same keys."""
        given = tuple(item)
        if len(given) > keys.MAX_KEYS or not all(key.isidentifier() for key in given):
            return
        if "complete" in item or names.unnested(item) is not item:  # these do mean something
            return
        with suppress(InputError):
            found = keys.resolve(self._kind, given, False)
            is_plain = all(field == key for field, key in found.items())
            # A date beside the time may complete it.
            if is_plain and "date" not in map(names.plain, given):
                shapes = tuple((key, _SHAPES.get(type(item[key]), _Scalar)) for key in given)
                self._decoders = [_decoder(self._kind, shapes), _decoder(self._kind, ())]


def _with_closed(fields: dict[str, Any], item: dict[str, Any]) -> dict[str, Any]:
    """OANDA calls it `complete`. It counts unasked, lest an unfinished bar be labelled."""
    complete = item.get("complete")
    return {"closed": complete} | fields if isinstance(complete, bool) else fields


def _with_symbol_as_text(fields: dict[str, Any]) -> dict[str, Any]:
    symbol = fields.get("symbol", "")
    if type(symbol) in (int, NoneType):
        fields["symbol"] = "" if symbol is None else str(symbol)
    return fields


class _Object(msgspec.Struct, gc=False):
    """Takes any object, and keeps nothing of it."""


class _Array(msgspec.Struct, array_like=True, gc=False):
    """Likewise."""


_Scalar = float | bool | Annotated[str, msgspec.Meta(max_length=1000)]
_SHAPES: dict[type, Any] = {dict: _Object, list: _Array}


@lru_cache(maxsize=16)
def _decoder(kind: Any, shapes: tuple[tuple[str, Any], ...]) -> Callable[[bytes], Any]:
    """Fails unless every item has all of these keys, and beside them only the kind's own.

    The items are of a subclass, whose further fields take the keys that mean nothing to us.
    """
    own = {field.name: field.type for field in msgspec.structs.fields(kind)}
    rename = {f"other{place}": key for place, (key, _) in enumerate(shapes) if key not in own}
    fields = [(key, own[key]) for key, _ in shapes if key in own]
    fields += [(name, dict(shapes)[key] | None) for name, key in rename.items()]
    exact: Any = msgspec.defstruct(
        kind.__name__,
        fields,
        bases=(kind,),
        rename=rename,
        kw_only=True,
        forbid_unknown_fields=True,
    )
    return msgspec.json.Decoder(exact | list[exact], strict=False).decode


def _describe(index: int, item: Any, symbol: str, time: Any, error: Exception) -> str:
    whose = f" ({symbol!r:.80})" if symbol else ""
    when = ""
    if isinstance(time, str | int | float):
        with suppress(ValueError, OverflowError):
            when = f" at {stamp_text(read_time(time))}"
    reason = f"item {index}{whose}{when}: {error!s:.200}"
    if isinstance(item, dict):
        reason += f"; its keys are {names.listed([*islice(json_text.key_paths(item), 31)])}"
    return reason


def check_symbol(symbol: str) -> None:
    if not symbol:
        raise InputError("there is no symbol, in the message or in its topic")
    if len(symbol.encode(errors="replace")) > MAX_SYMBOL_LENGTH or not symbol.isprintable():
        raise InputError(
            f"the symbol {symbol[:40]!r} is not printable text of up to {MAX_SYMBOL_LENGTH} bytes"
        )


def check_features(features: Any) -> None:
    """A label should fit one message, with the features of both a bar and a signal."""
    try:
        size = len(msgspec.json.encode(features))
    except ValueError:
        raise InputError("features hold broken text") from None
    if size > MAX_FEATURE_BYTES:
        raise InputError(f"features take {size:,} bytes; the limit is {MAX_FEATURE_BYTES:,}")
