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
from streamlabel.files.sources import Source, check_expansion

_STRICT = b"http://purl.oclc.org/ooxml/"


class Workbook(Grid):
    unit = "row"

    def __init__(self, source: Source, sheet: str | None) -> None:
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
        heads = {
            name: list(itertools.islice(self._rows(sheets[name]), HEAD_ROWS))
            for name in (sheets if sheet is None else [sheet])
        }
        filled = [name for name, head in heads.items() if any(map(cells.is_data, head))]
        if len(filled) > 1:
            raise InputError(f"several sheets hold data ({', '.join(filled)}): pick one by --sheet")
        chosen = (filled or list(heads))[0]
        self._sheet = sheets[chosen]
        self.head = heads[chosen]
        width = max(map(len, self.head), default=0)
        self.head = [row + [""] * (width - len(row)) for row in self.head]

    @staticmethod
    def _rows(sheet: Any, decimal: str = ".") -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some writers declare too few rows
        with _workbook_faults():
            for row in itertools.islice(sheet.iter_rows(values_only=True), 1 << 20):
                # Cells that are numbers must read the same as those that are text.
                yield [
                    as_text(v).replace(".", decimal) if type(v) is float else as_text(v)
                    for v in row
                ]

    def batches(self, request: Request) -> Iterator[Batch]:
        rows = itertools.islice(
            enumerate(self._rows(self._sheet, request.decimal), 1), request.skip, None
        )
        return batch_rows(rows, request, 0.0)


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
