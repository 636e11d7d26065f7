"""The service without a broker: messages go straight into its journal and a real state file."""

import json
from contextlib import closing

import pandas as pd

from streamlabel.schema import HOLE_FLAGS
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage.journal import Journal
from streamlabel.service.storage.store import Store
from streamlabel.wire import entries
from streamlabel.wire.transport import Message
from tests.service.helpers import FIXED

NOW = pd.Timestamp("2025-01-01", tz="UTC").value


def message(topic, body, **flags):
    return Message(topic, body if isinstance(body, bytes) else json.dumps(body).encode(), **flags)


def records(bars):
    """A frame's rows as they would be sent."""
    return bars.assign(time=bars["time"].map(pd.Timestamp.isoformat)).to_dict("records")


def as_sent(table):
    """The same without empty cells, and with whole numbers and flags as such."""
    kinds = {"side": int, "seq": int, "final": bool} | dict.fromkeys(HOLE_FLAGS, bool)
    if "side" in table:
        table = table.fillna({"side": 0})
    return [
        {key: kinds.get(key, lambda same: same)(x) for key, x in row.items() if not pd.isna(x)}
        for row in records(table)
    ]


def read_log(journal, stream):
    log = journal.logs[stream]
    array = entries.as_array(log.read(log.first, 2**40))
    return (entries.read_labels if stream == "labels" else entries.read_mixed)(array)


class Offline:
    def __init__(self, path, *configs, **settings):
        self.path, self.configs = path, configs or [FIXED]
        self.settings = ServiceSettings(state=path, **settings)
        #: The wall clock.
        self.now = NOW
        self._open()

    def _open(self):
        self.store = Store(self.path)
        try:
            self.journal = Journal(self.store, self.settings, self.configs)
        except BaseException:
            self.store.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def restart(self, checkpoint=False):
        with closing(self.store):
            if checkpoint:
                self.journal.checkpoint()
        self._open()

    def send(self, topic, body, pause=2, **flags):
        """Then `pause` seconds pass. Returns the reasons for whatever was refused."""
        self.journal.take(message(topic, body, **flags), self.now)
        return self.wait(pause)

    def wait(self, seconds):
        self.now += round(seconds * 10**9)
        self.journal.pass_time(self.now)
        self.journal.commit()
        refusals = self.journal.intake.refusals
        reasons = [reason for refusal in refusals for reason in refusal.reasons]
        refusals.clear()
        return reasons

    @property
    def table(self):
        return self.journal.intake.table

    @property
    def states(self):
        """As text, in which a bar that was decoded is the same as one that was stored."""
        return repr(sorted(self.table.states.items())).replace("SentBar", "Bar")

    @property
    def labels(self):
        return read_log(self.journal, "labels")

    @property
    def censored(self):
        return read_log(self.journal, "censored")
