"""One column of a batch as values, or an error that names the first cell at fault."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.files import cells
from streamlabel.files.formats.grid import Batch
from streamlabel.files.header import Layout
from streamlabel.files.numbers import as_trimmed_text, parse_numbers
from streamlabel.files.sources import LineError
from streamlabel.schema import BAR
from streamlabel.tables.plausible import CHECKED, advice
from streamlabel.tables.values import as_sides
from streamlabel.trade_sides import SIDE_FIELDS


class Columns(NamedTuple):
    layout: Layout
    decimal: str
    #: The format gives its columns types of their own.
    typed: bool

    def field(self, batch: Batch, name: str, place: int) -> pa.ChunkedArray:
        """A field that is no plain number: a horizon, a count, or one that may be a word."""
        column = batch.columns[place]
        if name in SIDE_FIELDS:
            return pa.chunked_array([as_sides(name, as_trimmed_text(column))])
        if BAR[name].kind == "horizon":
            if pa.types.is_duration(column.type):
                length = column.cast(pa.duration("us")).cast(pa.int64()).cast(pa.string())
                return pc.binary_join_element_wise(length, "us", "")
            return as_trimmed_text(column)
        text = pc.ascii_lower(as_trimmed_text(column))
        if BAR[name].kind == "count":
            text = pc.replace_substring_regex(text, r"[.,]0*$", "")
            bad = pc.invert(pc.match_substring_regex(text, r"^-?\d{1,18}$"))
            self.refuse_any(batch, place, bad, "is not a whole number")
            return text.cast(pa.int64())
        meanings = dict(BAR[name].values.words)
        numbers = pa.array([f"{number:g}" for number in meanings.values()], pa.string())
        spelled = numbers.take(pc.index_in(text, pa.array(list(meanings), pa.string())))
        values, bad = parse_numbers(pc.coalesce(spelled, text), self.decimal)
        return self.checked(batch, place, values, bad, name)

    def feature(self, batch: Batch, place: int) -> pa.ChunkedArray:
        column = batch.columns[place]
        if self.typed and not pa.types.is_dictionary(column.type):
            return column
        sample = self.layout.values(place)
        if sample and {cell.lower() for cell in sample} <= {"true", "false"}:
            text = pc.ascii_lower(as_trimmed_text(column))
            bad = pc.invert(pc.match_substring_regex(text, "^(true|false|0|1)$"))
            self.refuse_any(batch, place, bad, "is neither true nor false")
            return text.cast(pa.bool_())
        if all(cells.is_number(cell) or "inf" in cell.lower()[:4] for cell in sample):
            values, bad = parse_numbers(column, self.decimal)
            if bad is not None and pc.any(bad).as_py():
                self.checked(batch, place, values, bad)
            return values
        return as_trimmed_text(column)

    def checked(
        self,
        batch: Batch,
        place: int,
        values: pa.ChunkedArray,
        bad: pa.ChunkedArray | None,
        field: str = "",
    ) -> pa.ChunkedArray:
        if bad is not None:
            cause = f"is not a number with {self.decimal!r} as its decimal mark"
            if field in CHECKED:
                cause += f". {advice(field)}"
            self.refuse_any(batch, place, bad, cause)
        if math.isfinite(pc.sum(values, min_count=0).as_py()):
            return values
        self.refuse_any(batch, place, pc.is_inf(values), "is infinite")
        return pc.if_else(pc.is_nan(values), None, values)

    def refuse_any(self, batch: Batch, place: int, bad: pa.ChunkedArray, cause: str) -> None:
        if (row := pc.index(bad, True).as_py()) >= 0:
            raise self.fault(batch, place, row, cause)

    def fault(self, batch: Batch, place: int, row: int | np.integer, cause: str) -> LineError:
        cell = str(batch.columns[place][int(row)].as_py())
        name = self.layout.names[place] or place + 1
        return LineError(int(batch.lines[row]), f"{cell!r:.50} in column {name!r:.50} {cause}")
