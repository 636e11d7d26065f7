"""The latest bars that counted, to tell a repeat from a revision, and either from a late bar."""

from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import msgspec

from streamlabel.schema import Bar
from streamlabel.service.processing.changes import BarsCounted
from streamlabel.service.processing.symbol_state import OWN_VALUES

#: At least this many of the latest bars are remembered, of all symbols together.
REMEMBERED_BARS = 500_000
_GENERATIONS = 5
_PLACE = ("symbol", "time", "seq", "nth")
_FIELDS = (*_PLACE, *(name for name in OWN_VALUES if name not in _PLACE))
_place = attrgetter(*_PLACE)
_values = attrgetter(*_FIELDS)
_pack = msgspec.msgpack.Encoder().encode


class CountedBars:
    """A tidy feed pays nothing: they are first read from the log when an old bar comes."""

    def __init__(self) -> None:
        #: Gives at least so many of the latest bars, oldest first.
        self.look_back: Callable[[int], Iterable[BarsCounted]] = lambda _: ()
        #: Newest first, and empty until loaded. Packed values, by the hash of their place.
        self._generations: deque[dict[int, bytes]] = deque(maxlen=_GENERATIONS + 1)

    def add(self, bars: Iterable[Bar]) -> None:
        if self._generations:
            self._add(map(_values, bars))

    def version_of(self, bar: Bar) -> Bar | None:
        """The bar that counted in this one's place."""
        if not self._generations:
            self._generations.append({})
            for run in self.look_back(REMEMBERED_BARS):
                self._add(zip(*map(run.column, _FIELDS), strict=True))
        key = hash(_place(bar))
        for generation in self._generations:
            if packed := generation.get(key):
                return Bar(**dict(zip(_FIELDS, msgspec.msgpack.decode(packed), strict=True)))
        return None

    def _add(self, rows: Iterable[tuple[Any, ...]]) -> None:
        if len(self._generations[0]) >= REMEMBERED_BARS // _GENERATIONS:
            self._generations.appendleft({})
        self._generations[0].update((hash(row[: len(_PLACE)]), _pack(row)) for row in rows)
