"""The ports and secrets of `streamlabel run`, in files that only the user can read.

A run has one file, named for its host and its state file. It holds a lock beside that file while
its broker listens. The system drops the lock when the process dies, so a client can tell the run
from whatever takes the port after it.
"""

import hashlib
import hmac
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from filelock import FileLock, Timeout

from streamlabel.errors import ConfigError
from streamlabel.saving import replace_file
from streamlabel.wire.broker import BrokerAddress, BrokerSettings

HOST = "127.0.0.1"
USERNAME = "streamlabel"
_LOCK_SECONDS = 10

Part = Literal["broker", "page"]
#: Each part's address, bare and with its secret.
_ADDRESSES = {
    "broker": ("mqtt://{host}:{port}", "mqtt://{user}:{secret}@{host}:{port}"),
    "page": ("http://{host}:{port}/", "http://{host}:{port}/?token={secret}"),
}


class _Endpoint(msgspec.Struct):
    port: int
    secret: str
    #: For people to copy.
    address: str


class _RunFile(msgspec.Struct):
    host: str
    #: The state file's path, which need not be valid text.
    state: bytes
    #: Each has its own secret, since a browser sends a cookie to every port of a host.
    parts: dict[Part, _Endpoint] = {}


def is_secret(given: str | None, secret: str) -> bool:
    """Compares in constant time."""
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode())


def free_port(wanted: int = 0) -> int:
    """The `wanted` port of the loopback if that is free, or else any other."""
    with suppress(OSError), socket.create_server((HOST, wanted)) as probe:
        return int(probe.getsockname()[1])
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


class RunAccess:
    """One run's ports and secrets, which start as those of the last run on the same state file."""

    def __init__(self, state: Path) -> None:
        fresh = _RunFile(socket.gethostname(), os.fsencode(state.resolve()))
        name = hashlib.sha256(fresh.host.encode() + fresh.state).hexdigest()[:16]
        self.file = _folder() / f"{name}.json"
        self._run = _read(self.file) or fresh

    def choose(self, part: Part, port: int | None) -> tuple[int, str]:
        """The part's port and secret. Without a `port` it keeps its last, if that is free."""
        last = self._run.parts.get(part)
        port = port or free_port(last.port if last else 0)
        # Whoever has the old port may be sent the old secret, by a browser or a plain client.
        secret = last.secret if last and last.port == port else secrets.token_hex(24)
        address = _ADDRESSES[part][1].format(host=HOST, port=port, user=USERNAME, secret=secret)
        self._run.parts[part] = _Endpoint(port, secret, address)
        return port, secret

    def describe(self, part: Part) -> str:
        """The part's address for standard error, which is taken for a log unless a terminal."""
        endpoint = self._run.parts[part]
        if sys.stderr.isatty():
            return endpoint.address
        bare = _ADDRESSES[part][0].format(host=HOST, port=endpoint.port)
        return f"{bare} (its secret is in {self.file})"

    def save(self) -> None:
        folder = self.file.parent
        draft = self.file.with_suffix(".part")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
            draft.touch(0o600)
            replace_file(self.file, msgspec.json.format(msgspec.json.encode(self._run)), draft)
        except OSError as error:
            raise ConfigError(
                f"cannot keep the run's secrets in {folder}: {error.strerror}; "
                "set XDG_STATE_HOME to a folder of your own"
            ) from None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """During the block, the user's clients send the secret to the broker's port."""
        self.save()
        with ExitStack() as stack:
            with _turn():
                stack.enter_context(_lock(self.file, self._run.parts["broker"]))
            yield


def remove_stale_files() -> None:
    """Those of runs whose state file is gone."""
    for file, run in _runs():
        if not os.path.exists(run.state):
            for each in file.parent.glob(f"{file.stem}.*"):
                with suppress(OSError):
                    each.unlink()


def find_login(broker: BrokerSettings) -> tuple[BrokerAddress, str | None, str | None]:
    """Where to connect, with what username and password: a run's own, if it listens there now."""
    address = broker.address
    password = broker.read_password()
    if address.scheme != "mqtt" or address.host not in (HOST, "localhost"):
        return address, broker.login, password
    is_stale = False
    for file, run in _runs():
        endpoint = run.parts.get("broker")
        if endpoint is None or endpoint.port != address.port:
            continue
        if _is_listening(file, endpoint):
            # `localhost` may mean ::1 first, where somebody else can listen on the same port.
            return address._replace(host=HOST), USERNAME, endpoint.secret
        is_stale |= is_secret(password, endpoint.secret)
    return (address, None, None) if is_stale else (address, broker.login, password)


def _folder() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "streamlabel")


def _read(file: Path) -> _RunFile | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_RunFile)
    except (OSError, ValueError):
        return None


def _runs() -> Iterator[tuple[Path, _RunFile]]:
    """Those of this host, since several may share a home folder."""
    with suppress(OSError):
        for file in _folder().glob("*.json"):
            run = _read(file)
            if run is not None and run.host == socket.gethostname():
                yield file, run


def _lock(file: Path, broker: _Endpoint) -> FileLock:
    return FileLock(file.with_suffix(f".{broker.port}.lock"), timeout=0)


def _turn() -> FileLock:
    """A client tries a run's lock by taking it. Another must not mistake that for the run."""
    return FileLock(_folder() / "lock", timeout=_LOCK_SECONDS)


def _is_listening(file: Path, broker: _Endpoint) -> bool:
    with suppress(OSError), _turn():
        try:
            with _lock(file, broker):
                return False
        except Timeout:
            return True
    return False
