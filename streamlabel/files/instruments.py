"""Finds the column that tells two instruments apart, where they share a symbol and a stamp."""

from collections.abc import Sequence

import numpy as np

from streamlabel.files.formats import open_grid
from streamlabel.files.layout import find_layout
from streamlabel.files.options import ReadOptions
from streamlabel.files.reader import naming_faults
from streamlabel.files.sources import Source
from streamlabel.tables.instruments import telling_column


def find_telling_column(
    source: Source, options: ReadOptions, lines: Sequence[int], known: Sequence[str]
) -> str | None:
    """The name of a column of text, not among `known`, in which these two lines differ."""
    with naming_faults(source):
        grid = open_grid(source, options)
        layout = find_layout(grid, options, source.name)
        assert layout
        places = [place for place in layout.unused() if layout.names[place] not in known]
        found: dict[int, list[str]] = {place: [] for place in places}
        for batch in layout.scan(places) if places else ():
            for row in np.flatnonzero(np.isin(batch.lines, lines)).tolist():
                for place in places:
                    found[place].append(str(batch.columns[place][row].as_py() or "").strip())
            if batch.lines[-1] >= max(lines):
                break
    return telling_column({layout.names[place]: pair for place, pair in found.items()})
