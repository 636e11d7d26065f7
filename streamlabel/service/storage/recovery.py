"""Brings the symbols back to where they stood at the last commit.

It loads the checkpoint and makes the journal's changes again. That must give the labels and
censored windows that were logged with them. Where it does not, as it might after an upgrade, the
log is right, since it has been published: the symbol is censored, and starts afresh.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamlabel.schema import Bar, Window, label_id
from streamlabel.service.activity import MAX_IDLE_SYMBOLS, Activity
from streamlabel.service.delivery import Deliveries, Memory
from streamlabel.service.processing.changes import Change
from streamlabel.service.processing.intake import Intake
from streamlabel.service.processing.output import STREAMS, LogOutput, UncommittedEntries
from streamlabel.service.processing.symbol_state import Phase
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
    output: LogOutput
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
    """Sets what recovery produces against what one log has held since the checkpoint.

    It reads the log in step, and keeps only what differs.
    """

    def __init__(self, log: Log, since: int) -> None:
        self._log = log
        self._start = max(since, log.first)
        self._unread = self._lines()
        #: What the log has and recovery has not produced, and the lines of the reverse.
        self.unexplained: set[_Fate] = set()
        self.unlogged: dict[_Fate, bytes] = {}

    def compare(self, batch: UncommittedEntries) -> None:
        expired = max(self._start - batch.start, 0)
        for line in islice(batch.all_lines(), expired, None):
            logged = next(self._unread, None)
            if logged == line:
                continue
            if logged is not None:
                self._note_logged(logged)
            fate = _read_fate(line)
            if fate in self.unexplained:
                self.unexplained.remove(fate)
            else:
                self.unlogged[fate] = line

    def finish(self) -> set[str]:
        """The symbols on which the two differ."""
        for logged in self._unread:
            self._note_logged(logged)
        return {fate.symbol for fate in (*self.unexplained, *self.unlogged)}

    def logged_ids(self, symbols: set[str]) -> set[str]:
        return {fate.id for fate in map(_read_fate, self._lines()) if fate.symbol in symbols}

    def _lines(self) -> Iterator[bytes]:
        return chain.from_iterable(self._log.chunks(self._start))

    def _note_logged(self, line: bytes) -> None:
        fate = _read_fate(line)
        if self.unlogged.pop(fate, None) is None:
            self.unexplained.add(fate)


def recover(store: Store, checkpoint: Checkpoint) -> Recovered:
    """Writes nothing. Raises StateError if the file is damaged."""
    header = checkpoint.header
    output = LogOutput(header.log, checkpoint.ends)
    table = SymbolTable(header.configs, header.intake_settings, output, store.stored_symbol)
    table.clock = checkpoint.memory.clock
    for symbol, stored in store.live_symbols():
        table.restore(symbol, stored)
    if table.max_idle is not None:
        _list_idle(store, output.activity)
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

    in_doubt = in_doubt.union(*(audit.finish() for audit in audits.values()))
    if in_doubt:
        _censor(in_doubt, audits["labels"], audits["censored"], recovered)
        logger.warning(
            "%s: the journal does not lead to the logged labels of %d symbols, such as %r. "
            "Those labels stand; the symbols' other windows are censored, and they start afresh",
            *(store.path, len(in_doubt), min(in_doubt)),
        )
    return recovered


def _list_idle(store: Store, activity: Activity) -> None:
    departed = store.departed_symbols(MAX_IDLE_SYMBOLS)
    for symbol, state in reversed([(symbol, stored.state) for symbol, stored in departed]):
        if state.phase is Phase.IDLE:
            activity.note_idle(symbol, state)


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
    settings = checkpoint.header.intake_settings.model_copy(update={"reorder": 0})
    intake = Intake(
        recovered.table, settings, recovered.output, recovered.memory, notes_holes=False
    )
    for commit in store.journal(format1.Format1Commit):
        for raw, now in commit.messages:
            intake.take(Message(raw.topic, raw.payload, raw.packet, raw.redelivered), now)
            intake.finish()
            intake.refusals.clear()
            yield set()


def _censor(symbols: set[str], labels: _Audit, censored: _Audit, recovered: Recovered) -> None:
    """Close these symbols, and censor each of their windows whose end is not in a log."""
    settled = labels.logged_ids(symbols) | censored.logged_ids(symbols)
    unlogged: dict[str, list[entries.LoggedLabel | entries.LoggedWindow]] = defaultdict(list)
    for entry in (
        *entries.read_labels(entries.as_array(labels.unlogged.values())),
        *entries.read_mixed(entries.as_array(censored.unlogged.values())),
    ):
        if isinstance(entry, entries.LoggedLabel | entries.LoggedWindow) and (
            entry.id not in settled
        ):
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
        state = recovered.table.find(symbol)
        for entry in unlogged[symbol]:
            shared = [name for name in Window.__struct_fields__ if hasattr(entry, name)]
            window = Window(**{name: getattr(entry, name) for name in shared})
            window.reason = "gap"
            featured = recovered.table.labelers.is_featured(entry.name, state)
            recovered.output.censored(entry.name, [window], featured)
        recovered.table.abandon(symbol, reached.get(symbol), is_unsettled)
