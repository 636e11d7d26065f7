"""Puts what happened between the kept bars into the bars, which is all that a table can hold.

    the service                                     the table
    found a bar late, or closed the symbol          the next bar has `after_gap`
    took other bars for a time that it had had      the earlier ones are left out
    censored a window as `revised`, or had no       its bar has a `side` of 0, and opens nothing
        room for it

A revised bar stands as it counted. Marking a hole there would censor every window over it, where
the service censored one or two. That is done, by `after_revision`, only once the log of censored
windows no longer reaches back so far. Other holes show in the bars already. A clock changes no
label, and `max_idle` acts on a table as it does live.
"""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from streamlabel.schema import Bar, Window
from streamlabel.service.processing.changes import BarsCounted, Break, Closed, Missed, Revised
from streamlabel.service.processing.symbol_state import PRICES

#: A bar's stamp, and its order among the bars that share that.
Place = tuple[int, int]
_prices = attrgetter(*PRICES)


class _SymbolMarks:
    """Rows count the kept bars of all symbols from 0."""

    def __init__(self) -> None:
        #: The rows from which it went back to an earlier place. Both rise.
        self.steps_back: list[tuple[int, Place]] = []
        #: Holes and their flags: after a stamp, and before a row.
        self.after: list[tuple[int, str]] = []
        self.before: list[tuple[int, str]] = []
        #: The stamps of the bars that open nothing, among the rows up to the last revision.
        self.unopened: set[int] = set()
        self.revised_until = 0
        self.has_begun = False

    def step_back(self, row: int, place: Place) -> None:
        while self.steps_back and self.steps_back[-1][1] >= place:
            self.steps_back.pop()
        self.steps_back.append((row, place))
        while self.after and self.after[-1][0] >= place[0]:
            self.after.pop()

    def is_replaced(self, row: int, place: Place) -> bool:
        """For rising rows, as is `flags`."""
        while self.steps_back and self.steps_back[0][0] <= row:
            del self.steps_back[0]
        return bool(self.steps_back) and self.steps_back[0][1] <= place

    def flags(self, row: int, time: int) -> list[str]:
        found = []
        while self.after and self.after[0][0] < time:
            found.append(self.after.pop(0)[1])
        while self.before and self.before[0][0] <= row:
            found.append(self.before.pop(0)[1])
        is_first = not self.has_begun
        self.has_begun = True
        return [] if is_first else found


class Marks:
    """Call `note` on the whole history, then `note_revised`, then `apply` on its bars in order."""

    def __init__(self, name: str | None, censored_since: int | None) -> None:
        """For these rules, or all. Censored windows from before that stamp have expired."""
        #: The fields that `apply` may set.
        self.fields: set[str] = set()
        self.has_revisions = False
        self._name = name
        self._censored_since = censored_since
        self._symbols: defaultdict[str, _SymbolMarks] = defaultdict(_SymbolMarks)
        self._places: dict[str, Place] = {}
        #: First bars that were taken back. Their windows were censored, and may have opened again.
        self._taken_back: Counter[tuple[str, int]] = Counter()
        self._noted = 0
        self._applied = 0

    def note(self, change: BarsCounted | Break) -> None:
        if isinstance(change, BarsCounted):
            self._note_bars(change)
            return
        if change.symbol not in self._places:
            return
        last, _ = self._places[change.symbol]
        match change:
            case Closed(reason="revised"):
                self._taken_back[change.symbol, last] += 1
            case Closed():
                self._add_hole(change.symbol, last, "after_gap")
            case Missed(time=time) if time <= last:  # one that lies ahead shows in the next bar
                self._add_hole(change.symbol, time, "after_gap")
            case Revised():
                self._note_revision(change)

    def note_revised(self, censored: Iterable[tuple[str, Window]]) -> None:
        """The windows that were censored as `revised`, each with the name of its rules."""
        times = Counter((name, window.symbol, window.start) for name, window in censored)
        for (_, symbol, start), count in times.items():
            if symbol in self._symbols and count > self._taken_back[symbol, start]:
                self._symbols[symbol].unopened.add(start)
                self.fields.add("side")

    def open_nothing(self, symbol: str, start: int) -> None:
        self._symbols[symbol].unopened.add(start)
        self._symbols[symbol].revised_until = self._noted
        self.fields.add("side")

    def apply(self, run: BarsCounted, names: Iterable[str]) -> dict[str, list[Any]]:
        """These columns of the next run."""
        columns = {name: run.column(name) for name in names}
        first = self._applied
        self._applied += run.count
        if self._was_full(run):
            columns["side"] = [0] * run.count
        if self._symbols.keys().isdisjoint(columns["symbol"]):
            return columns
        kept = []
        for index, (symbol, place) in enumerate(_places(run)):
            row = first + index
            if marks := self._symbols.get(symbol):
                if marks.is_replaced(row, place):
                    continue
                for flag in marks.flags(row, place[0]):
                    columns[flag][index] = True
                if row < marks.revised_until and place[0] in marks.unopened:
                    columns["side"][index] = 0
            kept.append(index)
        if len(kept) == run.count:
            return columns
        return {name: [values[index] for index in kept] for name, values in columns.items()}

    def standing(self, run: BarsCounted) -> Iterator[Bar]:
        """In place of `apply`: the next run's bars as they came, without those replaced since."""
        first = self._applied
        self._applied += run.count
        for row, bar in enumerate(run.bars(), first):
            marks = self._symbols.get(bar.symbol)
            if not (marks and marks.is_replaced(row, place_of(bar))):
                yield bar

    def _note_bars(self, run: BarsCounted) -> None:
        places = self._places
        for row, (symbol, place) in enumerate(_places(run), self._noted):
            if symbol in places and place <= places[symbol]:
                self._symbols[symbol].step_back(row, place)
            places[symbol] = place
        self._noted += run.count
        if self._was_full(run):
            self.fields.add("side")

    def _note_revision(self, change: Revised) -> None:
        time = int(change.bar.time)
        self.has_revisions = True
        self._symbols[change.symbol].revised_until = self._noted
        has_expired = self._censored_since is not None and time <= self._censored_since
        if has_expired and _prices(change.bar) != _prices(change.counted):
            self._add_hole(change.symbol, time, "after_revision")

    def _add_hole(self, symbol: str, time: int, flag: str) -> None:
        marks = self._symbols[symbol]
        if time < self._places[symbol][0]:
            insort(marks.after, (time, flag))
        else:  # the next bar may share the stamp
            marks.before.append((self._noted, flag))
        self.fields.add(flag)

    def _was_full(self, run: BarsCounted) -> bool:
        return self._name in run.full if self._name else bool(run.full)


def place_of(bar: Bar) -> Place:
    return int(bar.time), bar.nth if bar.seq is None else bar.seq


def _places(run: BarsCounted) -> Iterator[tuple[str, Place]]:
    orders = run.column("nth")
    if "seq" in run.columns:
        pairs = zip(run.column("seq"), orders, strict=True)
        orders = [nth if seq is None else seq for seq, nth in pairs]
    places = zip(run.column("time"), orders, strict=True)
    return zip(run.column("symbol"), places, strict=True)
