"""The report: one HTML file that holds its data, its code and its chart library."""

import html
import os
from importlib import metadata
from pathlib import Path
from string import Template
from typing import Any

import msgspec
import pandas as pd

from streamlabel import charts
from streamlabel.config import Config, resolve
from streamlabel.errors import InputError
from streamlabel.report.content import page_content
from streamlabel.report.labelled_prices import Study, study_bars
from streamlabel.report.packing import pack_text
from streamlabel.saving import replace_file

_SCRIPTS = ("unpack.js", "search.js", "panels.js", "tables.js", "main.js")


def write_report(
    bars: "pd.DataFrame | pd.Series[Any]",
    path: str | os.PathLike[str],
    config: Config | None = None,
    *,
    title: str | None = None,
    focus: Any = None,
    symbol: str | None = None,
    **settings: Any,
) -> Path:
    """Label the bars as `label` does, and write a page about the labels that works offline.

    The page opens at the time `focus`, and keeps every bar near it however long the history is.
    """
    page = render(study_bars(bars, resolve(config, settings), symbol), title, focus)
    replace_file(Path(path), page)
    return Path(path)


def render(study: Study, title: str | None = None, focus: Any = None) -> bytes:
    library = charts.chart_library()
    symbols = study.prices.symbols
    if not len(study.prices.time):
        raise InputError("there are no bars to report on")
    title = title or (symbols[0] if len(symbols) == 1 else f"{len(symbols):,} symbols")
    title = title.encode(errors="replace").decode()  # a file's name need not be valid text
    stamp = None if focus is None else study.prices.stamp(focus)
    figures, columns = page_content(study, title, stamp)
    page = Template(charts.assets(__package__, "page.html")).substitute(
        title=html.escape(title),
        version=metadata.version("streamlabel"),
        style=charts.style(__package__),
        script=charts.script(__package__, *_SCRIPTS),
        library=pack_text(library),
        figures=pack_text(msgspec.json.encode(figures)),
        columns=msgspec.json.encode(columns).decode(),
    )
    return page.encode()
