"""Labels some symbols' kept bars again, and keeps what the bars since their holes have resolved."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import product

from streamlabel.engine.columns import BarColumns, LabelColumns
from streamlabel.schema import Label, Window, label_id
from streamlabel.service.processing.changes import BarsCounted, Break
from streamlabel.service.processing.output import LogOutput
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.warm_start import WarmStart

#: The name of some rules, and a symbol.
Series = tuple[str, str]
_NO_BARS = BarColumns([], None, {})


class Relabelling(LogOutput):
    """It is the output of engines of its own, and logs nothing."""

    def __init__(
        self, table: SymbolTable, since: Mapping[str, int], history: Iterable[BarsCounted | Break]
    ) -> None:
        """`since` has the stamp of each symbol's first missed bar."""
        super().__init__("", {})
        self._since = since
        #: The labels from then on, the last before that, and the signals that were censored.
        self.labels: dict[Series, list[Label]] = defaultdict(list)
        self.last_before: dict[Series, Label] = {}
        self.lost: dict[Series, list[Window]] = defaultdict(list)
        #: By id, windows as they opened, where the learners' log follows them.
        self.opened: dict[str, Window] = {}
        configs = [engine.config for engine in table.labelers.engines.values()]
        self.warm = WarmStart(configs, self, table.labelers.log_bars)
        for _ in self.warm.work_through(history):
            self.clear()

    def windows(self, name: str, symbol: str) -> list[Window]:
        return self.warm.labelers.engines[name].windows(symbol)

    def starts(self) -> dict[Series, int]:
        """The earliest start among the labels that it has kept and the windows that are open."""
        starts = {}
        for series in product(self.warm.labelers.engines, self._since):
            windows: list[Label | Window] = [*self.labels[series], *self.windows(*series)]
            if series in self.last_before:
                windows.append(self.last_before[series])
            if windows:
                starts[series] = min(window.start for window in windows)
        return starts

    def labelled(self, name: str, labels: list[Label], featured: bool) -> None:
        for label in labels:
            if max(label.end, label.known) >= self._since[label.symbol]:
                self.labels[name, label.symbol].append(label)
                continue
            self.last_before[name, label.symbol] = label
            if featured:
                self.opened.pop(label_id(name, label), None)

    def labelled_columns(self, labels: Mapping[str, LabelColumns]) -> None:
        for name, own in labels.items():
            self.labelled(name, own.records(_NO_BARS), featured=False)

    def censored(self, name: str, windows: list[Window], featured: bool) -> None:
        for window in windows:
            self.opened.pop(label_id(name, window), None)
            if window.signal_time is not None:
                self.lost[name, window.symbol].append(window)

    def reached(self, name: str, symbol: str, time: int, opened: list[Window]) -> None:
        self.opened.update((label_id(name, window), window) for window in opened)
