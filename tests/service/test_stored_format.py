"""A state file in format 1 must open whole, and carry on, in every later release.

`python -m tests.service.test_stored_format` wrote the sample. Add one for each new format, and
never write an old one again.
"""

import gzip
import math
import tempfile
from pathlib import Path

import streamlabel as sl
from streamlabel.service.storage.reader import StateReader
from streamlabel.wire import topics
from tests.service.helpers import bar, minute
from tests.service.offline import Offline, read_log

SAMPLE = Path(__file__).with_name("format-1.db.gz")
CONFIGS = (
    sl.Config(min_periods=3, horizon=8, weights=True, max_idle="20min"),
    sl.Config(name="bets", volatility=0.01, events="signal", horizon="15min", max_idle="20min"),
)
LEAP = 200 * 1440


def opened(path):
    return Offline(path, *CONFIGS, trade_bars="tick:4")


def send(service, start, stop):
    for n in range(start, stop):
        price = 100 + n * 7 % 11 / 4
        numbered = topics.numbered("", "bars", topics.Numbering("sender", n + 1, 1))
        service.send(numbered, [bar(n, price, symbol="A", seq=n, features={"n": n})])
        service.send("signals/A", {"time": minute(n), "side": (-1) ** n, "stop": 3})
        trade = {"time": minute(n), "price": price, "size": 1}
        service.send("trades/T", [trade] * 3, packet=n + 1)


def past(service):
    """A checkpoint with a closed, an idle and a held symbol, and a journal after it."""
    for symbol in ("closed", "idle"):
        service.send(f"bars/{symbol}", [bar(n, 100 + n % 2, side=1) for n in range(6)])
    service.send("close/closed", {})
    send(service, 0, 30)
    service.send("bars/held", [bar(29, side=1), bar(30), bar(LEAP, 50)])
    service.ledger.checkpoint()
    send(service, 30, 35)


def future(service):
    trade = {"time": minute(34), "price": 100 + 34 * 7 % 11 / 4, "size": 1}
    assert not service.send("trades/T", [trade] * 3, packet=35, redelivered=True)
    assert service.send("bars/closed", bar(2))
    service.send("bars/idle", bar(6, 110))
    send(service, 35, 50)
    service.send("bars/held", bar(LEAP + 1, 50))


def content(service, stream):
    def comparable(value):
        return round(value, 9) if isinstance(value, float) and math.isfinite(value) else str(value)

    return [
        [comparable(getattr(entry, name)) for name in entry.__struct_fields__ if name != "log"]
        for entry in read_log(service.ledger, stream)
    ]


def test_format_1_opens_whole_and_carries_on(tmp_path):
    path = tmp_path / "stored.db"
    path.write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    with StateReader(path) as state:
        assert state.configs == list(CONFIGS) and state.open_windows() and state.censored()
        assert list(state._store.rows("SELECT 1 FROM journal"))
    with opened(path) as stored, opened(tmp_path / "fresh.db") as fresh:
        past(fresh)
        assert stored.market.holding == {"held"} and len(stored.labels) == len(fresh.labels) > 50
        future(stored)
        future(fresh)
        assert {label.symbol for label in stored.labels} >= {"A", "T", "idle"}
        for stream in ("labels", "censored", "windows"):
            assert content(stored, stream) == content(fresh, stream) != []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with opened(Path(folder, "sample.db")) as writing:
            past(writing)
        SAMPLE.write_bytes(gzip.compress(writing.path.read_bytes(), mtime=0))
