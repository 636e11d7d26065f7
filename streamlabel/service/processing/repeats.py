"""Tells an exact repeat of an older bar, which is harmless, from a late or conflicting one."""

from collections.abc import Callable, Iterable
from operator import attrgetter

import msgspec

from streamlabel.schema import Bar
from streamlabel.service.processing.changes import BarsCounted
from streamlabel.service.processing.symbol_state import OWN_VALUES

#: A repeat is recognised among at least this many of the latest bars, of all symbols together.
REMEMBERED_BARS = 500_000
_FIELDS = ("symbol", "nth", *OWN_VALUES)
_values = attrgetter(*_FIELDS)
_pack = msgspec.msgpack.Encoder().encode


class CountedBars:
    """A tidy feed pays nothing: the digests are first read from the log when an old bar comes."""

    def __init__(self) -> None:
        #: Gives at least so many of the latest bars, oldest first.
        self.look_back: Callable[[int], Iterable[BarsCounted]] = lambda _: ()
        self._is_loaded = False
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def add(self, bars: Iterable[Bar]) -> None:
        if self._is_loaded:
            self._add(map(_values, bars))

    def __contains__(self, bar: Bar) -> bool:
        if not self._is_loaded:
            for run in self.look_back(REMEMBERED_BARS):
                self._add(zip(*map(run.column, _FIELDS), strict=True))
            self._is_loaded = True
        digest = hash(_pack(_values(bar)))
        return digest in self._newer or digest in self._older

    def _add(self, rows: Iterable[object]) -> None:
        if len(self._newer) >= REMEMBERED_BARS:
            self._older = self._newer
            self._newer = set()
        self._newer.update(map(hash, map(_pack, rows)))
