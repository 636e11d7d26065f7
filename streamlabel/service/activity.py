"""Counts for monitoring, since the process started. None is stored, and no label depends on any."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, LabelColumns
from streamlabel.errors import BarError, LookAheadError, SignalError, StaleBarError
from streamlabel.schema import OUTCOMES, Bar, CensorReason, Label, Window
from streamlabel.service.losses import Account, Losses
from streamlabel.service.market_hours import MarketHours
from streamlabel.service.processing.symbol_state import EARLIEST, InputState
from streamlabel.wire.protocol import Refused, encode

#: Refusals are remembered for this many symbols, since anyone can make up more.
MAX_REFUSED_SYMBOLS = 20_000
#: So many of the symbols that fell idle last are listed.
MAX_IDLE_SYMBOLS = 10_000
#: How many of a watched symbol's latest bars and labels are kept.
RECENT_BARS = 300
RECENT_LABELS = 1000
#: Why input is refused, by its error. The first that fits counts.
CAUSES: dict[type, str] = {
    StaleBarError: "out_of_order",
    LookAheadError: "look_ahead",
    BarError: "bad_bar",
    SignalError: "bad_signal",
    Exception: "malformed",
    object: "other",
}
#: What is worth telling of a symbol that does get labels.
NOTES = {
    "revised": "its bars are revised after they have counted ({:,} so far). "
    "Set settle to have the labels of the corrected bars",
    "forming": "its bars are taken for forming candles, so its labels come a bar later. "
    'Mark them with "closed", or set settle if they are corrections',
    "misprint": "a price of it was a misprint",
    "stray": "a stray stamp had counted, so it has started afresh",
}
_NO_BARS = BarColumns([], None, {})
_by_symbol = attrgetter("symbol")
_by_cause = attrgetter("symbol", "reason")


class RecentLabels:
    """Columns become records only when a page asks, so that a busy service does not pay for it."""

    def __init__(self) -> None:
        self._records: deque[Label] = deque(maxlen=RECENT_LABELS)
        self._columns: deque[LabelColumns] = deque()
        self._rows = 0

    def add(self, label: Label) -> None:
        self.records().append(label)

    def add_columns(self, labels: LabelColumns, code: int) -> None:
        rows = np.flatnonzero(labels.codes == code)[-RECENT_LABELS:]
        if not len(rows):
            return
        self._columns.append(labels.take(rows))
        self._rows += len(rows)
        while self._rows - len(self._columns[0]) >= RECENT_LABELS:
            self._rows -= len(self._columns.popleft())

    def records(self) -> deque[Label]:
        while self._columns:
            self._records += self._columns.popleft().records(_NO_BARS)
        self._rows = 0
        return self._records


class RecentBars:
    """A symbol's latest bars, without the middle of each run of them outside the rules' session.

    Two stay at either end of a run, since it takes a bar's neighbours to tell a misprint.
    """

    def __init__(self, config: Config) -> None:
        self.bars: deque[Bar] = deque(maxlen=RECENT_BARS)
        self._hours = MarketHours([config]) if config.session else None

    def add(self, bar: Bar) -> None:
        self._thin(bar, (-1, -2, -3, -4))
        self.bars.append(bar)

    def add_older(self, bar: Bar) -> None:
        if len(self.bars) < RECENT_BARS:
            self._thin(bar, (0, 1, 2, 3))
            self.bars.appendleft(bar)

    def _thin(self, bar: Bar, nearest: tuple[int, ...]) -> None:
        """`nearest` are the places next to where the bar will go."""
        bars = self.bars
        is_fifth = self._is_spare(bar) and len(bars) >= len(nearest)
        if is_fifth and all(self._is_spare(bars[place]) for place in nearest):
            del bars[nearest[1]]

    def _is_spare(self, bar: Bar) -> bool:
        if self._hours is None or self._hours.is_open(int(bar.time)):
            return False
        return not ((bar.split or 1) != 1 or bar.dividend or bar.roll)


class RecentActivity:
    """A watched symbol's latest bars and labels, oldest first."""

    def __init__(self, symbol: str, configs: Sequence[Config]) -> None:
        self.symbol = symbol
        #: What its lines begin with.
        self.prefix = b'{"symbol":%b,' % encode(symbol)
        shared = {(config.session, config.stamped): RecentBars(config) for config in configs}
        self.sessions = list(shared.values())
        #: By the name of the rules: its bars, the log's lines for its labels from before it was
        #: watched, and its labels since.
        self.bars = {c.name: shared[c.session, c.stamped].bars for c in configs}
        self.lines = {c.name: deque[bytes](maxlen=RECENT_LABELS) for c in configs}
        self.labels: defaultdict[str, RecentLabels] = defaultdict(RecentLabels)

    def add(self, bar: Bar) -> None:
        for session in self.sessions:
            session.add(bar)


class Activity:
    """Counts by class are lists that a label indexes: those of 0, of +1 and of -1."""

    def __init__(self, states: Mapping[str, InputState] | None = None) -> None:
        """`states` are the symbols that are in memory."""
        self._states = {} if states is None else states
        self.losses = Losses(self._kept)
        #: How many refusals were of symbols that `losses` reports.
        self.explained = 0
        #: By the name of the rules, then by outcome or by symbol, then by class.
        self.by_outcome: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(_by_class)
        self.by_symbol: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(_by_class)
        #: By the name of the rules and the reason.
        self.censored: Counter[tuple[str, str | None]] = Counter()
        self.causes: Counter[str] = Counter()
        #: The symbol that was refused last comes last.
        self.refused: dict[str, Refused] = {}
        #: By symbol in memory: how many versions of bars came after the first, and its `NOTES`.
        self.revisions: Counter[str] = Counter()
        self.notes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        #: The symbols and kinds of the notes that are yet to be logged, oldest first.
        self.news: dict[tuple[str, str], None] = {}
        #: The stamp and close of each idle symbol's last bar. The last to fall idle comes last.
        self.idle: dict[str, tuple[int, float]] = {}
        #: The symbols that a live page shows.
        self.watched: dict[str, RecentActivity] = {}

    def note_labels(self, name: str, labels: list[Label]) -> None:
        if self.watched:
            for label in labels:
                if label.symbol in self.watched:
                    self.watched[label.symbol].labels[name].add(label)
        by_outcome = self.by_outcome[name]
        by_symbol = self.by_symbol[name]
        for label in labels:
            by_outcome[label.outcome][label.label] += 1
            by_symbol[label.symbol][label.label] += 1

    def note_columns(self, name: str, labels: LabelColumns) -> None:
        for symbol, recent in self.watched.items():
            if symbol in labels.symbols:
                recent.labels[name].add_columns(labels, labels.symbols.index(symbol))
        classes = labels.fields["label"] % 3
        cells = np.bincount(3 * labels.fields["outcome"] + classes)
        for cell in np.flatnonzero(cells).tolist():
            self.by_outcome[name][OUTCOMES[cell // 3]][cell % 3] += int(cells[cell])
        by_symbol = self.by_symbol[name]
        cells = np.bincount(3 * labels.codes.astype(np.int64) + classes)
        filled = np.flatnonzero(cells)
        for cell, count in zip(filled.tolist(), cells[filled].tolist(), strict=True):
            by_symbol[labels.symbols[cell // 3]][cell % 3] += count

    def note_censored(self, name: str, windows: Sequence[Window]) -> None:
        for (symbol, reason), own in groupby(sorted(windows, key=_by_symbol), _by_cause):
            sizes = _occasions(own)
            self.censored[name, reason] += sum(sizes)
            if reason == "misprint":
                self.note(symbol, reason)
            if reason != "closed":  # which somebody has asked for
                self.losses.lose(Account(symbol, name), sizes, reason)

    def note_refused(self, symbol: str, error: type, refused: Refused) -> None:
        """`symbol` is empty if the input names none that can be read."""
        cause = next(cause for kind, cause in CAUSES.items() if issubclass(error, kind))
        self.causes[cause] += refused.count
        if not symbol:
            return
        # It may be refused for being too long, or no text that an encoder takes.
        symbol = symbol[:300].encode(errors="backslashreplace").decode()
        before = self.refused.pop(symbol, Refused(0, ""))
        self.refused[symbol] = Refused(before.count + refused.count, refused.reason)
        if len(self.refused) > MAX_REFUSED_SYMBOLS:
            del self.refused[next(iter(self.refused))]
        if not issubclass(error, SignalError):
            account = Account(symbol, None)
            self.losses.lose(account, [1] * refused.count, cause, refused.reason)
            self.explained += refused.count * self.losses.is_behind(account)

    def note(self, symbol: str, kind: str) -> None:
        """It is news the first time, the tenth, the hundredth and so on."""
        notes = self.notes[symbol]
        notes[kind] += 1
        if str(notes[kind]).rstrip("0") == "1":
            self.news[symbol, kind] = None

    def describe(self, symbol: str, kind: str) -> str:
        return NOTES[kind].format(self.notes.get(symbol, Counter())[kind])

    def note_bars(self, bars: Sequence[Bar]) -> None:
        watched = self.watched
        for bar in [bar for bar in bars if bar.symbol in watched]:
            watched[bar.symbol].add(bar)

    def note_idle(self, symbol: str, state: InputState) -> None:
        if state.last is not None:
            self.idle[symbol] = state.time, state.last.close
        if len(self.idle) > MAX_IDLE_SYMBOLS:
            del self.idle[next(iter(self.idle))]

    def forget(self, symbol: str, reason: CensorReason) -> None:
        """The symbol has left the service's memory."""
        release = self.losses.forget if reason == "closed" else self.losses.leave
        for name in (None, *self.by_symbol):
            release(Account(symbol, name))
        self.idle.pop(symbol, None)
        self.revisions.pop(symbol, None)
        for kind in self.notes.pop(symbol, ()):
            self.news.pop((symbol, kind), None)
        for by_symbol in self.by_symbol.values():
            by_symbol.pop(symbol, None)

    def _kept(self, account: Account) -> int | None:
        symbol, name = account
        state = self._states.get(symbol)
        if name is not None:
            classes = self.by_symbol[name].get(symbol, ())
            return sum(classes) if classes or state else None
        if state is None:
            return None
        # Trades are not counted by symbol, so any later one makes up for all that were refused.
        return state.bars if state.trade_time == EARLIEST else state.trade_time


def _occasions(windows: Iterable[Window]) -> list[int]:
    """How many were censored together each time. Of those, a later one has seen fewer bars."""
    sizes = []
    before = None
    for window in windows:
        if before is None or (window.bars >= before.bars and window.start != before.start):
            sizes.append(0)
        sizes[-1] += 1
        before = window
    return sizes


def _by_class() -> defaultdict[str, list[int]]:
    return defaultdict(lambda: [0, 0, 0])
