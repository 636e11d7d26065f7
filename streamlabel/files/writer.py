"""Writes a table in chunks, to a file that appears whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamlabel.errors import InputError
from streamlabel.files.threads import map_ahead
from streamlabel.times import UNITS

_FORMATS = {
    ".csv": "csv",
    ".txt": "csv",
    "": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_SPECIAL = r'^[ =+@-]|[",;\t\r\n]'
_TEXT_ROWS = 1 << 15
_TEXT_TYPES = (pa.string(), pa.large_string())


class TableWriter:
    """CSV, TSV, Parquet or JSON Lines by the path's suffix; with no path, CSV on standard output.

    Use it in a `with` block. The file replaces any older one when the block ends without an error.
    Every chunk must have the columns of the first. With `whole`, standard output and pipes too get
    nothing until then.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        inputs: Iterable[str | os.PathLike[str]] = (),
        whole: bool = False,
    ) -> None:
        self._whole = whole
        given = Path("-" if path is None else path).expanduser()
        self._codec = _CODECS.get(given.suffix.lower())
        suffix = (given.with_suffix("") if self._codec else given).suffix.lower()
        if suffix not in _FORMATS or (self._codec and _FORMATS[suffix] == "parquet"):
            raise InputError(f"{given}: name the output .csv, .tsv, .parquet or .jsonl")
        if given.is_dir():
            raise InputError(f"{given}: the output is a folder; name a file")
        if given.is_file() and any(Path(p).exists() and given.samefile(p) for p in inputs):
            raise InputError(f"{given}: the output would overwrite an input")
        if not given.resolve().parent.is_dir():
            raise InputError(f"{given}: there is no folder {given.parent}")
        self._format = _FORMATS[suffix]
        self._path = given
        #: The folder that the file will be in. None for standard output, a pipe or a device.
        self.folder: Path | None = None
        if str(given) != "-" and (given.is_file() or not given.exists()):
            self._path = given.resolve()
            self.folder = self._path.parent
        self._schema: pa.Schema | None = None
        self._parquet: Any = None
        self._unit = "s"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._sink: Any
            if self.folder:
                self._draft = self.folder / f".{self._path.name[:100]}.{secrets.token_hex(4)}.part"
                stack.push(self._publish)
                self._sink = stack.enter_context(self._draft.open("x+b"))
                if self._path.exists():
                    shutil.copymode(self._path, self._draft)
            elif str(self._path) == "-":
                self._sink = sys.stdout.buffer
                stack.callback(self._sink.flush)
            else:
                self._sink = stack.enter_context(self._path.open("wb"))
            if (self._whole or self._format == "parquet") and not self.folder:
                outlet = self._sink
                self._sink = stack.enter_context(tempfile.TemporaryFile())
                stack.push(partial(_hand_over, self._sink, outlet))
                # Closing a compressed stream closes the file beneath it.
                self._sink = stack.enter_context(open(self._sink.fileno(), "r+b", closefd=False))
            if self._codec:
                self._sink = stack.enter_context(pa.CompressedOutputStream(self._sink, self._codec))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def _publish(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                with self._draft.open("rb") as draft:
                    os.fsync(draft.fileno())
                self._draft.replace(self._path)
        finally:
            self._draft.unlink(missing_ok=True)

    def write(self, chunk: Any) -> None:
        """Add a DataFrame or an Arrow table. An empty one gives the file its header."""
        if not isinstance(chunk, pa.Table):
            chunk = pa.Table.from_pandas(chunk, preserve_index=False).replace_schema_metadata()
        first = self._schema is None
        if self._schema is None:
            self._schema = pa.schema(map(_roomy, chunk.schema))
        if self._format == "parquet":
            if first:
                from streamlabel.files.parquet_writer import ParquetOutput

                self._parquet = ParquetOutput(self._sink, self._schema)
                self._stack.callback(self._parquet.close)
            self._parquet.write(chunk.select(self._schema.names))
            return
        table = chunk.select(self._schema.names)
        self._widen_unit(table)
        delimiter = "\t" if self._format == "tsv" else ","
        if first and self._format != "jsonl":
            names = [pa.array([name]) for name in table.column_names]
            _put(self._sink, _as_csv(pa.table(names, table.column_names), delimiter))

        def as_text(start: int) -> Any:
            part = table.slice(start, _TEXT_ROWS)
            part = pa.table(list(map(self._plain, part.columns)), part.column_names)
            if self._format == "jsonl":
                return msgspec.json.Encoder().encode_lines(part.to_pylist())
            return _as_csv(part, delimiter)

        for text in map_ahead(as_text, range(0, len(table), _TEXT_ROWS)):
            _put(self._sink, text)

    def _widen_unit(self, table: pa.Table) -> None:
        """Stamps get the decimals that any so far has needed, so that a column has one format."""
        for column in table.columns:
            if pa.types.is_timestamp(column.type):
                stamps = np.asarray(column.drop_null().cast(pa.int64())) * UNITS[column.type.unit]
                while (stamps // UNITS[self._unit] * UNITS[self._unit] != stamps).any():
                    self._unit = list(UNITS)[list(UNITS).index(self._unit) + 1]

    def _plain(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            return column
        if pa.types.is_timestamp(column.type):
            text = column.cast(pa.timestamp(self._unit)).cast(pa.string())
            text = pc.binary_replace_slice(text, 10, 11, "T")
            return pc.binary_join_element_wise(text, "Z", "") if column.type.tz else text
        if pa.types.is_floating(column.type):
            return pc.if_else(pc.is_nan(column), None, column)
        if self._format == "jsonl":
            return column
        if pa.types.is_nested(column.type):
            texts = (msgspec.json.encode(value).decode() for value in column.to_pylist())
            return pa.chunked_array([list(texts)], pa.string())
        if _is_bytes(column.type):
            # As in JSON: bytes in base64, and a UUID in its usual form.
            return pa.chunked_array([msgspec.to_builtins(column.to_pylist())], pa.string())
        return column


def _is_bytes(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def _put(sink: Any, data: Any) -> None:
    # Under PYTHONUNBUFFERED, standard output may take only a part.
    rest = memoryview(data)
    while rest:
        rest = rest[sink.write(rest) :]


def _hand_over(draft: Any, outlet: Any, failure: type[BaseException] | None, *_: object) -> None:
    draft.seek(0)
    while failure is None and (block := draft.read(1 << 20)):
        _put(outlet, block)


def _as_csv(table: pa.Table, delimiter: str) -> pa.Buffer:
    columns = table.columns
    quoting = "none"
    for place, column in enumerate(columns):
        is_coded = pa.types.is_dictionary(column.type)
        if (column.type.value_type if is_coded else column.type) in _TEXT_TYPES:
            words = column.combine_chunks().dictionary if is_coded else column.unique()
            if pc.any(pc.match_substring_regex(words, _SPECIAL)).as_py():
                # A spreadsheet runs a cell that starts like a formula, quoted or not.
                text = column.cast(pa.string())
                columns[place] = pc.replace_substring_regex(text, r"^( *[=+@\t\r-])", r"'\1")
                quoting = "needed"
    if quoting == "none":  # or else Arrow would quote the numbers, as it does all text
        columns = [_digits(c) if c.type == pa.float64() else c for c in columns]
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style=quoting, batch_size=4096
    )
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, table.column_names), text, options)
    return text.getvalue()


def _digits(column: pa.ChunkedArray) -> Any:
    """The shortest text that reads back to the same bits, four times as fast as by Arrow."""
    values = np.ascontiguousarray(column.to_numpy())
    if np.isinf(values).any():
        return column
    listed = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    commas = np.flatnonzero(np.frombuffer(listed, np.uint8) == ord(","))
    digits = listed.replace(b",", b"")
    offsets = np.concatenate(
        [[1], commas - np.arange(len(commas)), [len(digits) - 1]], dtype="i4", casting="unsafe"
    )
    valid = np.packbits(~np.isnan(values), bitorder="little")
    return pa.Array.from_buffers(
        pa.string(), len(values), [*map(pa.py_buffer, (valid, offsets, digits))]
    )


def _roomy(field: pa.Field) -> pa.Field:
    """A later chunk may have more categories than the first one's codes can count."""
    if pa.types.is_dictionary(field.type):
        return field.with_type(pa.dictionary(pa.int32(), pa.string()))
    return field
