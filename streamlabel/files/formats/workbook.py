"""Excel's xlsx."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamlabel.errors import InputError
from streamlabel.files import cells
from streamlabel.files.formats.grid import (
    HEAD_ROWS,
    MAX_IN_MEMORY_BYTES,
    Batch,
    Grid,
    Request,
    as_text,
    batch_rows,
    in_memory,
)
from streamlabel.files.sources import FileSource, check_expansion

_STRICT = b"http://purl.oclc.org/ooxml/"
_LAST_ROW = 1 << 20
#: A table ends where so many columns in a row are blank. A stray cell may lie in column XFD.
_MARGIN = 100


class Workbook(Grid):
    unit = "row"

    def __init__(self, source: FileSource, sheet: str | None) -> None:
        import openpyxl

        with source.open() as (stream, _):
            data = in_memory(stream)
        with zipfile.ZipFile(data) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
            check_expansion(unpacked, source.size)
            if unpacked > MAX_IN_MEMORY_BYTES:
                raise InputError(
                    f"it unpacks to over {MAX_IN_MEMORY_BYTES >> 30} GiB; save it as CSV"
                )
            with _workbook_faults():
                if _STRICT in archive.read("xl/workbook.xml"):
                    data = _as_transitional(archive)
        with _workbook_faults(), warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(data, read_only=True, data_only=True, keep_links=False)
        sheets = {page.title: page for page in book.worksheets}
        if not sheets:
            raise InputError("it has no sheet of cells")
        if sheet is not None and sheet not in sheets:
            raise InputError(f"it has no sheet {sheet!r}, only {', '.join(sheets)}")
        heads = {name: _head(sheets[name]) for name in (sheets if sheet is None else [sheet])}
        filled = [name for name, head in heads.items() if any(map(cells.is_data, head))]
        if len(filled) > 1:
            raise InputError(f"several sheets hold data ({', '.join(filled)}): pick one by --sheet")
        chosen = (filled or list(heads))[0]
        self._sheet = sheets[chosen]
        self.head = heads[chosen]

    def batches(self, request: Request) -> Iterator[Batch]:
        return batch_rows(self._filled_rows(request), request, 0.0)

    def _filled_rows(self, request: Request) -> Iterator[tuple[int, list[str]]]:
        blank = None
        with _workbook_faults():
            rows = _rows(self._sheet, _LAST_ROW, max(request.types) + 1)
            for number, row in itertools.islice(enumerate(rows, 1), request.skip, None):
                # openpyxl gives the same tuple for each row that the file leaves out.
                if row is blank or row.count(None) == len(row):
                    blank = row
                else:
                    yield number, [_cell_text(value, request.decimal) for value in row]


def _rows(sheet: Any, height: int, width: int | None) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some writers declare too few rows
    return itertools.islice(sheet.iter_rows(max_col=width, values_only=True), height)


def _head(sheet: Any) -> list[list[str]]:
    with _workbook_faults():
        rows = list(_rows(sheet, HEAD_ROWS, None))
    filled = {place for row in rows for place, value in enumerate(row) if value is not None}
    width = min(filled, default=0)
    while not filled.isdisjoint(range(width, width + _MARGIN)):
        width += 1
    return [[*map(as_text, row[:width]), *[""] * (width - len(row))] for row in rows]


def _cell_text(value: Any, decimal: str) -> str:
    """Cells that are numbers must read the same as those that are text."""
    return as_text(value).replace(".", decimal) if type(value) is float else as_text(value)


def _as_transitional(archive: zipfile.ZipFile) -> io.BytesIO:
    """Strict Open XML differs in its namespaces, and openpyxl knows only the usual ones."""
    usual = rb"http://schemas.openxmlformats.org/\1/2006/"
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            part = re.sub(re.escape(_STRICT) + rb"(\w+)/", usual, archive.read(name))
            copy.writestr(name, part.replace(b' conformance="strict"', b""))
    return data


@contextmanager
def _workbook_faults() -> Iterator[None]:
    try:
        yield
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        ArithmeticError,
        SyntaxError,
        RuntimeError,
    ) as error:
        raise InputError(f"it is not a readable xlsx workbook ({error})") from None
