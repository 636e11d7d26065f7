"""`label`: all of a frame's labels at once."""

from collections.abc import Iterable
from typing import Any, Unpack

import pandas as pd

from streamlabel.config import Config, Rules, resolve
from streamlabel.engine.batch import label_columns
from streamlabel.tables import results
from streamlabel.tables.features import bar_columns
from streamlabel.tables.shapes import read_table


def label(
    bars: "pd.DataFrame | pd.Series[Any]",
    config: Config | None = None,
    *,
    columns: Iterable[str] | None = None,
    features: Iterable[str] | None = None,
    symbol: str | None = None,
    threads: int | None = None,
    **settings: Unpack[Rules],
) -> pd.DataFrame:
    """The triple-barrier labels of these bars, by symbol then start.

    `bars` is a Series of closes, a frame of one symbol, a long frame with a symbol column or index
    level, a wide frame of closes, or yfinance's two-level columns. `settings` are a `Config`'s.

    `columns` limits the result to symbol, start and these. `features` names columns of `bars` that
    come back as they stood at entry. `symbol` names bars that have none. `threads` defaults to the
    number of cores, for large inputs. A window that the data does not resolve has no row.
    """
    config, feature_names = resolve(config, settings), results.as_names(features)
    columns = None if columns is None else results.as_names(columns)
    shown = results.choose_columns(config, columns, feature_names)
    table = read_table(bars, feature_names, symbol)
    with_dicts = results.wants_feature_dicts(table.feature_dicts, columns)
    fields = [*shown, "row"] if feature_names or with_dicts else shown
    labels = label_columns(bar_columns(table, config), config, fields, threads)
    found = labels.fields
    result = {"symbol": results.symbol_column(table.symbols, labels.codes)}
    times = table.clock.times if labels.tick == table.clock.tick else table.clock.from_nanoseconds
    for name in shown:
        result[name] = times(found[name]) if name in ("start", "end") else found[name]
    result.update({name: values.take(found["row"]) for name, values in table.features.items()})
    if with_dicts:
        result["features"] = results.feature_dicts(table.feature_dicts, found["row"])
    return results.to_frame(result)
