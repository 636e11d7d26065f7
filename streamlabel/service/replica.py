"""A copy of the state file off the machine, which Litestream writes and restores.

Each start of the service begins a new term, and writes to a folder with that number. So a former
primary that wakes up cannot write into its successor's copy.
"""

import http.client
import json
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from pathlib import Path

from streamlabel.errors import ConfigError
from streamlabel.service.storage.backup import is_backup, put_in_place
from streamlabel.service.storage.store import Store, lock
from streamlabel.wire.errors import ServiceError, StorageError

logger = logging.getLogger("streamlabel")

#: The longest that one wait for an upload keeps the service from sending its heartbeat.
_SYNC_SECONDS = 2.0
_UPLOAD_SECONDS = 3600


class Replica:
    def __init__(self, url: str, instance: str, state: Path) -> None:
        if not shutil.which("litestream"):
            raise ConfigError("replica: this needs the program litestream, 0.5.10 or later")
        self._url = url if "://" in url else f"file://{Path(url).expanduser().resolve()}"
        self._instance = instance
        self._state = state.resolve()
        #: Litestream's own notes on the state file. Ours names the term that they belong to.
        self._notes = self._state.with_name(f".{self._state.name}-litestream")
        self._term_file = self._notes / "term"
        self.term = 0
        self._synced = -1
        self._pending: tuple[int, Future[None]] | None = None
        self._has(1)  # a wrong address must show now, and not at a takeover

    def catch_up(self, announced: int) -> None:
        """Restore the newest term, unless the state file wrote it or was put there by `restore`."""
        own = int(self._term_file.read_text() or 0) if self._term_file.exists() else 0
        newest = max(own, announced)
        while self._has(newest + 1):
            newest += 1
        is_current = (own == newest and self._state.exists()) or is_backup(self._state)
        with closing(lock(self._state)):
            shutil.rmtree(self._notes, ignore_errors=True)
            if newest and not is_current:
                self._restore(newest)
        self.term = newest + 1

    def check_newest(self) -> None:
        self._check_unused(self.term + 1)

    @contextmanager
    def replicating(self, store: Store) -> Iterator[None]:
        """Litestream runs during the block, which starts once it has copied the whole file."""
        self._check_unused(self.term)
        # Litestream loses pages if SQLite checkpoints beside it, or if we commit while it does.
        # So it alone checkpoints, and it reads the write-ahead log only while we wait in `sync`.
        store.write("PRAGMA wal_autocheckpoint = 0")
        database = {
            "path": str(self._state),
            "monitor-interval": "0s",
            "replica": {"url": self._folder(self.term)},
        }
        with tempfile.TemporaryDirectory() as folder:
            self._socket = f"{folder}/socket"
            config = {
                "socket": {"enabled": True, "path": self._socket},
                "logging": {"level": "warn", "stderr": True},
                "dbs": [database],
            }
            Path(folder, "config").write_text(json.dumps(config))
            # Litestream ends with `cat`, and that with our end of the pipe, even after a kill -9.
            theirs, ours = os.pipe()
            command = ["litestream", "replicate", "-no-expand-env", "-config", f"{folder}/config"]
            command += ["-exec", f"cat /dev/fd/{theirs}"]
            with (
                open(theirs, "rb"),
                subprocess.Popen(
                    command, stdout=subprocess.DEVNULL, pass_fds=[theirs], start_new_session=True
                ) as self._process,
                ThreadPoolExecutor(1) as self._thread,
                open(ours, "wb"),
            ):
                while self._process.poll() is None and not Path(self._socket).exists():
                    time.sleep(0.02)
                self._upload()
                self._term_file.write_text(str(self.term))
                yield

    def sync(self, commits: int) -> None:
        """Return once the replica has the file as it is after so many commits.

        Raises StorageError. It must then be called again, before anything more is committed.
        """
        while self._synced != commits:
            self._pending = self._pending or (commits, self._thread.submit(self._upload))
            covered, upload = self._pending
            if not wait([upload], _SYNC_SECONDS).done:
                raise StorageError("cannot write the replica: it is slow to answer")
            self._pending = None
            upload.result()
            self._synced = covered

    def _upload(self) -> None:
        if self._process.poll() is not None:
            raise ServiceError(f"litestream has ended with status {self._process.returncode}")
        request = {"path": str(self._state), "wait": True, "timeout": _UPLOAD_SECONDS}
        try:
            with closing(http.client.HTTPConnection("localhost")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(self._socket)
                connection.request("POST", "/sync", json.dumps(request))
                response = connection.getresponse()
                answer = response.read().decode().strip()
        except (OSError, http.client.HTTPException) as error:
            raise StorageError(f"cannot write the replica: {error}") from None
        if response.status != http.client.OK:
            raise StorageError(f"cannot write the replica: {answer}")

    def _has(self, term: int) -> bool:
        _header, *files = _litestream("ltx", "-level", "all", self._folder(term)).splitlines()
        return bool(files)

    def _check_unused(self, term: int) -> None:
        if self._has(term):
            raise ServiceError(f"another service has taken over as {self._instance!r}")

    def _restore(self, term: int) -> None:
        state = self._state
        with tempfile.TemporaryDirectory(prefix=f".{state.name}.", dir=state.parent) as folder:
            draft = Path(folder, state.name)
            _litestream("restore", "-o", str(draft), self._folder(term))
            kept = put_in_place(draft, state)
        logger.info("restored %s from term %d of the replica", state, term)
        if kept:
            logger.info("the file that was there is now %s", kept)

    def _folder(self, term: int) -> str:
        base, mark, options = self._url.partition("?")
        return f"{base.rstrip('/')}/{self._instance}/{term}{mark}{options}"


def _litestream(*words: str) -> str:
    done = subprocess.run(["litestream", *words], capture_output=True, text=True, check=False)
    if done.returncode:
        raise StorageError(f"cannot read the replica: {(done.stderr or done.stdout).strip()}")
    return done.stdout
