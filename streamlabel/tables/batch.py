"""`label`: all of a table's labels at once."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

import pandas as pd

from streamlabel.config import Config, Rules, resolve
from streamlabel.engine.batch import label_columns
from streamlabel.engine.columns import LabelColumns
from streamlabel.tables import hours, results
from streamlabel.tables.feature_function import FEATURE_BARS, FeatureFunction, NamesOrFunction
from streamlabel.tables.features import at_entry, of_signals
from streamlabel.tables.shapes import read_table
from streamlabel.tables.signals import read_signals, signal_columns
from streamlabel.tables.table import Table

if TYPE_CHECKING:
    from streamlabel.tables.frames import ArrowLike, Pandas


@overload
def label(
    bars: "Pandas",
    config: Config | None = None,
    *,
    columns: Iterable[str] | None = None,
    features: NamesOrFunction = None,
    feature_bars: int = FEATURE_BARS,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    symbol: str | None = None,
    signals: Any = None,
    unresolved: bool = False,
    complete: bool = False,
    threads: int | None = None,
    **settings: Unpack[Rules],
) -> pd.DataFrame: ...


@overload
def label(
    bars: "ArrowLike",
    config: Config | None = None,
    *,
    columns: Iterable[str] | None = None,
    features: NamesOrFunction = None,
    feature_bars: int = FEATURE_BARS,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    symbol: str | None = None,
    signals: Any = None,
    unresolved: bool = False,
    complete: bool = False,
    threads: int | None = None,
    **settings: Unpack[Rules],
) -> Any: ...


def label(
    bars: Any,
    config: Config | None = None,
    *,
    columns: Iterable[str] | None = None,
    features: NamesOrFunction = None,
    feature_bars: int = FEATURE_BARS,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    symbol: str | None = None,
    signals: Any = None,
    unresolved: bool = False,
    complete: bool = False,
    threads: int | None = None,
    **settings: Unpack[Rules],
) -> Any:
    """The triple-barrier labels of these bars, by symbol then start.

    Args:
        bars: a Series of closes, a frame of one symbol, a long frame with a symbol column or index
            level, a wide frame of closes, or yfinance's two-level columns. A pandas or Polars
            frame gives one of its own kind, and any other Arrow table or stream an Arrow table.
        config: the rules. `settings` are the same as keywords, and override it.
        columns: only symbol, start and these. `row` is the entry bar's position in `bars`.
        features: columns of `bars` that come back as they stood at entry. Or a function from one
            symbol's bars, as a pandas frame, to a frame of features with the same rows.
        feature_bars: a function's column is refused if it needs more bars, or looks ahead.
        fields: the column that holds a field, such as `{"close": "px"}`, or None if none does.
        adjust: whether to use adjusted prices, if `bars` has them.
        symbol: names bars that have no symbol.
        signals: a table with `time` and `side`, and optionally `symbol`, `profit`, `stop`,
            `horizon`, `profit_price`, `stop_price` and `cost`; or a Series of sides. Each enters
            on the first bar stamped at or after its time. Its other columns come back as features.
        unresolved: add a row, with a `reason`, for each window and signal that has no label.
        complete: keep only the entries whose whole horizon lies within the data.
        threads: by default the number of cores, for large inputs.

    Example:
        >>> import pandas as pd, streamlabel as sl
        >>> closes = pd.Series([100, 103, 100, 100.5], pd.date_range("2024-01-01", periods=4))
        >>> sl.label(closes, volatility=0.01, horizon=1, columns=["outcome", "label"])
          symbol      start  outcome  label
        0  asset 2024-01-01   profit      1
        1  asset 2024-01-02     stop     -1
        2  asset 2024-01-03  timeout      0
    """
    config = resolve(config, settings)
    function = FeatureFunction(features, feature_bars) if callable(features) else None
    features = [] if callable(features) else results.as_names(features)
    if columns is not None:
        columns = results.as_names(columns)
    table = read_table(bars, features, symbol, fields, adjust, whole=True)
    hours.check_bars(table, config)
    bets = None if signals is None else read_signals(signals)
    if bets is not None:
        config = config.replace(events="signal")
    if function is not None:
        features = function.add_to(table, config)
    choose_columns = partial(
        results.choose_columns,
        config,
        columns,
        [*features, *(bets.features if bets else ())],
        needs_known=table.has_deadlines or (bets is not None and bets.has_deadlines),
        has_costs="cost" in table.fields or (bets is not None and "cost" in bets.fields),
        has_signals=bets is not None,
        unresolved=unresolved,
    )
    shown = choose_columns()

    with_dicts = results.wants_feature_dicts(table.feature_dicts, columns)
    wanted = [name for name in shown if name != "reason"]
    if features or with_dicts:
        wanted.append("row")
    if bets and bets.features:
        wanted.append("signal_row")
    given = signal_columns(bets, table, config) if bets else None
    options = {"signals": given, "with_unresolved": unresolved, "only_complete": complete}
    labels = label_table(table, config, wanted, threads, **options)
    if labels.has_waited and columns is None and "known" not in shown:
        # Few tables need `known` for this reason, so the others are spared working it out.
        shown = choose_columns(needs_known=True)
        again = label_table(table, config, ["known"], threads, warns=False, **options)
        labels.fields["known"] = again.fields["known"]
        if labels.missing is not None and again.missing is not None:
            labels.missing["known"] = again.missing["known"]

    carried = at_entry(table, labels.fields["row"], with_dicts) if features or with_dicts else {}
    if bets and bets.features:
        carried.update(of_signals(bets, labels.fields["signal_row"], table.library))
    result = results.to_table(table, labels, shown, carried)
    if table.library == "pandas":
        result.attrs["rules"] = config.summary  # a learner keeps to them
    return result


def label_table(
    table: Table, config: Config, fields: list[str], threads: int | None = None, **more: Any
) -> LabelColumns:
    return table.run(config, lambda bars: label_columns(bars, config, fields, threads, **more))
