"""CSV and its relatives."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamlabel.files import cells
from streamlabel.files.formats.grid import HEAD_ROWS, Batch, Grid, Request, batch_rows
from streamlabel.files.formats.text import BLOCK_BYTES, HEAD_BYTES, MAX_LINE_BYTES, Text
from streamlabel.files.sources import LineError
from streamlabel.files.threads import map_ahead

_DELIMITERS = "\t;|, "
_LINE_END = re.compile(rb"\r\n|\r|\n")
_THOUSANDS = re.compile(r"\W?[1-9]\d{0,2},\d{3}(\.\d+)?")


class Delimited(Grid):
    def __init__(self, text: Text) -> None:
        self._text = text
        lines: list[bytearray] = []
        for block, _ in text.blocks(HEAD_BYTES):
            lines += block.splitlines()
            if len(lines) >= HEAD_ROWS or sum(map(len, lines)) > 4 * MAX_LINE_BYTES:
                break
        head = [line.decode(errors="replace") for line in lines[:HEAD_ROWS]]
        # Titles and decimal commas mislead a sniffer: the right delimiter is one that shows bars.
        self._delimiter = max(_DELIMITERS, key=lambda mark: self._merit(head, mark))
        self.head = [self._split(line, self._delimiter) for line in head]
        self._join_broken_cells(head)

    def _join_broken_cells(self, lines: list[str]) -> None:
        """A row with a line break in a quoted cell stands at its first line, and blanks follow."""
        unpaired = [number for number, line in enumerate(lines) if line.count('"') % 2]
        for first, last in zip(unpaired[::2], unpaired[1::2], strict=False):
            with contextlib.suppress(csv.Error):  # a stray quote, which is found with the data
                row = self._split("\n".join(lines[first : last + 1]), self._delimiter)
                if not self._swallows_bars(row):
                    self.head[first : last + 1] = [row, *([] for _ in range(first, last))]

    @classmethod
    def _merit(cls, lines: list[str], delimiter: str) -> tuple[int, int]:
        sample = itertools.islice((line for line in reversed(lines) if delimiter in line), 12)
        rows = [cls._split(line[:2000], delimiter) for line in sample]
        return sum(map(cells.is_data, rows)), len(rows)

    @staticmethod
    def _split(line: str, delimiter: str) -> list[str]:
        if '"' not in line and delimiter != " " and line:
            return list(map(str.strip, line.split(delimiter)))
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in row]

    def batches(self, request: Request) -> Iterator[Batch]:
        line = request.skip + 1
        parsed = map_ahead(
            lambda item: (*item, self._parse(item[0], request)), self._blocks(request)
        )
        for block, done, table in parsed:
            if table is None:
                yield from batch_rows(self._uneven_rows(block, line, request), request, done)
                line += len(block.splitlines())
            else:
                columns = dict(zip(request.types, table.columns, strict=True))
                yield Batch(columns, np.arange(line, line + len(table)), done)
                line += len(table)

    def _blocks(self, request: Request) -> Iterator[tuple[bytearray, float]]:
        """The text below the header, never cut within a quoted cell."""
        # Each column of each block costs a little, so wide tables need larger blocks.
        size = BLOCK_BYTES * min(1 + len(request.types) // 200, 8)
        rest = None
        skip = request.skip
        for block, done in self._text.blocks(size):
            if above := [end.end() for end in itertools.islice(_LINE_END.finditer(block), skip)]:
                del block[: above[-1]]
                skip -= len(above)
            block = rest + block if rest else block
            rest = None
            if b'"' in block and block.count(b'"') % 2 and len(block) <= 2 * size:
                rest = block
            elif block:
                yield block, done
        if rest:
            yield rest, 1.0

    def _parse(self, block: bytearray, request: Request) -> pa.Table | None:
        """As the likely types or else as text. None unless each line is one row of full width."""
        quoted = b'"' in block
        for types in (request.types, dict.fromkeys(request.types, pa.string())):
            try:
                table = self._read_even_rows(block, request._replace(types=types), quoted)
            except pa.ArrowInvalid:
                continue
            # A stray quote may have swallowed lines.
            whole = not quoted or len(table) == block.count(b"\n") + (not block.endswith(b"\n"))
            return table if whole else None
        return None

    def _read_even_rows(self, block: bytearray, request: Request, quoted: bool) -> pa.Table:
        types = {str(place): kind for place, kind in request.types.items()}
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(request.width))),
                use_threads=False,
                block_size=len(block) + 1,
            ),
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
        self, block: bytearray, first: int, request: Request
    ) -> Iterator[tuple[int, list[str]]]:
        try:
            text = io.StringIO(block.decode(), newline="")
        except UnicodeDecodeError as error:
            line = first + len(_LINE_END.findall(block, 0, error.start))
            raise LineError(line, "this is not UTF-8; name the file's --encoding") from None
        reader = csv.reader(text, delimiter=self._delimiter, skipinitialspace=True)
        line = first
        needed = max(request.types) + 1
        usual = len(next(filter(cells.is_data, self.head[request.skip :]), [""] * request.width))
        try:
            for row in reader:
                if first + reader.line_num > line + 1 and self._swallows_bars(row):
                    raise LineError(line, "a quote is opened and not closed")
                if self._delimiter == "," and len(row) > min(usual, request.width):
                    _refuse_thousands(row, line, request, is_longer=len(row) > usual)
                uneven = len(row) < needed or "".join(row[request.width :]).strip()
                if uneven and cells.is_data([cell.strip() for cell in row]):
                    cause = f"it has {len(row)} cells instead of {request.width}"
                    if self._delimiter == " ":
                        cause += "; columns of fixed width are not read, so save it as CSV"
                    raise LineError(line, cause)
                yield line, row
                line = first + reader.line_num
        except csv.Error as error:
            raise LineError(
                line, f"a quote is not closed, or a cell is too long ({error})"
            ) from None

    def _swallows_bars(self, row: list[str]) -> bool:
        inner = (line for cell in row for line in cell.splitlines()[1:])
        return any(cells.is_data(self._split(line, self._delimiter)) for line in inner)


def _refuse_thousands(row: list[str], line: int, request: Request, is_longer: bool) -> None:
    """A row with a cell too many may owe it to an unquoted 1,000.5.

    If it is no longer than the first, all may just end in a comma. Two columns that are both read
    are then two numbers.
    """
    for place, kind in request.types.items():
        number = ",".join(row[place : place + 2])
        is_suspect = is_longer or ("." in number and place + 1 not in request.types)
        if is_suspect and _THOUSANDS.fullmatch(number) and kind == pa.float64():
            cause = "splits it into two cells: quote such numbers, or take it out"
            raise LineError(line, f"the comma in {number} {cause}")
