"""The learners' log for bars that are labelled as columns, as single bars would have written it.

The kernel reports a window when it ends. Its line at opening is made of that report.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from operator import attrgetter

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns
from streamlabel.engine.single_bars import as_window
from streamlabel.engine.streaming import Trace
from streamlabel.schema import OUTCOMES, Bar, Label, Window
from streamlabel.service.processing.output import LogOutput


def suits(config: Config) -> bool:
    """Whether each bar opens its own window, whose entry and barriers then stay as they are."""
    return config.entry == "close" and not (config.trail or config.every or config.takes_signals)


def restates(bars: BarColumns) -> bool:
    """Whether some of the bars may move the barriers of open windows."""
    return not bars.fields.keys().isdisjoint(("split", "dividend", "roll"))


class _ByRow:
    """What each bar has done under one set of rules."""

    def __init__(self, trace: Trace, rows: Mapping[tuple[str, object], int]) -> None:
        """`rows` are by symbol and stamp. Without any, it leaves out the windows that opened."""
        self.labels: dict[int, list[Label]] = defaultdict(list)
        self.censored: dict[int, list[Window]] = defaultdict(list)
        self.opened: dict[int, list[Window]] = defaultdict(list)
        if rows and trace.decided:  # a possible misprint opens its window when the next bar comes
            rows = {**rows, **trace.decided}  # type: ignore[dict-item]
        for label, row in zip(trace.ended, trace.rows, strict=True):
            if label.outcome in OUTCOMES:
                self.labels[row].append(label)
            else:
                self.censored[row].append(as_window(label))
            start = rows.get((label.symbol, label.start), row)
            if start != row:
                self.opened[start].append(_at_opening(label))
        for window in trace.newest:
            if (window.symbol, window.start) in rows:
                self.opened[rows[window.symbol, window.start]].append(_at_opening(window))
        for row in trace.decided.values():
            self.opened[row].sort(key=attrgetter("start"))


def _at_opening(x: Label | Window) -> Window:
    barriers = x.entry, x.upper, x.lower
    return Window(x.symbol, x.start, 0, x.side, *barriers, x.volatility, x.nth, x.features)


def write(
    output: LogOutput,
    bars: list[Bar],
    traces: Mapping[str, Trace],
    featured: Container[str],
    log_bars: bool,
) -> None:
    """Each symbol's stamps must rise. The learners' log follows the names that are `featured`."""
    rows: dict[tuple[str, object], int] = {(x.symbol, x.time): n for n, x in enumerate(bars)}
    names = [
        (name, name in featured, _ByRow(trace, rows if name in featured else {}))
        for name, trace in traces.items()
    ]
    for row, bar in enumerate(bars):
        for name, is_featured, done in names:
            if log_bars:
                output.counted(name, bar)
            if row in done.labels:
                output.labelled(name, done.labels[row], is_featured)
            if row in done.censored:
                output.censored(name, done.censored[row], is_featured)
            if is_featured:
                output.reached(name, bar.symbol, int(bar.time), done.opened.get(row, []))
