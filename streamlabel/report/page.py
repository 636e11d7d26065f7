"""The report: one HTML file that holds its data, its code and its chart library."""

import html
import logging
import os
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from string import Template
from typing import Any, Unpack

import msgspec

from streamlabel import charts
from streamlabel.config import Config, Rules, resolve
from streamlabel.names import listed
from streamlabel.report.content import page_content
from streamlabel.report.labelled_prices import LabelledPrices, label_prices
from streamlabel.report.packing import pack_text
from streamlabel.saving import replace_file

_SCRIPTS = ("unpack.js", "search.js", "days.js", "panels.js", "tables.js", "address.js", "main.js")

log = logging.getLogger("streamlabel")


def write_report(
    bars: Any,
    path: str | os.PathLike[str],
    config: Config | None = None,
    *,
    title: str | None = None,
    focus: Any = None,
    symbol: str | None = None,
    features: Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    signals: Any = None,
    **settings: Unpack[Rules],
) -> Path:
    """Label the bars as `label` does, and write a page about the labels that works offline.

    Args:
        path: the page to write. It is returned.
        title: its heading; by default the symbol, or how many there are.
        focus: a time at which the chart opens, and near which it keeps every bar.
        bars, config, symbol, features, fields, adjust, signals, settings: as for `label`.
    """
    rules = resolve(config, settings)
    labelled = label_prices(bars, rules, symbol, fields, adjust, signals, features)
    options = {
        "symbol": symbol,
        "features": features,
        "fields": fields and dict(fields),
        "adjust": None if adjust else False,
    }
    labelled.source.options = {name: value for name, value in options.items() if value is not None}
    if signals is not None:
        labelled.source.signals = ""
    page = render(labelled, title, focus)
    replace_file(Path(path), page)
    return Path(path)


def render(labelled: LabelledPrices, title: str | None = None, focus: Any = None) -> bytes:
    library = charts.chart_library()
    symbols = labelled.prices.symbols
    if not len(labelled.prices.time):
        raise labelled.lacking("there are no bars to report on")
    title = title or (symbols[0] if len(symbols) == 1 else f"{len(symbols):,} symbols")
    title = title.encode(errors="replace").decode()  # a file's name need not be valid text
    stamp = None if focus is None else labelled.clock.stamp(focus)
    figures, columns = page_content(labelled, title, stamp)
    if outside := labelled.clock.outside(stamp, labelled.prices.time):
        log.warning("%s", outside)
    if (short := [own["name"] for own in figures["symbols"] if own["isShort"]]) and figures["all"]:
        log.warning("too few bars for volatility to warm up, and so no labels: %s", listed(short))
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
