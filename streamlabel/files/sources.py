"""From what the user named to streams of bytes: folders, archives, compression, pipes."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from streamlabel.errors import InputError
from streamlabel.vendors import FILE_NAMES

#: Market data shrinks 3 to 50 times. Anything may unpack to `FREE_BYTES`.
MAX_EXPANSION = 200
FREE_BYTES = 64 << 20

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_TABLES = {".csv", ".tsv", ".txt", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx"}
_TABLES |= {".feather", ".arrow", ".arrows", ".ipc"}
_PACKED = {".gz", ".bz2", ".xz", ".zst", ".zip"}
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|oct(ober)?|"
    "nov(ember)?|dec(ember)?"
)
_PERIOD = re.compile(rf"(?i)\.zip$|[qh]?\d+|[\W_]|year|month|day|date|dt|part|{_MONTH}")
_DATES = re.compile(r"\.zip$|[-_ ]?(19|20)\d\d[-_\d]*")
_NOT_DATA = (".", "_", "~$", "readme", "license", "licence")
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
#: What the libraries raise for a file that is cut short or corrupt.
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


class LineError(InputError):
    """A fault on one line of a file that the caller will name."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def check_expansion(unpacked: int, packed: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"it unpacks to more than {MAX_EXPANSION} times its size, which is the limit; "
            "if you trust it, unpack it first"
        )


class _Unpacked(io.RawIOBase):
    def __init__(self, stream: IO[bytes], packed: int) -> None:
        self._stream = stream
        self._packed = packed
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        self._count += len(data)
        check_expansion(self._count, self._packed)
        buffer[: len(data)] = data
        return len(data)


@dataclass
class FileSource:
    """One table's bytes, which can be read more than once."""

    name: str
    path: Path
    size: int
    member: zipfile.ZipInfo | None = None
    archive: zipfile.ZipFile | None = None
    #: The symbol that the name suggests.
    symbol: str = ""
    #: What the user calls one of its rows.
    unit: str = "line"

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        """The unpacked bytes, and a function that tells what share has been read."""
        with ExitStack() as stack:
            if self.member:
                archive = self.archive or stack.enter_context(zipfile.ZipFile(self.path))
                raw = stack.enter_context(archive.open(self.member))
                length = self.member.file_size
            else:
                raw = stack.enter_context(self.path.open("rb"))
                length = self.size
            magic = raw.read(8)
            raw.seek(0)
            stream = raw
            for mark, unpack in _UNPACKERS.items():
                if magic.startswith(mark):
                    stream = io.BufferedReader(_Unpacked(unpack(raw), self.size))
            yield stream, lambda: raw.tell() / max(length, 1)


def find_files(paths: Paths) -> list[Path]:
    """The files that paths, folders and patterns stand for, each once."""
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(named, Iterable) or hasattr(named, "read") or hasattr(named, "columns"):
        raise InputError(f"give a path or a list of paths, not a {type(paths).__name__}")
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in named):
        if str(path) == "-" or (path.exists() and not path.is_dir()):
            found = [path]
        elif path.is_dir():
            inside = (file.relative_to(path).as_posix() for file in path.rglob("*"))
            found = [path / name for name in _tables_among(inside) if (path / name).is_file()]
        else:
            found = [file for file in map(Path, sorted(glob.glob(str(path)))) if file.is_file()]
        if not found:
            cause = (
                "no CSV, Parquet, Arrow, JSON or xlsx in it" if path.is_dir() else "no such file"
            )
            raise InputError(f"{path}: {cause}")
        files += found
    if not files:
        raise InputError("no file was given")
    return list({file.resolve(): file for file in files}.values())


def _tables_among(names: Iterable[str]) -> list[str]:
    paths = set(map(PurePosixPath, names))
    return sorted(
        str(path)
        for path in paths
        if path.suffix.lower() in _TABLES | _PACKED
        and not any(part.lower().startswith(_NOT_DATA) for part in path.parts)
        # HistData puts a report beside each table.
        and not (path.suffix == ".txt" and path.with_suffix(".csv") in paths)
    )


def open_sources(files: list[Path], cleanup: ExitStack) -> Iterator[FileSource]:
    """The tables in the files. A pipe is copied to disk, since some files take two passes."""
    for file in files:
        name = "stdin" if str(file) == "-" else str(file)
        path = file
        if str(file) == "-" or not file.is_file():
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "pipe"
            with path.open("wb") as copy, ExitStack() as stack:
                pipe = (
                    sys.stdin.buffer if str(file) == "-" else stack.enter_context(file.open("rb"))
                )
                shutil.copyfileobj(pipe, copy)
        with path.open("rb") as stream:
            zipped = stream.read(4) == b"PK\x03\x04"
        try:
            if zipped:
                yield from _members(name, path, cleanup)
            else:
                yield FileSource(name, path, path.stat().st_size)
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise InputError(f"{name}: it is cut short or damaged ({error})") from None


def _members(name: str, path: Path, cleanup: ExitStack) -> list[FileSource]:
    size = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename: entry for entry in archive.infolist()}
    try:
        # zipfile stops at the declared sizes, so they can be trusted.
        check_expansion(sum(entry.file_size for entry in entries.values()), size)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if entries.keys() & {"xl/workbook.bin", "content.xml"}:
        raise InputError(f"{name}: it is an xlsb or ods workbook; save it as xlsx or CSV")
    if "xl/workbook.xml" in entries:
        return [FileSource(name, path, size)]
    if any(entry.flag_bits & 1 for entry in entries.values()):
        raise InputError(f"{name}: it is encrypted; unpack it first")
    if not (tables := [table for table in _tables_among(entries) if table in entries]):
        raise InputError(f"{name}: no CSV, Parquet, Arrow, JSON or xlsx in it")
    # A folder may hold more archives than we may open; one archive may hold thousands of tables.
    shared = cleanup.enter_context(zipfile.ZipFile(path)) if len(tables) > 100 else None
    return [
        FileSource(f"{name}/{table}", path, entries[table].compress_size, entries[table], shared)
        for table in tables
    ]


def name_symbols(sources: list[FileSource]) -> None:
    """Give each source the symbol in its name, keeping other intervals and markets apart."""
    parts = [_symbol_and_kind(source.name) for source in sources]
    kinds = defaultdict(set)
    for symbol, kind in parts:
        kinds[symbol].add(kind)
    namesakes = defaultdict(list)
    for source, (symbol, kind) in zip(sources, parts, strict=True):
        source.symbol = f"{symbol}-{kind}" if kind and len(kinds[symbol]) > 1 else symbol
        namesakes[source.symbol, symbol, kind].append(source)
    for (_, symbol, kind), alike in namesakes.items():
        if len(alike) > 1:
            folders = [_markets(source.name, symbol, kind) for source in alike]
            shared = set(folders[0]).intersection(*folders)
            for source, own in zip(alike, folders, strict=True):
                telling = [folder for folder in own if folder not in shared]
                source.symbol = "/".join([*telling, source.symbol])


def _markets(name: str, symbol: str, kind: str) -> list[str]:
    """The folders and archives around a file, but for those that only name a stretch of time."""
    folders = []
    for folder in Path(os.path.abspath(name)).parent.parts:
        is_period = not _PERIOD.sub("", folder) or (kind and folder in ("daily", "monthly"))
        if not is_period and not folder.startswith(symbol):
            folders.append(_DATES.sub("", folder))
    return folders


def _symbol_and_kind(name: str) -> tuple[str, str]:
    path = Path(unicodedata.normalize("NFC", name))  # macOS may part a letter from its accent
    while path.suffix.lower() in _TABLES | _PACKED:
        path = path.with_suffix("")
    for pattern in FILE_NAMES:
        if match := pattern.search(path.as_posix()):
            return unquote(match["symbol"]), match["kind"]
    return path.name, ""
