"""`check`: the findings of a whole table."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from streamlabel.config import Config, Rules, resolve
from streamlabel.findings.checker import Checker
from streamlabel.findings.kinds import Finding
from streamlabel.tables import hours, results
from streamlabel.tables.batch import label_table
from streamlabel.tables.shapes import read_table
from streamlabel.tables.signals import with_signals

_TYPES = {"cases": pa.int64(), "symbols": pa.list_(pa.string()), "prices": pa.list_(pa.float64())}


def check(
    bars: Any,
    config: Config | None = None,
    *,
    features: Iterable[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    symbol: str | None = None,
    signals: Any = None,
    **settings: Unpack[Rules],
) -> Any:
    """What looks odd in these bars under these rules: a row for each `kind` of finding.

    A row says what was `found`, its `effect` on the labels and the `remedy`. `cases` counts the
    bars, symbols or labels concerned. The lists `symbols`, `stamps` and `prices` name the first
    1,000. Bars that `label` refuses are refused here too.

    Args:
        bars, config, features, fields, adjust, symbol, signals, settings: as for `label`.

    Example:
        >>> import pandas as pd, streamlabel as sl
        >>> closes = pd.Series([100, 101, 1.02, 103], pd.date_range("2024-01-01", periods=4))
        >>> sl.check(closes, volatility=0.01)[["kind", "cases", "prices"]]
               kind  cases  prices
        0  misprint      1  [1.02]
    """
    config = resolve(config, settings)
    table = read_table(bars, results.as_names(features), symbol, fields, adjust, whole=True)
    hours.check_bars(table, config)
    bets, config = with_signals(signals, table, config)
    checker = Checker(config)
    checker.add_bars(table, bets)
    checker.add_labels(
        label_table(table, config, checker.fields, signals=bets, with_unresolved=True)
    )

    found = checker.findings()
    columns: dict[str, Any] = {
        name: [getattr(own, name) for own in found] for name in Finding._fields
    }
    clock = table.clock
    counts = [np.array(own, np.int64) // clock.tick for own in columns["stamps"]]
    if table.library == "pandas":
        columns["stamps"] = [pd.Index(clock.times(own)).tolist() for own in counts]
        return pd.DataFrame(columns)
    times = clock.arrow_times(np.concatenate([np.empty(0, np.int64), *counts]))
    columns["stamps"] = pa.ListArray.from_arrays(np.cumsum([0, *map(len, counts)]), times)
    columns["symbols"] = [list(map(str, own)) for own in columns["symbols"]]
    typed = {
        name: pa.array(own, _TYPES.get(name, pa.string()))
        for name, own in columns.items()
        if name != "stamps"
    }
    return results.in_library(table.library, columns | typed)
