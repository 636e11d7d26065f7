"""One column of a batch as values, or an error that names the first cell at fault."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.files import cells
from streamlabel.files.formats.grid import Batch
from streamlabel.files.header import Layout
from streamlabel.files.numbers import find_decimal_mark, parse_numbers
from streamlabel.names import OHLCV
from streamlabel.schema import BAR, QUOTES
from streamlabel.tables.resolver import advice
from streamlabel.tables.text import as_trimmed_text, refuse_nested
from streamlabel.tables.values import as_sides
from streamlabel.trade_sides import SIDE_FIELDS

#: Cells that stand where a number should: an infinity, or a spreadsheet's error such as #DIV/0!.
_FAILED_NUMBER = re.compile(r"(?i)[-+]?inf(inity)?|#[a-z/0]+[!?]")
#: In a wide table, so many columns show the decimal mark as well as all do.
_TELLING_COLUMNS = 100


class Columns(NamedTuple):
    layout: Layout
    decimal: str

    @classmethod
    def of(cls, layout: Layout, numeric: Sequence[int], in_doubt: str | None = None) -> Self:
        """With the decimal mark that the `numeric` columns show."""
        places = list(numeric[:_TELLING_COLUMNS])

        def texts() -> Iterator[list[str]]:
            # Beside prices such as 1.002, only a change of 0,5% may show the mark.
            shares = [cell for row in layout.sample[:20] for cell in row if cell.endswith("%")]
            yield shares + [row[place] for row in layout.sample for place in places]
            for batch in layout.scan(places):
                for start in range(0, len(batch.lines), 10_000):
                    parts = (
                        as_trimmed_text(c[start : start + 10_000]) for c in batch.columns.values()
                    )
                    yield [cell for part in parts for cell in part.drop_null().to_pylist()]

        return cls(layout, find_decimal_mark(texts(), in_doubt))

    def plain(self, batch: Batch, place: int) -> pa.ChunkedArray:
        """The column, which must have one value in each cell."""
        refuse_nested(self.layout.names[place], batch.columns[place])
        return batch.columns[place]

    def term(self, batch: Batch, name: str, place: int) -> pa.ChunkedArray:
        """A signal's side, barrier or other term."""
        if BAR[name].kind != "number":
            return self.field(batch, name, place)
        text = as_trimmed_text(self.plain(batch, place))
        cause = "is a percentage: give widths in volatilities, and a cost as a fraction"
        self.refuse_any(batch, place, pc.ends_with(text, "%"), cause)
        return self.checked(batch, place, *self._spelled(batch, name, place))

    def field(self, batch: Batch, name: str, place: int) -> pa.ChunkedArray:
        """A field that is no plain number: a horizon, a count, or one that may be a word."""
        column = self.plain(batch, place)
        if name in SIDE_FIELDS:
            return pa.chunked_array([as_sides(name, as_trimmed_text(column))])
        if BAR[name].kind == "horizon":
            if pa.types.is_duration(column.type):
                length = column.cast(pa.duration("us")).cast(pa.int64()).cast(pa.string())
                return pc.binary_join_element_wise(length, "us", "")
            return as_trimmed_text(column)
        if BAR[name].kind == "count":
            text = pc.replace_substring_regex(as_trimmed_text(column), r"[.,]0*$", "")
            bad = pc.invert(pc.match_substring_regex(text, r"^-?\d{1,18}$"))
            self.refuse_any(batch, place, bad, "is not a whole number")
            return text.cast(pa.int64())
        return self.checked(batch, place, *self._spelled(batch, name, place), name)

    def _spelled(
        self, batch: Batch, name: str, place: int
    ) -> tuple[pa.ChunkedArray, pa.ChunkedArray | None]:
        """As `parse_numbers`, with the field's words, such as "buy", for numbers."""
        column = batch.columns[place]
        if (meanings := dict(BAR[name].values.words)) and not pa.types.is_floating(column.type):
            text = as_trimmed_text(column)
            numbers = pa.array([f"{number:g}" for number in meanings.values()])
            words = pc.index_in(pc.ascii_lower(text), pa.array(list(meanings)))
            column = pc.coalesce(numbers.take(words), text)
        return parse_numbers(column, self.decimal)

    def feature(self, batch: Batch, place: int) -> pa.ChunkedArray:
        column = batch.columns[place]
        is_coded = pa.types.is_dictionary(column.type)
        if pa.types.is_nested(column.type) or (self.layout.grid.typed and not is_coded):
            return column
        sample = self.layout.values(place)
        if sample and {cell.lower() for cell in sample} <= {"true", "false"}:
            text = pc.ascii_lower(as_trimmed_text(column))
            bad = pc.invert(pc.match_substring_regex(text, "^(true|false|0|1)$"))
            self.refuse_any(batch, place, bad, "is neither true nor false")
            return text.cast(pa.bool_())
        if all(cells.is_number(cell) or _FAILED_NUMBER.fullmatch(cell) for cell in sample):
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
            if field in BAR and field not in (*OHLCV, *QUOTES):
                cause += f". {advice(field)}"
            self.refuse_any(batch, place, bad, cause)
        if math.isfinite(pc.sum(values, min_count=0).as_py()):
            return values
        self.refuse_any(batch, place, pc.is_inf(values), "is infinite")
        return pc.if_else(pc.is_nan(values), None, values)

    def refuse_any(self, batch: Batch, place: int, bad: pa.ChunkedArray, cause: str) -> None:
        if (row := pc.index(bad, True).as_py()) >= 0:
            raise self.layout.fault(batch, place, row, cause)
