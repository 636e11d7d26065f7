"""Two instruments under one symbol, such as a share on two exchanges."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.names import DEFAULT_SYMBOL
from streamlabel.tables.values import factorize
from streamlabel.vendors import Conventions, instrument

if TYPE_CHECKING:
    from streamlabel.tables.table import Table

#: These say which version of a bar a row is, not which instrument.
_VERSIONS = re.compile(r"(?i)status|state|note|comment|remark|revis|version|updat|flag|download")
_EXPIRY = re.compile(r"(?i)exp|xpry|maturity|delivery|contract")
_WORD = re.compile(r"[^\W\d]")


def may_tell(name: str, holds_words: bool) -> bool:
    """Whether such a column can tell instruments apart."""
    return bool((holds_words or _EXPIRY.search(name)) and not _VERSIONS.search(name))


def telling_column(cells: Mapping[str, Sequence[Any]]) -> str | None:
    """The first column that has two different words, or expiries, on a pair of rival rows."""
    for name, pair in cells.items():
        texts = {str(cell).strip() for cell in pair if cell is not None and cell == cell} - {""}
        if len(texts) == 2 and may_tell(name, all(map(_WORD.match, texts))):
            return name
    return None


def told_apart(table: "Table", rivals: tuple[int, int]) -> tuple[list[Any], Column] | None:
    """The symbols and codes with a suffix from the column that tells these rows apart, if any."""
    columns = {name: factorize(column) for name, column in table.other_columns().items()}
    cells = {
        name: [[*values, None][codes[row]] for row in rivals]
        for name, (codes, values) in columns.items()
    }
    if (name := telling_column(cells)) is None:
        return None
    symbols, codes = with_suffixes(table, *columns[name], table.naming.conventions)
    return None if codes[rivals[0]] == codes[rivals[1]] else (symbols, codes)


def with_suffixes(
    table: "Table", codes: Column, suffixes: list[Any], vendor: Conventions
) -> tuple[list[Any], Column]:
    """Sorted symbols such as BP:LSE, and each row's code. `codes` index `suffixes`, or are -1."""
    suffixes = [*suffixes, None]
    count = len(suffixes)
    pairs, distinct = factorize(table.symbol_codes().astype(int) * count + codes % count)
    own = [""] if table.symbols == [DEFAULT_SYMBOL] else table.symbols
    names = [instrument(own[n // count], suffixes[n % count], vendor) for n in distinct]
    symbols, numbers = np.unique([name or DEFAULT_SYMBOL for name in names], return_inverse=True)
    return symbols.tolist(), numbers[pairs]
