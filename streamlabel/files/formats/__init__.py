"""File formats, told apart by content."""

import re

import chardet

from streamlabel.errors import InputError
from streamlabel.files.formats.delimited import Delimited
from streamlabel.files.formats.grid import Grid
from streamlabel.files.formats.json_lines import JsonLines
from streamlabel.files.formats.parquet import Parquet
from streamlabel.files.formats.text import HEAD_BYTES, Text
from streamlabel.files.formats.workbook import Workbook
from streamlabel.files.options import ReadOptions
from streamlabel.files.sources import Source

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def open_grid(source: Source, options: ReadOptions) -> Grid:
    with source.open() as (stream, _):
        start = stream.read(HEAD_BYTES)
    if start.startswith(b"PAR1"):
        return Parquet(source)
    if start.startswith(b"PK\x03\x04"):
        return Workbook(source, options.sheet)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("it is an old or encrypted Excel workbook; save it as xlsx or CSV")
    encoding = options.encoding or chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(
            "it is not CSV, Parquet, JSON Lines or xlsx; if it is text, name its --encoding"
        )
    text = Text(source, encoding)
    first = next(text.blocks(HEAD_BYTES), (b"", 0))[0].lstrip()
    if re.match(rb"\[\s*[\[{]|\{\s*\n", first):
        raise InputError("it is one JSON document; save it as JSON Lines, with a bar on each line")
    return JsonLines(text) if first.startswith(b"{") else Delimited(text)
