"""CSV and its relatives."""

import csv
import io
import itertools
import re
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamlabel.history import cells
from streamlabel.history.formats.grid import (
    HEAD_ROWS,
    Batch,
    Grid,
    Request,
    batch_rows,
)
from streamlabel.history.formats.text import (
    BLOCK_BYTES,
    HEAD_BYTES,
    MAX_LINE_BYTES,
    Text,
)
from streamlabel.history.sources import LineError

_DELIMITERS = "\t;|, "
_LINE_END = re.compile(rb"\r\n|\r|\n")


class Delimited(Grid):
    def __init__(self, text: Text) -> None:
        self._text = text
        lines: list[bytes] = []
        for block, _ in text.blocks(HEAD_BYTES):
            lines += block.splitlines()
            if len(lines) >= HEAD_ROWS or sum(map(len, lines)) > 4 * MAX_LINE_BYTES:
                break
        head = [line.decode(errors="replace") for line in lines[:HEAD_ROWS]]
        # Titles and decimal commas mislead a sniffer: the right delimiter is one that shows bars.
        self._delimiter = max(_DELIMITERS, key=lambda mark: self._merit(head[-12:], mark))
        self.head = [self._split(line, self._delimiter) for line in head]

    @classmethod
    def _merit(cls, lines: list[str], delimiter: str) -> tuple[int, int]:
        rows = [cls._split(line[:2000], delimiter) for line in lines if delimiter in line]
        return sum(map(cells.is_data, rows)), len(rows)

    @staticmethod
    def _split(line: str, delimiter: str) -> list[str]:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in row]

    def batches(self, request: Request) -> Iterator[Batch]:
        line, rest = 1, b""
        for block, done in self._text.blocks(BLOCK_BYTES):
            if line <= request.skip:
                above = list(itertools.islice(_LINE_END.finditer(block), request.skip + 1 - line))
                block, line = block[above[-1].end() :] if above else b"", line + len(above)
            block, rest = rest + block, b""
            quoted = b'"' in block
            if quoted and done < 1 and block.count(b'"') % 2 and len(block) <= 2 * BLOCK_BYTES:
                rest = block  # it ends within a quoted cell
            elif block:
                line += yield from self._parse(block, line, request, done, quoted)
        if rest:
            yield from self._parse(rest, line, request, 1.0, True)

    def _parse(
        self, block: bytes, line: int, request: Request, done: float, quoted: bool
    ) -> Generator[Batch, None, int]:
        """Try the fastest way first. Returns the number of lines."""
        for types in (request.types, dict.fromkeys(request.types, pa.string())):
            try:
                table = self._read_even_rows(block, request._replace(types=types), quoted)
            except pa.ArrowInvalid:
                continue
            if quoted and len(table) != block.count(b"\n") + (not block.endswith(b"\n")):
                break  # a stray quote may have swallowed lines
            columns = dict(zip(types, table.columns, strict=True))
            yield Batch(columns, np.arange(line, line + len(table)), done)
            return len(table)
        yield from batch_rows(self._uneven_rows(block, line, request), request, lambda: done)
        return len(block.splitlines())

    def _read_even_rows(self, block: bytes, request: Request, quoted: bool) -> pa.Table:
        types = {str(place): kind for place, kind in request.types.items()}
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(request.width)))),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char='"' if quoted else False,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=cells.NULL_SPELLINGS,
                decimal_point=request.decimal,
            ),
        )

    def _uneven_rows(
        self, block: bytes, first: int, request: Request
    ) -> Iterator[tuple[int, list[str]]]:
        try:
            text = io.StringIO(block.decode(), newline="")
        except UnicodeDecodeError as error:
            line = first + len(_LINE_END.findall(block, 0, error.start))
            raise LineError(line, "this is not UTF-8; name the file's --encoding") from None
        reader = csv.reader(text, delimiter=self._delimiter, skipinitialspace=True)
        line, needed = first, max(request.types) + 1
        try:
            for row in reader:
                if first + reader.line_num > line + 1 and self._swallows_bars(row):
                    raise LineError(line, "a quote is opened and not closed")
                uneven = len(row) < needed or "".join(row[request.width :]).strip()
                if uneven and cells.is_data([cell.strip() for cell in row]):
                    raise LineError(line, f"it has {len(row)} cells instead of {request.width}")
                yield line, row
                line = first + reader.line_num
        except csv.Error as error:
            raise LineError(
                line, f"a quote is not closed, or a cell is too long ({error})"
            ) from None

    def _swallows_bars(self, row: list[str]) -> bool:
        inner = (line for cell in row for line in cell.splitlines()[1:])
        return any(cells.is_data(self._split(line, self._delimiter)) for line in inner)
