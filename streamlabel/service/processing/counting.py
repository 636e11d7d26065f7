"""What follows when a bar or trade has passed the gate, or is behind its symbol's watermark.

A bar that is refused leaves a hole that we know of, and no window is labelled across it.
"""

from collections import defaultdict

from streamlabel.bars.builder import BuiltBar
from streamlabel.errors import BarError, InputError, StaleBarError
from streamlabel.schema import Bar
from streamlabel.service.inputs import check_features
from streamlabel.service.processing import changes
from streamlabel.service.processing.gate import Gate
from streamlabel.service.processing.symbol_state import (
    OWN_VALUES,
    PRICES,
    Held,
    InputState,
    Phase,
    are_alike,
)
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.tally import ItemTally
from streamlabel.service.settings import IntakeSettings
from streamlabel.wire.items import Item, Signal, Trade
from streamlabel.wire.stamps import stamp_text


class Counting:
    """Items come with their symbol filled in, and their time in nanoseconds.

    `sender` is the numbering sender of the item, or empty.
    """

    def __init__(self, table: SymbolTable, settings: IntakeSettings, notes_holes: bool) -> None:
        #: For the caller to replace: the message's tally, and when it came by the wall clock.
        self.tally = ItemTally()
        self.now = 0
        #: For the caller to take, by sender: bars that are yet to be set against the kept ones,
        #: and with True those that were in the place of the last, and have been judged.
        self.old_bars: dict[str, list[tuple[Bar, bool]]] = defaultdict(list)
        self.gate = Gate(settings, table)
        self._table = table
        self._settings = settings
        self._notes_holes = notes_holes

    def _count(self, item: Bar | Trade, state: InputState, sender: str) -> bool:
        """Whether it is new. Raises InputError."""
        if state.restored:
            state = self._after_restore(item, state)
        if not state.precedes(item):
            self._take_stale(item, state, sender)
            return False
        if isinstance(item, Bar):
            self._count_bar(item, state, sender)
            return True
        self._refuse_zero(item)
        if built := self._table.count_trade(item, state, sender):
            self._count_built(built, state, sender)
        return True

    def _refuse_zero(self, trade: Trade) -> None:
        engines = self._table.labelers.engines.values()
        if trade.price == 0 and all(one.config.returns != "difference" for one in engines):
            raise InputError(
                f"a trade of {trade.symbol!r:.80} is refused: 0 is a price only under "
                'returns = "difference"'
            )

    def _take_stale(self, item: Bar | Trade, state: InputState, sender: str) -> None:
        """Skip a repeat, and apply a revision. Raises StaleBarError for what is late."""
        resumes = state.is_resumed_by(sender)
        if resumes and isinstance(item, Bar) and state.first <= int(item.time):
            is_last = state.is_in_place_of_last(item)
            self.old_bars[sender].append((item, is_last))
            if not is_last:
                return
        cause = "it is older than the symbol's last, at {}"
        if state.phase is Phase.CLOSED:
            cause = "it is older than the last before the symbol was closed, at {}"
        cause = cause.format(stamp_text(state.latest))
        if isinstance(item, Trade):
            if resumes and int(item.time) < state.trade_time:
                cause = "trades are not kept, so an old one can neither be compared nor fill a hole"
            elif resumes or state.has_had(item) or item.time == state.trade_time:
                return
            elif int(item.time) > state.trade_time:
                cause = "the clock had already said that no trade with this stamp was still to come"
            raise stale_error(item, "refused", cause)
        counted = None
        if state.is_in_place_of_last(item):
            if _repeats_last(item, state):
                return
            if resumes and not self._table.labelers.has_suspect(item.symbol):
                self._check_values(item)
                cause = "it has the stamp of the symbol's last bar but differs from it"
                raise stale_error(item, "refused", cause)  # as in a file adjusted since
            counted = state.last
        elif state.may_have_had(item):
            counted = self._table.counted.version_of(item)
            if counted and are_alike(item, counted):
                return
        time = int(item.time)
        if counted is None and state.phase is Phase.CLOSED and self._table.hours.is_open(time):
            self._table.make(changes.Missed(item.symbol, time))
        if counted is None or not state.bars or not self._notes_holes:
            raise stale_error(item, "refused", cause)
        self._check_values(item)
        state = self._wake(item.symbol, state)
        self._note_revised(item.symbol)
        if state.is_in_place_of_last(item) and self._table.labelers.has_suspect(item.symbol):
            self._table.make(changes.Replaced(item.symbol, item, state.previous))
            self._table.activity.note(item.symbol, "misprint")
            self._count_bar(item, state, sender)
        else:
            self._table.make(changes.Revised(item.symbol, counted, item))
            if not are_alike(item, counted, PRICES):
                self._table.activity.note(item.symbol, "revised")

    def _note_revised(self, symbol: str) -> None:
        self.tally.revisions += 1
        self._table.activity.revisions[symbol] += 1

    def _count_built(self, built: BuiltBar, state: InputState, sender: str) -> None:
        bar = built.as_bar(self._settings.trade_features)
        try:
            self._count(bar, state, sender)
        except InputError as error:
            self._refuse(bar, error)

    def _after_restore(self, item: Bar | Trade, state: InputState) -> InputState:
        """New input follows a hole, unless its `seq` follows on or the last has come again."""
        symbol = item.symbol
        if symbol not in self._table.states:
            return state
        is_new = state.precedes(item)
        if is_new and not state.is_next_in_seq(item):
            self._check_values(item)
            self._table.make(changes.Closed(symbol, "gap"))
        elif is_new or item.time == state.latest:
            self._table.make(changes.Resumed(symbol))
        return self._table.find(symbol)

    def _count_bar(self, bar: Bar, state: InputState, sender: str) -> None:
        if state.has_lost_bars_before(bar):
            bar.after_gap = True  # which the log of bars keeps, so that it gives the same labels
        full = self._table.labelers.with_windows(self._settings.max_open_windows)
        if fault := self._table.count_bar(bar, state, sender, full):
            self.tally.refuse(fault, bar.symbol)
        elif full:
            self.tally.refuse(
                f"the bar of {bar.symbol!r} opens no window: {self._full(full[0])}", bar.symbol
            )
        if bar.final and not self._table.labelers.has_waiting(bar.symbol):
            self._table.make(changes.Closed(bar.symbol, "closed"))

    def _refuse(self, item: Item, error: InputError) -> None:
        self.tally.refuse(error, item.symbol)
        if isinstance(item, Bar):
            self._miss(item.symbol, int(item.time))

    def _drop(self, queue: list[Held], cause: str) -> None:
        for held in queue:
            self.tally.refuse(stale_error(held.item, "dropped", cause), held.item.symbol)

    def _miss(self, symbol: str, time: int, is_refused: bool = True) -> None:
        """Note the hole that a refused or unfinished bar leaves."""
        table = self._table
        state = table.find(symbol)
        if not (self._notes_holes and (state.bars or state.held) and table.hours.is_open(time)):
            return
        if is_refused or time not in state.missing:
            self._wake(symbol, state)
            is_ahead = not is_refused and time > max(state.time, state.complete)
            table.make((changes.Begun if is_ahead else changes.Missed)(symbol, time))

    def _wake(self, symbol: str, state: InputState) -> InputState:
        return self._table.make(changes.Woke(symbol)) if state.phase is Phase.IDLE else state

    def _check_values(self, item: Bar | Trade) -> None:
        """Raise InputError if the item is unfit in itself, so that it has no say about others."""
        if isinstance(item, Bar):
            self._table.labelers.check(item)
        elif builder := self._table.builder:
            self._refuse_zero(item)
            builder.check(item.symbol, item.price, item.size, item.aggressor())

    def _check_size(self, item: Bar | Trade | Signal) -> None:
        if not isinstance(item, Trade) and item.features is not None:
            check_features(item.features)
        if not changes.is_storable(item):
            raise InputError(
                f"the input for {item.symbol!r} is refused: "
                "its values must be numbers within 64 bits, and have no broken text"
            )

    def _check_room(self, symbol: str) -> None:
        if len(self._table.states) >= (limit := self._settings.max_symbols):
            raise BarError(f"{symbol!r} is refused: max_symbols ({limit:,}) is reached")

    def _full(self, name: str) -> str:
        return f"{name!r} has reached max_open_windows ({self._settings.max_open_windows:,})"


def _repeats_last(bar: Bar, state: InputState) -> bool:
    """Whether it says the same as the symbol's last bar, or as the latest revision of that."""
    names = ("close",) if state.time == state.close_only else OWN_VALUES
    versions = [one for one in (state.last, state.revision) if one and one.time == bar.time]
    return state.is_in_place_of_last(bar) and any(are_alike(bar, one, names) for one in versions)


def stale_error(item: Bar | Trade, fate: str, cause: str) -> StaleBarError:
    stamp = stamp_text(int(item.time))
    return StaleBarError(f"the input for {item.symbol!r} at {stamp} is {fate}: {cause}")
