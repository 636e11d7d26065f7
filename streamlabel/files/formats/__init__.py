"""File formats, told apart by content."""

import re

import chardet

from streamlabel.errors import InputError
from streamlabel.files.formats.columnar import Arrow, Parquet
from streamlabel.files.formats.delimited import Delimited
from streamlabel.files.formats.grid import Grid
from streamlabel.files.formats.json_document import read_document
from streamlabel.files.formats.json_lines import JsonLines
from streamlabel.files.formats.text import HEAD_BYTES, MAX_LINE_BYTES, Text
from streamlabel.files.formats.workbook import Workbook
from streamlabel.files.options import ReadOptions
from streamlabel.files.sources import FileSource

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "gb18030", "cp932", "cp949")
_WORD = re.compile(rb"[\x40-\xff]+")
#: By how they begin.
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    b"\x89HDF": "HDF5",
    b"SQLite format": "an SQLite database",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"\x93NUMPY": "a NumPy array",
    b"ORC\n": "ORC",
    b"Obj\x01": "Avro",
    b"DBN\x01": "Databento's DBN",
    b"DBN\x02": "Databento's DBN",
    b"DBN\x03": "Databento's DBN",
    b"<stata_dta>": "a Stata file",
    b"MATLAB ": "a MATLAB file",
    b"%PDF": "a PDF",
    b"<?xml": "XML",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!": "a RAR archive",
}


def open_grid(source: FileSource, options: ReadOptions) -> Grid:
    with source.open() as (stream, _):
        start = stream.read(HEAD_BYTES)
    if start.startswith(b"PAR1"):
        return Parquet(source)
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return Arrow(source)
    if start.startswith(b"PK\x03\x04"):
        return Workbook(source, options.sheet)
    for mark, name in _NOT_READ.items():
        if start.startswith(mark):
            raise InputError(f"it is {name}, which is not read; save it as xlsx, CSV or Parquet")
    text = Text(source, options.encoding or _encoding(start))
    first = next(text.blocks(HEAD_BYTES, whole_lines=False), (b"", 0))[0].lstrip()
    if not re.match(rb"\[\s*[\[\]{]|\{", first):
        return Delimited(text)
    start = bytes(next(text.blocks(MAX_LINE_BYTES, whole_lines=False))[0])
    is_lines = re.match(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S", start)
    return JsonLines(text) if is_lines else read_document(text)


def _encoding(start: bytes) -> str:
    # The detector knows prose, which rows of numbers would outweigh. UTF-16 has no such words.
    found = () if start.isascii() else _WORD.findall(start)
    words = (word for word in dict.fromkeys(found) if not word.isascii())
    prose = start if b"\0" in start else b" ".join(words)
    if encoding := chardet.detect(prose, include_encodings=_ENCODINGS)["encoding"]:
        return encoding
    raise InputError(
        "it is not CSV, Parquet, Arrow, JSON or xlsx; if it is text, name its --encoding"
    )
