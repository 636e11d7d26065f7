"""Made-up labels, and one commit of them."""

import tarfile
from contextlib import closing
from pathlib import Path

import streamlabel as sl
from streamlabel.schema import LABEL
from streamlabel.sinks.rows import as_rows
from streamlabel.sinks.sink import Offset


def label(number, symbol="A", log="main.1", **given):
    start = 1_700_000_000_123_456_789 + number * 1001
    by_kind = {"time": start, "count": 3, "number": 0.1 + number / 3, "sign": -1, "flag": True}
    fields = {name: by_kind.get(field.kind) for name, field in LABEL.items()}
    fields |= {"symbol": symbol, "outcome": "stop", **given}
    key = f"default:{symbol}:{fields['start']}:0"
    return sl.LoggedLabel(**fields, id=key, offset=number, name="default", log=log)


def at(offset):
    return {"main": Offset("main.1", offset)} if offset else {}


def write(target, labels, first=0):
    with closing(target.sink()) as sink:
        return sink.commit(as_rows(labels), sink.open(), at(first + len(labels)))


def unpack_released(folder):
    """The folder `labels`, `labels.db` and `backup.db`, as release 0.2.0 wrote them."""
    with tarfile.open(Path(__file__).with_name("samples") / "0.2.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")


#: 2024-03-01 15:58:00, and what is added to it.
MINUTE = 1_709_308_680 * 10**9
FRACTIONS = [0, 1, 1000, 100_000, 120_000_000, 123_456_789]
#: What the samples of release 0.2.0 hold.
RELEASED = [label(number, start=MINUTE + part) for number, part in enumerate(FRACTIONS)]
