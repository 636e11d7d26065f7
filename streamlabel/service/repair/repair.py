"""One repair: the missed bars join the kept ones, and their symbols are labelled again.

Labels that the log lacks are added. The engines' new state, which is as far on as the live one,
then takes its place. Windows that are open in it but have had their labels end in silence.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from streamlabel.schema import Bar, Label, Window, label_id
from streamlabel.service.processing.counting import stale_error
from streamlabel.service.processing.output import LogOutput
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.tally import ItemTally
from streamlabel.service.repair.comparison import NOT_KEPT, Stretch
from streamlabel.service.repair.published import published_since
from streamlabel.service.repair.relabelling import Relabelling
from streamlabel.service.repair.splice import Splice
from streamlabel.service.storage import bar_log
from streamlabel.service.storage.marks import place_of
from streamlabel.service.storage.store import Store

#: An estimate of volatility from fewer bars must come this close to the one that was published.
_TOLERANCE = 1e-6


class Repair:
    """It reads the state file just after a checkpoint, and changes nothing until `hand_over`."""

    def __init__(
        self,
        store: Store,
        table: SymbolTable,
        bars: Iterable[Bar],
        stretches: Mapping[str, Stretch],
        earlier: list[tuple[int, int]],
    ) -> None:
        """`earlier` are the offsets between which other repairs have logged their labels."""
        self.tally = ItemTally()
        self._table = table
        by_place: dict[str, dict[tuple[int, int], Bar]] = defaultdict(dict)
        for bar in bars:
            self.tally.skipped += place_of(bar) in by_place[bar.symbol]
            by_place[bar.symbol][place_of(bar)] = bar
        self._missed = {s: [own[place] for place in sorted(own)] for s, own in by_place.items()}
        self._splice = Splice(store, self._missed)
        #: The bars that go into each symbol's holes, for as long as nothing speaks against it.
        self._filling = {
            symbol: [bar for hole in holes for bar in hole.bars]
            for symbol, holes in self._splice.holes.items()
            if holes
        }
        self._count_strays()
        for symbol, bars in list(self._filling.items()):
            if stretches[symbol].is_doubtful:
                self._refuse(symbol, "the replay differs from the kept bars at the edge of a hole")
            elif int(bars[0].time) <= table.find(symbol).warmed:
                self._refuse(symbol, "another instance has labelled that time")
        since = {symbol: int(bars[0].time) for symbol, bars in self._filling.items()}
        self.edits = self._splice.edits(since, stretches, table.hours)
        self._again = Relabelling(table, since, bar_log.history_of(store, since, self.edits))
        self._published, expired = published_since(store, self._again.starts(), earlier)
        for name in table.labelers.engines:
            for symbol in list(self._filling):
                if (name, symbol) in expired:
                    self._refuse(symbol, "the labels of its time are beyond retention_mb")
                elif cause := self._obstacle(name, symbol):
                    self._refuse(symbol, cause)
        if len(self._filling) < len(since):
            self.edits = self._splice.edits(self._filling, stretches, table.hours)

    def hand_over(self, output: LogOutput) -> None:
        """The next checkpoint must store all of this, together with `edits`."""
        for symbol in self._filling:
            self._hand_over(symbol, output)

    def _count_strays(self) -> None:
        """Those that lie in no hole."""
        for symbol, bars in self._missed.items():
            placed = {bar.time for bar in self._filling.get(symbol, ())}
            for bar in bars:
                if bar.time in placed:
                    continue
                if bar.time in self._splice.had[symbol]:
                    self.tally.skipped += 1
                else:
                    self.tally.refuse(stale_error(bar, "refused", NOT_KEPT), symbol)

    def _refuse(self, symbol: str, cause: str) -> None:
        bars = self._filling.pop(symbol)
        error = stale_error(bars[0], "refused", f"its hole cannot be filled, as {cause}")
        self.tally.refuse(error, symbol, len(bars))

    def _obstacle(self, name: str, symbol: str) -> str | None:
        again = self._again
        series = name, symbol
        engine = self._table.labelers.engines[name]
        live = [*engine.windows(symbol), *engine.waiting(symbol)]
        oldest = self._splice.oldest[symbol]
        if self._table.find(symbol).first < oldest:
            last = again.last_before.get(series)
            is_warm = last is not None and _is_published(name, last, self._published)
            if not is_warm or any(window.start < oldest for window in live):
                return "too few of the bars before it are within bar_retention_mb"
        known: list[Label | Window] = [*again.labels[series], *again.lost[series]]
        known += [*again.windows(name, symbol), *again.warm.labelers.engines[name].waiting(symbol)]
        if {w.signal_time for w in live} - {None, *(w.signal_time for w in known)}:
            return "the signals of its open windows are not kept"
        return None

    def _hand_over(self, symbol: str, output: LogOutput) -> None:
        again = self._again
        published = self._published
        table = self._table
        engines = table.labelers.engines
        live = {name: engine.windows(symbol) for name, engine in engines.items()}
        warm = {name: again.windows(name, symbol) for name in engines}
        again.warm.hand_over(table, [symbol])
        state = table.find(symbol)
        settled = []
        for name, windows in live.items():
            featured = table.labelers.is_featured(name, state)
            unseen = {label_id(name, window): window for window in windows}
            labels = {label_id(name, label): label for label in again.labels[name, symbol]}
            # The windows of an idle symbol are stored, and may yet go on.
            going = engines[name].windows(symbol) if symbol in table.states else warm[name]
            still_open = [label_id(name, window) for window in going if state.bars]
            still_open = [one for one in still_open if one not in labels]
            settled += [one for one in still_open if one in published]
            new = [one for one in (*labels, *still_open) if one not in published]
            # A learner is told of each window before its label, and so sees that it is late.
            opened = [again.opened[one] for one in new if one not in unseen and one in again.opened]
            if opened:
                output.reached(name, symbol, state.time, sorted(opened, key=lambda w: w.start))
            output.labelled(name, [labels[one] for one in new if one in labels], featured)
            gone = unseen.keys() - {*labels, *still_open, *state.settled}
            lost = [replace(window, reason="gap") for one, window in unseen.items() if one in gone]
            output.censored(name, lost, featured)
        bars = self._filling[symbol]
        table.note_repair(bars, tuple(settled))
        self.tally.accept(bars[0], len(bars))
        self.tally.repaired += len(bars)


def _is_published(name: str, label: Label, published: Mapping[str, float | None]) -> bool:
    """Whether the kept bars reach back far enough to give this label as it was."""
    if label_id(name, label) not in published:
        return False
    volatility = published[label_id(name, label)]
    return volatility is None or math.isclose(volatility, label.volatility, rel_tol=_TOLERANCE)
