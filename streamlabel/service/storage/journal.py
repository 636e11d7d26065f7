"""Keeps the intake and the state file in step.

A commit writes the changes that admitted input has made, together with the labels that they
resolved, so its cost does not depend on how many symbols or windows there are. Now and then a
checkpoint writes the symbols that have changed in place of that journal.
"""

import logging
import secrets
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from streamlabel.config import Config
from streamlabel.errors import ConfigError
from streamlabel.service.delivery import Deliveries, Memory
from streamlabel.service.processing.changes import BarsCounted, Closed
from streamlabel.service.processing.intake import Intake
from streamlabel.service.processing.output import STREAMS
from streamlabel.service.processing.warm_start import WarmStart
from streamlabel.service.repair.comparison import MissedBars
from streamlabel.service.repair.repair import Repair
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage import bar_log
from streamlabel.service.storage.checkpoint import (
    Checkpoint,
    CheckpointHeader,
    check_settings,
    load_checkpoint,
)
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.recovery import recover
from streamlabel.service.storage.store import Store
from streamlabel.wire.transport import Message

logger = logging.getLogger("streamlabel")

#: A checkpoint is due when the journal is larger than this, and than twice the last checkpoint.
JOURNAL_BYTES = 2**23


class Journal:
    def __init__(self, store: Store, settings: ServiceSettings, configs: Sequence[Config]) -> None:
        self.store = store
        self._settings = settings
        self.is_committed = True
        self._journal_bytes = 0
        self._checkpoint_bytes = 0
        #: How far the broker had confirmed each log when that was last recorded.
        self.published = store.get("published", dict[str, int]) or dict.fromkeys(STREAMS, 0)
        #: The bars that counted, if they are to be published.
        self.bar_log: bar_log.BarLog | None = None
        #: What a repair has made, if no checkpoint has stored it yet.
        self._edits: bar_log.Edits | None = None
        self._bars: Log
        self._missed: MissedBars
        self._open(configs)
        table = self.intake.table
        table.counted.look_back = self._latest_bars
        published = {stream: self.published[stream] for stream in STREAMS}
        if settings.publish_bars:
            self.bar_log = bar_log.BarLog(store, self._bars.end)
            published["bars"] = max(self.published.get("bars", self._bars.end), self._bars.first)
        self._put_published(published)
        self.commit()  # a crash may have cut a repair short

    @property
    def has_entries(self) -> bool:
        return self._journal_bytes > 0

    @property
    def checkpoint_is_due(self) -> bool:
        return self._journal_bytes > max(JOURNAL_BYTES, 2 * self._checkpoint_bytes)

    @property
    def repair_is_due(self) -> bool:
        """If so, take no input until `end_repair`."""
        return self._missed.due is not None

    def take(self, message: Message, now: int) -> None:
        if self.intake.take(message, now):
            self.is_committed = False

    def pass_time(self, now: int) -> None:
        if self.intake.pass_time(now):
            self.is_committed = False

    def commit(self) -> None:
        """With the repairs that are due. Raises StorageError, after which it can be tried again."""
        self.commit_input()
        while self.repair_is_due:
            sender = self.begin_repair()
            self.end_repair(sender, self.work_out_repair(sender))

    def commit_input(self) -> None:
        if self._edits:
            self.checkpoint()
        if not self.is_committed:
            self._finish_input()
            with self.store.transaction():
                written = self._write_changes()
                self._write_logs()
            self._journal_bytes += written
            self._committed()

    def begin_repair(self) -> str:
        """Returns its sender, whose bars stay in the file until `end_repair` has stored it all."""
        self.checkpoint()
        return self._missed.due or ""

    def work_out_repair(self, sender: str) -> Repair | Exception:
        """The long part. It changes nothing, so it may run in a thread."""
        missed = self._missed
        try:
            table = self.intake.table
            earlier = self._earlier_repairs()
            return Repair(self.store, table, missed.bars(sender), missed.stretches(sender), earlier)
        except Exception as error:  # whatever the cause, it must not end every start from now on
            return error

    def end_repair(self, sender: str, repair: Repair | Exception) -> None:
        if isinstance(repair, Exception):
            self._missed.refuse(sender, str(repair))
        else:
            repair.hand_over(self._output)
            self._edits = repair.edits
            first = self.logs["labels"].end
            end = self._output.batches["labels"].end
            self._header.repairs = [*self._earlier_repairs(), (first, end)]
            logger.info("%d missed bars have given %d labels", repair.tally.repaired, end - first)
            self._missed.finish(sender, repair.tally)
        self.is_committed = False
        self.checkpoint()

    def checkpoint(self) -> None:
        """A commit that also, all or nothing:

        1. moves the journal's bars to the log of bars, and puts a repair's among them;
        2. writes the symbols that have changed in place of the journal;
        3. notes the settings, the receipts and where the logs end.
        """
        store = self.store
        table = self.intake.table
        self._finish_input()
        with store.transaction():
            self._write_changes()
            self._write_logs()
            # 1.
            bar_log.keep_journal(store, self._bars)
            if self._edits:
                self._edits.write(store)
            # 2.
            written = store.save_symbols(table.unsaved())
            store.write("DELETE FROM journal")
            # 3.
            self._write_checkpoint()
            store.write("DELETE FROM meta WHERE key = 'restored'")
        table.mark_saved()
        self._journal_bytes = 0
        self._checkpoint_bytes = written
        self._committed()
        self._bars.committed()
        self._missed.forget_rows(is_edited=bool(self._edits))
        if self._edits:
            self._edits = None
            self._bars = Log(store, "bars", "")  # its size has changed
        unpublished = self.published.get("bars", self._bars.end)
        self._bars.trim(_bytes(self._settings.bar_retention_mb), keep_from=unpublished)

    def note_published(self, published: dict[str, int]) -> None:
        """Record how far the broker has confirmed each log, and let older entries expire."""
        self._put_published(published)
        for stream, log in self.logs.items():
            limit = _bytes(self._settings.retention_mb)
            if stream == "censored":
                limit //= 8
            log.trim(limit, keep_from=published[stream])

    @property
    def filters(self) -> list[str]:
        """What we last subscribed to, and the broker may still hold."""
        return self.store.get("filters", list[str]) or []

    def note_filters(self, filters: list[str]) -> None:
        if filters != self.filters:
            with self.store.transaction():
                self.store.put("filters", filters)

    def _finish_input(self) -> None:
        self.intake.finish()
        self._missed.compare()

    def _earlier_repairs(self) -> list[tuple[int, int]]:
        first = self.logs["labels"].first
        return [offsets for offsets in self._header.repairs if offsets[1] > first]

    def _put_published(self, published: dict[str, int]) -> None:
        if published != self.published:
            with self.store.transaction():
                self.store.put("published", published)
            self.published = published

    def _latest_bars(self, count: int) -> Iterator[BarsCounted]:
        yield from bar_log.retained(self.store, since=self._bars.end - count)
        yield from self.intake.table.recorder.bars()

    def _write_changes(self) -> int:
        """Write what recovery reads as a `Commit`, and return its size."""
        self._missed.write()
        packed = self.intake.table.recorder.packed()
        return self.store.append_journal({"changes": packed, "deliveries": self.intake.deliveries})

    def _write_logs(self) -> None:
        for stream, batch in self._output.batches.items():
            if batch:
                self.logs[stream].write(batch.rows())

    def _write_checkpoint(self) -> None:
        ends = {stream: batch.end for stream, batch in self._output.batches.items()}
        self.store.put("checkpoint", Checkpoint(self._header, self.intake.memory, ends))

    def _committed(self) -> None:
        counts = self.intake.counts
        batches = self._output.batches
        counts.commits += 1
        counts.labels += len(batches["labels"])
        counts.censored += len(batches["censored"])
        for stream, batch in batches.items():
            if batch:
                self.logs[stream].committed(batch.lines, batch.addresses)
                batch.clear(batch.end)
        recorder = self.intake.table.recorder
        if self.bar_log:
            self.bar_log.extend(recorder.bars())
        recorder.clear()
        self._missed.committed()
        self.intake.deliveries = Deliveries()
        self.is_committed = True

    def _open(self, configs: Sequence[Config]) -> None:
        store = self.store
        settings = self._settings
        if not configs or len({config.name for config in configs}) < len(configs):
            raise ConfigError("name: the service needs rules, and each set a name of its own")
        wanted = CheckpointHeader(
            log=f"{settings.instance_name}.{secrets.token_hex(4)}",
            rules=[config.model_dump(mode="json") for config in configs],
            intake=settings.intake.under(configs).model_dump(mode="json"),
        )
        # A file that has seen no input has nothing to mix with other settings.
        tables = ("symbols", "journal", *STREAMS)
        if not any(list(store.rows(f"SELECT 1 FROM {table} LIMIT 1")) for table in tables):
            with store.transaction():
                store.put("checkpoint", Checkpoint(wanted, Memory(), {}))
        checkpoint = load_checkpoint(store)
        stored = checkpoint.header
        leaving = check_settings(store.path, stored, wanted, settings.retire)

        self._recover(checkpoint)
        if store.format == 1:
            self._migrate()
        self._bars = Log(store, "bars", "")
        table = self.intake.table
        for name in leaving:
            table.retire(name)
        for symbol in [symbol for symbol in table.states if not self.intake.owns(symbol)]:
            table.make(Closed(symbol, "closed"))
        warm = {config.name for config in stored.configs}.difference(stored.cold)
        self._header = replace(
            stored,
            rules=wanted.rules,
            intake=wanted.intake,
            retired=stored.retired + leaving,
            cold=[config.name for config in configs if config.name not in warm],
        )
        if store.get("restored", bool):
            self._start_new_logs(wanted.log)
            table.mark_restored()
            logger.warning(
                "%s was restored from a backup, and its log goes on as %s. A symbol's windows "
                "are censored unless its bars go on from where the backup ends",
                store.path,
                wanted.log,
            )
        self.checkpoint()
        if self._header != stored:
            self._recover(load_checkpoint(store))
        if self._header.cold:
            self._warm_up([config for config in configs if config.name in self._header.cold])

    def _warm_up(self, configs: list[Config]) -> None:
        """New rules label the bars that are kept. It is one transaction, so a crash starts over."""
        store = self.store
        table = self.intake.table
        count = self._bars.end - self._bars.first
        logger.info("labelling the %d kept bars under %s", count, ", ".join(self._header.cold))
        warm = WarmStart(configs, self._output, self._settings.log_bars)
        self._header.cold = []
        with store.transaction():
            for _ in warm.work_through(bar_log.history(store)):
                self._output.end_message()
                self._write_logs()
                self._committed()  # ahead of the fact, since a failure here ends the process
            warm.hand_over(table)
            self._output.end_message()
            self._write_logs()
            store.save_symbols(table.unsaved())
            self._write_checkpoint()
        table.mark_saved()
        self._committed()

    def _recover(self, checkpoint: Checkpoint) -> None:
        table, self._output, memory = recover(self.store, checkpoint)
        self._header = checkpoint.header
        self.intake: Intake = Intake(table, self._settings.intake, self._output, memory)
        self._missed = MissedBars(self.store, self.intake)
        batches = self._output.batches
        self.logs = {stream: Log(self.store, stream, batches[stream].log) for stream in STREAMS}
        for stream, ancestors in self._header.ancestors.items():
            self.logs[stream].ancestors = ancestors

    def _start_new_logs(self, name: str) -> None:
        """A restored backup uses its later offsets again, so they get a name of their own."""
        self._header.log = name
        self._header.ancestors = {
            stream: log.ancestors | {log.name: log.end} for stream, log in self.logs.items()
        }

    def _migrate(self) -> None:
        """In one transaction, so that a crash leaves the whole file in one format or the other."""
        table = self.intake.table
        with self.store.upgrading():
            self.store.save_symbols(table.unsaved())
            self._write_logs()
            self._write_checkpoint()
        table.mark_saved()
        self._committed()
        logger.info("upgraded %s; the earlier release can no longer open it", self.store.path)


def _bytes(megabytes: float) -> int:
    return int(megabytes * 2**20)
