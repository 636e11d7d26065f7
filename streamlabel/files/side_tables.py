"""Opens the files that go with bars, of signals and of actions."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from streamlabel.files.formats import open_grid
from streamlabel.files.header import Layout, find_named_table
from streamlabel.files.options import ReadOptions
from streamlabel.files.reader import naming_faults
from streamlabel.files.sources import open_sources

T = TypeVar("T")


def read_side_tables(
    files: list[Path], read: Callable[[Layout], list[T]], names: Iterable[str] = ()
) -> list[T]:
    """All that `read` finds in each table. Its header may have these `names` beside a bar's."""
    found: list[T] = []
    with ExitStack() as cleanup:
        for source in open_sources(files, cleanup):
            with naming_faults(source):
                grid = open_grid(source, ReadOptions())
                source.unit = grid.unit
                if layout := find_named_table(grid, names):
                    found += read(layout)
    return found
