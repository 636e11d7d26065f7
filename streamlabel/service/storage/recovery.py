"""Brings the symbols back to where they stood at the last commit.

It loads the checkpoint and makes the journal's changes again. That must give the labels and
censored windows that were logged with them. Where it does not, as it might after an upgrade, the
log is right, since it has been published: the symbol is censored, and starts afresh.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamlabel.schema import Bar, Window, label_id
from streamlabel.service.processing.changes import Change
from streamlabel.service.processing.intake import Deliveries, Intake, Memory
from streamlabel.service.processing.output import STREAMS, Batch, Output
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.storage import format1
from streamlabel.service.storage.checkpoint import Checkpoint
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.store import Store
from streamlabel.wire import entries
from streamlabel.wire.stamps import read_time
from streamlabel.wire.transport import Message

logger = logging.getLogger("streamlabel")


class Commit(Struct):
    """A row of the journal."""

    changes: list[Change]
    deliveries: Deliveries


class Recovered(NamedTuple):
    table: SymbolTable
    #: It holds the censored windows of symbols in doubt, which are not logged yet.
    output: Output
    memory: Memory


class _Fate(Struct, frozen=True, gc=False):
    """How an entry of the log says that a window has ended."""

    id: str
    symbol: str
    bars: int
    end: str | None = None
    exit: float | None = None
    outcome: str | None = None
    reason: str | None = None


_read_fate = msgspec.json.Decoder(_Fate).decode


class _Audit:
    """Sets what recovery produces against what one log has held since the checkpoint."""

    def __init__(self, log: Log, since: int) -> None:
        self._first = log.first
        self.logged = {
            _read_fate(line) for lines in log.chunks(max(since, log.first)) for line in lines
        }
        self.unexplained = set(self.logged)
        #: The lines that recovery has produced, and the log lacks.
        self.unlogged: list[bytes] = []

    def compare(self, batch: Batch) -> None:
        for offset, line in enumerate(batch.all_lines(), batch.start):
            fate = _read_fate(line)
            if fate in self.logged:
                self.unexplained.discard(fate)
            elif offset >= self._first:  # otherwise it has merely expired
                self.unlogged.append(line)

    @property
    def symbols_in_doubt(self) -> set[str]:
        return {fate.symbol for fate in (*self.unexplained, *map(_read_fate, self.unlogged))}


def recover(store: Store, checkpoint: Checkpoint) -> Recovered:
    """Writes nothing. Raises StateError if the file is damaged."""
    header = checkpoint.header
    output = Output(header.log, checkpoint.ends)
    table = SymbolTable(header.configs, header.intake["trade_bars"], output, store.stored_symbol)
    table.clock = checkpoint.memory.clock
    for symbol, stored in store.live_symbols():
        table.restore(symbol, stored)
    recovered = Recovered(table, output, checkpoint.memory)

    logs = {stream: Log(store, stream, "") for stream in STREAMS}
    audits = {s: _Audit(logs[s], checkpoint.ends.get(s, 0)) for s in ("labels", "censored")}
    replay = _replay_messages if store.format == 1 else _replay_changes
    in_doubt: set[str] = set()
    for failed in replay(store, checkpoint, recovered):
        in_doubt |= failed
        output.end_message()
        for stream, audit in audits.items():
            audit.compare(output.batches[stream])
        output.clear()
        table.recorder.clear()
    for stream, batch in output.batches.items():
        batch.clear(logs[stream].end)

    in_doubt = in_doubt.union(*(audit.symbols_in_doubt for audit in audits.values()))
    if in_doubt:
        _censor(in_doubt, audits["labels"], audits["censored"], recovered)
        logger.warning(
            "%s: the journal does not lead to the logged labels of %d symbols, such as %r. "
            "Those labels stand; the symbols' other windows are censored, and they start afresh",
            *(store.path, len(in_doubt), min(in_doubt)),
        )
    return recovered


def _replay_changes(store: Store, _: Checkpoint, recovered: Recovered) -> Iterator[set[str]]:
    """After each step, the symbols for which it has failed."""
    for commit in store.journal(Commit):
        recovered.memory.add(commit.deliveries)
        for change in commit.changes:
            yield recovered.table.replay(change)


def _replay_messages(
    store: Store, checkpoint: Checkpoint, recovered: Recovered
) -> Iterator[set[str]]:
    """Format 1 did not keep its decisions, so they are taken again under its settings."""
    settings = checkpoint.header.intake_settings
    intake = Intake(recovered.table, settings, recovered.output, recovered.memory)
    for commit in store.journal(format1.Commit):
        for raw, now in commit.messages:
            intake.take(Message(raw.topic, raw.payload, raw.packet, raw.redelivered), now)
            intake.settle()
            intake.refusals.clear()
            yield set()


def _censor(symbols: set[str], labels: _Audit, censored: _Audit, recovered: Recovered) -> None:
    """Close these symbols, and censor each of their windows whose end is not in a log."""
    settled = {fate.id for fate in labels.logged | censored.logged}
    unlogged: dict[str, list[entries.LoggedLabel | entries.LoggedWindow]] = defaultdict(list)
    for entry in (
        *entries.read_labels(entries.as_array(labels.unlogged)),
        *entries.read_mixed(entries.as_array(censored.unlogged)),
    ):
        if not isinstance(entry, entries.LoggedMark) and entry.id not in settled:
            settled.add(entry.id)
            unlogged[entry.symbol].append(entry)
    reached: dict[str, Bar] = {}
    for fate in labels.unexplained:
        end = read_time(fate.end or 0)
        if fate.symbol not in reached or end > int(reached[fate.symbol].time):
            reached[fate.symbol] = Bar(symbol=fate.symbol, time=end, close=fate.exit or 0.0)

    def is_unsettled(name: str, window: Window) -> bool:
        return label_id(name, window) not in settled

    for symbol in sorted(symbols):
        featured = recovered.table.find(symbol).featured
        for entry in unlogged[symbol]:
            shared = [name for name in Window.__struct_fields__ if hasattr(entry, name)]
            window = Window(**{name: getattr(entry, name) for name in shared})
            window.reason = "gap"
            recovered.output.censored(entry.name, [window], featured)
        recovered.table.abandon(symbol, reached.get(symbol), is_unsettled)
