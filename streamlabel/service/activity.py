"""Counts for monitoring, since the process started. None is stored, and no label depends on any."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

import numpy as np

from streamlabel.engine.columns import LabelColumns
from streamlabel.errors import BarError, LookAheadError, SignalError, StaleBarError
from streamlabel.schema import OUTCOMES, Bar, Label
from streamlabel.wire.protocol import Refused, encode

#: Refusals are remembered for this many symbols, since anyone can make up more.
MAX_REFUSED_SYMBOLS = 20_000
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


class Recent:
    """A symbol's latest bars, and the log's lines for its latest labels. Oldest first."""

    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        #: What its lines begin with.
        self.prefix = b'{"symbol":%b,' % encode(symbol)
        self.bars: deque[Bar] = deque(maxlen=RECENT_BARS)
        self.lines: deque[bytes] = deque(maxlen=RECENT_LABELS)


class Activity:
    """Counts by class are lists that a label indexes: those of 0, of +1 and of -1."""

    def __init__(self) -> None:
        #: By the name of the rules, then by outcome or by symbol, then by class.
        self.by_outcome: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(_by_class)
        self.by_symbol: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(_by_class)
        #: By the name of the rules and the reason.
        self.censored: Counter[tuple[str, str | None]] = Counter()
        self.causes: Counter[str] = Counter()
        #: The symbol that was refused last comes last.
        self.refused: dict[str, Refused] = {}
        #: The symbols that a live page shows.
        self.watched: dict[str, Recent] = {}

    def note_labels(self, name: str, labels: list[Label]) -> None:
        by_outcome = self.by_outcome[name]
        by_symbol = self.by_symbol[name]
        for label in labels:
            by_outcome[label.outcome][label.label] += 1
            by_symbol[label.symbol][label.label] += 1

    def note_columns(self, name: str, labels: LabelColumns) -> None:
        classes = labels.fields["label"] % 3
        cells = np.bincount(3 * labels.fields["outcome"] + classes)
        for cell in np.flatnonzero(cells).tolist():
            self.by_outcome[name][OUTCOMES[cell // 3]][cell % 3] += int(cells[cell])
        by_symbol = self.by_symbol[name]
        symbols = labels.symbols
        for code, place in zip(labels.codes.tolist(), classes.tolist(), strict=True):
            by_symbol[symbols[code]][place] += 1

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

    def note_bars(self, bars: Sequence[Bar]) -> None:
        watched = self.watched
        for bar in [bar for bar in bars if bar.symbol in watched]:
            watched[bar.symbol].bars.append(bar)

    def note_lines(self, lines: Iterable[bytes]) -> None:
        prefixes = tuple(recent.prefix for recent in self.watched.values())
        for line in [line for line in lines if line.startswith(prefixes)]:
            for recent in self.watched.values():
                if line.startswith(recent.prefix):
                    recent.lines.append(line)

    def forget(self, symbol: str) -> None:
        """The symbol has left the service's memory."""
        for by_symbol in self.by_symbol.values():
            by_symbol.pop(symbol, None)


def _by_class() -> defaultdict[str, list[int]]:
    return defaultdict(lambda: [0, 0, 0])
