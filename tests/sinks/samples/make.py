"""Wrote the archive beside it, with release 0.2.0 first on the path. Never run it on later code."""

import sys
import tarfile
import tempfile
from pathlib import Path

from streamlabel.service.storage.backup import back_up
from streamlabel.sinks import folder
from tests.service.helpers import bar
from tests.service.offline import Offline
from tests.sinks.labels import RELEASED, write
from tests.sinks.targets import Parquet, in_sqlite

if __name__ == "__main__":
    folder.FILE_ROWS = 4
    with tempfile.TemporaryDirectory() as name, tarfile.open(sys.argv[1], "w:xz") as archive:
        stored = Path(name)
        for target in Parquet(stored / "labels"), in_sqlite(stored / "labels.db"):
            for first in range(0, len(RELEASED), 2):
                write(target, RELEASED[first : first + 2], first)
        with Offline(stored / "state.db") as live:
            live.send("bars/A", [bar(n) for n in range(10)])
            back_up(live.path, stored / "backup.db")
        for part in "labels", "labels.db", "backup.db":
            archive.add(stored / part, part, filter=lambda m: m.replace(uname="", deep=False))
