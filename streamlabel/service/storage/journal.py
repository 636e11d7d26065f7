"""Keeps the intake and the state file in step.

A commit writes the messages that were taken together with the labels that they resolved, so its
cost does not depend on how many symbols or windows there are. Now and then a checkpoint writes the
symbols that have changed in place of that journal. Recovery loads the checkpoint and takes the
journal's messages again; the intake is deterministic, so it arrives at the same state.
"""

import secrets
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from streamlabel.config import Config
from streamlabel.errors import ConfigError, StateError
from streamlabel.service.processing.intake import Intake, Memory
from streamlabel.service.processing.output import STREAMS, Output
from streamlabel.service.settings import IntakeSettings, ServiceSettings
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.store import Store
from streamlabel.wire.protocol import Counts
from streamlabel.wire.transport import Message

#: A checkpoint is due when the journal is larger than this, and than twice the last checkpoint.
JOURNAL_BYTES = 2**24


class Header(Struct):
    """The settings under which the checkpoint and the journal were written."""

    log: str
    rules: list[dict[str, Any]]
    intake: dict[str, Any]
    retired: list[str] = []

    @property
    def configs(self) -> list[Config]:
        return [Config(**rules) for rules in self.rules]


class Checkpoint(Struct):
    header: Header
    memory: Memory
    ends: dict[str, int]


class Commit(Struct):
    #: Each message with the time at which it was taken.
    messages: list[tuple[Message, int]]


def load_checkpoint(store: Store) -> Checkpoint:
    checkpoint = store.get("checkpoint", Checkpoint)
    if checkpoint is None:
        raise store.damaged("it has no settings")
    return checkpoint


def recover(store: Store, checkpoint: Checkpoint) -> tuple[Intake, Output]:
    """The intake as it was at the last commit."""
    header = checkpoint.header
    output = Output(header.log, checkpoint.ends)
    settings = IntakeSettings(**header.intake)
    intake = Intake(header.configs, settings, output, checkpoint.memory, store.shelved_symbol)
    for symbol, saved in store.live_symbols():
        intake.market.restore(symbol, saved)
    for commit in store.journal(Commit):
        for message, now in commit.messages:
            intake.take(message, now)
        output.clear()
        intake.refusals.clear()
    intake.heard_from.clear()
    intake.counts = Counts()
    return intake, output


class Ledger:
    def __init__(self, store: Store, settings: ServiceSettings, configs: Sequence[Config]) -> None:
        self.store = store
        self._retention = int(settings.retention_mb * 2**20)
        self._max_message = settings.max_message_bytes
        self._taken: list[tuple[Message, int]] = []
        self._journal_bytes = self._checkpoint_bytes = 0
        #: How far the broker had confirmed each log when that was last recorded.
        self.published = store.get("published", dict[str, int]) or dict.fromkeys(STREAMS, 0)
        self._open(settings, configs)

    @property
    def is_committed(self) -> bool:
        return not self._taken

    @property
    def has_journal(self) -> bool:
        return self._journal_bytes > 0

    @property
    def checkpoint_is_due(self) -> bool:
        return self._journal_bytes > max(JOURNAL_BYTES, 2 * self._checkpoint_bytes)

    def take(self, message: Message, now: int) -> None:
        if self.intake.take(message, now):
            if len(message.payload) > self._max_message:
                message = replace(message, payload=b"")  # refused either way
            self._taken.append((message, now))

    def commit(self) -> None:
        """Raises StorageError, after which it can be tried again."""
        if self._taken:
            with self.store.transaction():
                written = self.store.append_journal(Commit(self._taken))
                self._write_logs()
            self._journal_bytes += written
            self._committed()

    def checkpoint(self) -> None:
        """A commit that also replaces the journal by the state of the symbols that changed."""
        market = self.intake.market
        with self.store.transaction():
            written = self.store.save_symbols(market.changes())
            self._write_logs()
            state = Checkpoint(self._header, self.intake.memory, self._output.ends)
            self.store.put("checkpoint", state)
        market.forget_changes()
        self._journal_bytes, self._checkpoint_bytes = 0, written
        self._committed()

    def note_published(self, published: dict[str, int]) -> None:
        """Record how far the broker has confirmed each log, and let older entries expire."""
        if published != self.published:
            with self.store.transaction():
                self.store.put("published", published)
            self.published = published
        for stream, log in self.logs.items():
            limit = self._retention // 8 if stream == "censored" else self._retention
            log.trim(limit, keep_from=published[stream])

    @property
    def filters(self) -> list[str]:
        """What we last subscribed to, and the broker may still hold."""
        return self.store.get("filters", list[str]) or []

    def note_filters(self, filters: list[str]) -> None:
        if filters != self.filters:
            with self.store.transaction():
                self.store.put("filters", filters)

    def _write_logs(self) -> None:
        self._output.encode()
        for stream, batch in self._output.batches.items():
            if batch.lines:
                self.logs[stream].write(batch)

    def _committed(self) -> None:
        counts, batches = self.intake.counts, self._output.batches
        counts.commits += 1
        counts.labels += len(batches["labels"].lines)
        counts.censored += len(batches["censored"].lines)
        for stream, batch in batches.items():
            self.logs[stream].committed(batch)
        self._output.clear()
        self._taken = []

    def _open(self, settings: ServiceSettings, configs: Sequence[Config]) -> None:
        if not configs or len({config.name for config in configs}) < len(configs):
            raise ConfigError("name: the service needs rules, and each set a name of its own")
        rules = [config.model_dump(mode="json") for config in configs]
        log = f"{settings.instance_name}.{secrets.token_hex(4)}"
        wanted = Header(log, rules, settings.intake.model_dump(mode="json"))
        # A file that has seen no input has nothing to mix with other settings.
        tables = ("symbols", "journal", *STREAMS)
        if not any(list(self.store.rows(f"SELECT 1 FROM {table} LIMIT 1")) for table in tables):
            with self.store.transaction():
                self.store.put("checkpoint", Checkpoint(wanted, Memory(), {}))
        checkpoint = load_checkpoint(self.store)
        stored = checkpoint.header
        leaving = self._check_against(stored, wanted, settings.retire)
        self._header = replace(wanted, log=stored.log, retired=stored.retired + leaving)
        self.intake, self._output = recover(self.store, checkpoint)
        batches = self._output.batches
        self.logs = {stream: Log(self.store, stream, batches[stream].log) for stream in STREAMS}
        if any(self.logs[stream].end != batches[stream].end for stream in STREAMS):
            raise self.store.damaged("its journal does not lead to the labels in its log")
        for name in leaving:
            self.intake.market.retire(name)
        self.checkpoint()
        if self._header != stored:
            self.intake, self._output = recover(self.store, load_checkpoint(self.store))

    def _check_against(self, stored: Header, wanted: Header, retire: Collection[str]) -> list[str]:
        """Refuse what would mix old windows with new rules. Returns the names to retire."""
        path, afresh = self.store.path, "or start afresh with another --state"
        was, now = (header.log.partition(".")[0] for header in (stored, wanted))
        if was != now:
            raise StateError(f"{path} belongs to the instance {was!r}: use that name, {afresh}")
        configs = {config.name: config for config in wanted.configs}
        for name in configs:
            if name in stored.retired or name in retire:
                raise StateError(f"the name {name!r} is retired in {path}: use another, {afresh}")
        leaving = []
        for old in stored.configs:
            if old.name not in configs and old.name not in retire:
                raise StateError(
                    f"{path} has windows under the name {old.name!r}, which is not configured: "
                    f"configure it again, censor them with --retire {old.name}, {afresh}"
                )
            if old.name not in configs:
                leaving.append(old.name)
            elif differences := old.differences(configs[old.name]):
                listed = ", ".join(
                    f"{k} was {a!r} and is now {b!r}" for k, (a, b) in differences.items()
                )
                raise StateError(
                    f"{path} was made under other rules for {old.name!r}: {listed}. Go back to "
                    f"those, give the new rules their own --name and --retire {old.name}, {afresh}"
                )
        was, now = stored.intake["trade_bars"], wanted.intake["trade_bars"]
        if was not in (None, now):
            raise StateError(
                f"{path} was made with trade_bars = {was!r}, not {now!r}: go back to that, {afresh}"
            )
        return leaving
