"""A real PostgreSQL server on a free loopback port."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.brokers import PATIENCE, free_port, wait_for

PASSWORD = "sesame-4711"


def program(name):
    folders = [os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        pytest.skip("this needs PostgreSQL: install it from Debian or conda-forge")
    return path


class Postgres:
    """Runs within `with`. It can be crashed, and started again on the same port."""

    def __enter__(self):
        # It refuses to run as root, and another user cannot enter pytest's folders.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._folder = Path(tempfile.mkdtemp(prefix="streamlabel-postgres-"))
        if self._user:
            shutil.chown(self._folder, "nobody")
        self._port = free_port()
        (self._folder / "password").write_text(PASSWORD)
        flags = "-D data -U test -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        command = [program("initdb"), *flags.split()]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, **self._user)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def url(self, database="postgres"):
        return f"postgresql://test:{PASSWORD}@127.0.0.1:{self._port}/{database}"

    def start(self):
        flags = f"-D data -h 127.0.0.1 -p {self._port} -c fsync=off -c timezone=Asia/Tokyo"
        command = [program("postgres"), *flags.split(), "-k", ""]
        log = self._folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(command, cwd=self._folder, stderr=output, **self._user)
        wait_for(lambda: self._process.poll() is not None or self._is_ready())
        assert self._process.poll() is None, log.read_text()

    def crash(self):
        """An immediate shutdown: the next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(PATIENCE)

    def _is_ready(self):
        return psycopg.pq.PGconn.ping(self.url().encode()) == psycopg.pq.Ping.OK
