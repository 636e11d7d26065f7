"""The price paths that windows are drawn on, as the engine sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.batch import admitted, bar_values, label_columns
from streamlabel.engine.columns import BarColumns, Column, has_quoted, mean_prices
from streamlabel.schema import LABEL, OUTCOMES, Label, Window

#: The `deadline` of a window that has no vertical barrier, or none whose bar we know.
NO_DEADLINE = -1
LEVELS = ("entry", "exit", "upper", "lower")
PRICES = ("open", "high", "low", "close")
#: By a window's side, the quote on which its barriers are tested.
TESTED_ON = {1: "bid", -1: "ask"}
#: The fields of a bar that say whether it opens a window, and where its price barriers stand.
_BET = ("side", "profit", "stop", "profit_price", "stop_price", "volatility")


@dataclass
class Paths:
    """The bars that count, by symbol then time, restated for the splits and dividends since."""

    symbols: list[str]
    #: Symbol s has the rows from `bounds[s]` up to `bounds[s + 1]`.
    bounds: Column
    #: Where each row stood among the bars that were given.
    source_rows: Column
    time: Column
    open: Column
    high: Column
    low: Column
    close: Column
    #: If any was restated, each row's prices have been multiplied and then shifted by these.
    adjustment: tuple[Column, Column] | None = field(default=None, repr=False)
    #: With it, the multipliers of all bars, counted or not, and each row's place among those.
    all_scales: tuple[Column, Column] | None = field(default=None, repr=False)
    #: With quotes, the prices above are means, and these are the `PRICES` of "bid" and "ask".
    quotes: dict[str, dict[str, Column]] = field(default_factory=dict, repr=False)

    def spans(self) -> Iterator[slice]:
        return (slice(*pair) for pair in pairwise(self.bounds.tolist()))

    def has_ranges(self, rows: slice) -> bool:
        return bool((self.high[rows] > self.low[rows]).any())

    def has_quotes(self, rows: slice) -> bool:
        return bool((self.tested(1).close[rows] != self.tested(-1).close[rows]).any())

    def tested(self, side: int) -> "Paths":
        """The prices that end a window of this side, and at which one of the other side enters."""
        prices: dict[str, Any] = self.quotes.get(TESTED_ON[side], {})
        return replace(self, **prices)

    def columns(self) -> dict[str, Column]:
        """All the prices, under the names of a bar's fields."""
        quotes = {f"{q}_{name}": own[name] for q, own in self.quotes.items() for name in PRICES}
        return {name: getattr(self, name) for name in PRICES} | quotes

    def adjusted(self, prices: Column, rows: Column | slice) -> Column:
        """Prices as they were quoted at `rows`, restated as the paths are."""
        if self.adjustment is None:
            return prices
        scale, shift = self.adjustment
        return np.asarray(prices * scale[rows] + shift[rows])

    def rows_of(self, source_rows: Column) -> Column:
        """The rows here of these rows of the given bars. -1 stays."""
        places = np.full(self.source_rows.max(initial=0) + 2, -1)
        places[self.source_rows] = np.arange(len(self.source_rows))
        return np.asarray(places[source_rows])

    def rows_at(self, codes: Column, stamps: Column) -> Column:
        """For each symbol code and stamp, the symbol's first row at or after the stamp."""
        order = np.argsort(codes, kind="stable")
        edges = np.searchsorted(codes[order], np.arange(len(self.bounds)))
        rows = np.empty(len(codes), np.int64)
        for span, (first, last) in zip(self.spans(), pairwise(edges.tolist()), strict=True):
            own = order[first:last]
            rows[own] = span.start + np.searchsorted(self.time[span], stamps[own])
        return rows


def trace_paths(bars: BarColumns, config: Config) -> Paths:
    """From bars whose times are nanoseconds. Raises BarError."""
    values = bar_values(bars, config)
    in_session = ~np.isnan(values.fields["open"])
    left_out = np.flatnonzero(~in_session)
    kept = in_session if len(left_out) else slice(None)  # which copies nothing
    rows = values.rows[kept]
    paths = Paths(
        symbols=[str(symbol) for symbol in bars.symbols],
        bounds=values.bounds - np.searchsorted(left_out, values.bounds),
        source_rows=rows,
        time=bars.fields["time"][rows],
        open=values.fields["open"][kept],
        high=values.fields["high"][kept],
        low=values.fields["low"][kept],
        close=mean_prices(bars.fields, "close")[rows],
    )
    factor = values.fields["factor"]
    cash = values.fields["shift"]
    if (factor != 1).any() or cash.any():
        scale, shift = _since(factor, cash, values.bounds)
        paths.adjustment = scale[in_session], shift[in_session]
        paths.all_scales = scale, np.append(np.flatnonzero(in_session), len(scale) - 1)
        for name in PRICES:
            setattr(paths, name, paths.adjusted(getattr(paths, name), slice(None)))
    if has_quoted(bars.fields):
        given = {name: own[rows] for name, own in bars.fields.items()}
        paths.quotes = {q: _trace_quote(paths, given, q, config) for q in TESTED_ON.values()}
    return paths


def _trace_quote(
    paths: Paths, given: dict[str, Column], quote: str, config: Config
) -> dict[str, Column]:
    """One side's prices. Where it lacks one, the bar's own stands in, moved to that side."""
    mean = mean_prices(given, "close")
    is_quoted = ~np.isnan(given["bid_close"] + given["ask_close"])
    close = np.where(is_quoted, given[f"{quote}_close"], mean)
    prices = {}
    for name in PRICES:
        own = np.where(is_quoted, given.get(f"{quote}_{name}", np.nan), np.nan)
        moved = mean_prices(given, name)
        if config.returns == "difference":
            moved = moved + (close - mean)
        else:
            moved = moved * np.divide(close, mean, out=np.ones(len(mean)), where=mean != 0)
        own = np.where(np.isnan(own), moved, own)
        prices[name] = paths.adjusted(own, slice(None))
    codes = np.repeat(np.arange(len(paths.symbols)), np.diff(paths.bounds))
    bars = BarColumns(paths.symbols, codes, {"time": np.arange(len(codes)), **prices})
    completed = bar_values(bars, Config(returns="difference", volatility=1.0)).fields
    return prices | {name: completed[name] for name in ("open", "high", "low")}


def _since(factor: Column, cash: Column, bounds: Column) -> tuple[Column, Column]:
    """For each bar, the restatements of its symbol's later bars taken together."""
    scale = np.ones_like(factor)
    shift = np.zeros_like(factor)
    for first, stop in pairwise(bounds.tolist()):
        if stop - first > 1:
            later = slice(first + 1, stop)
            earlier = slice(first, stop - 1)
            scale[earlier] = np.cumprod(factor[later][::-1])[::-1]
            shift[earlier] = -np.cumsum((cash[later] * scale[later])[::-1])[::-1]
    return scale, shift


def deadlines(found: Column, first: Column, config: Config) -> Column:
    """The rows that the engine has `found` and, for a horizon in bars, those past the data."""
    counts_bars = not (config.has_deadlines or config.every)
    if counts_bars and isinstance(config.horizon, int) and config.horizon:
        return np.where(found == NO_DEADLINE, first + config.horizon, found)
    return found


def as_columns(records: Sequence[Label | Window]) -> dict[str, Column]:
    """A label's fields that are numbers. An open window has the outcome that follows the others."""
    columns = {}
    for name, described in LABEL.items():
        if described.kind == "outcome":
            ends = (getattr(record, name, None) for record in records)
            codes = [OUTCOMES.index(end) if end else len(OUTCOMES) for end in ends]
            columns[name] = np.array(codes, np.int8)
        elif described.kind == "number":
            columns[name] = np.array([getattr(record, name, None) for record in records], float)
        elif described.kind != "other":
            values = [getattr(record, name, None) or 0 for record in records]
            columns[name] = np.array(values, described.dtype)
    return columns


def place_logged(labels: dict[str, Column], bars: BarColumns, config: Config) -> Paths:
    """Trace a service's bars, and give its labels `first`, `last`, `deadline` and `complete`.

    The labels' levels are restated as the paths are. Their stamps must be among the bars'.
    """
    # The service's volatility and signals are not at hand, so here every bar opens a window.
    rules = config.replace(
        volatility=0.01,
        min_volatility=0,
        events="every_bar",
        entry="close",
        indicators=(),
        weights=False,
    )
    given = bars.fields
    bars, rows = _without_bets(bars, rules)
    paths = trace_paths(bars, rules)
    first, last = _first_and_last(paths, labels, config)

    wanted = ("row", "deadline_row", "complete")
    windows = label_columns(
        bars, rules, wanted, with_unresolved=True, on_no_labels=lambda cause: None
    ).fields
    opened = paths.rows_of(windows["row"])
    found = np.full(len(paths.time), NO_DEADLINE)
    found[opened] = paths.rows_of(windows["deadline_row"])
    complete = np.full(len(paths.time), False)
    complete[opened] = windows["complete"] | (not (config.horizon or config.exits_at_close))

    due = found[first] if "horizon" in bars.fields else deadlines(found[first], first, config)
    if config.takes_signals:  # any may have had a horizon of its own
        due[:] = NO_DEADLINE
    labels["first"] = first
    labels["last"] = last
    labels["deadline"] = np.where(labels["outcome"] == OUTCOMES.index("timeout"), last, due)
    labels["complete"] = complete[first]
    for name in LEVELS:
        labels[name] = paths.adjusted(labels[name], last)
    if config.trail:
        entry_rows = rows[paths.source_rows[first]]
        own = {name: given[name][entry_rows] for name in given.keys() & {"stop", "stop_price"}}
        labels["stop_distance"] = _stop_distances(labels, own, paths, config)
    return paths


def _stop_distances(
    labels: dict[str, Column], own: dict[str, Column], paths: Paths, config: Config
) -> Column:
    """How far from the entry each trailing stop began. `own` has its bar's own terms."""
    absent = np.full(len(labels["ret"]), np.nan)
    width = np.nan_to_num(own.get("stop", absent), nan=config.stop) * labels["volatility"]
    if config.takes_signals:
        # Their own widths are not kept. But a score is the return over a width, unless it is ±1.
        score = labels["score"]
        has_profit = np.isfinite(np.where(labels["side"] > 0, labels["upper"], labels["lower"]))
        tells = (score != 0) & (abs(score) < 1) & ((score < 0) | ~has_profit)
        np.divide(labels["ret"], score, out=width, where=tells)
    if config.returns == "log":
        width = abs(np.expm1(-labels["side"] * width))
    by_width = width if config.returns == "difference" else width * labels["entry"]
    by_price = abs(labels["entry"] - paths.adjusted(own.get("stop_price", absent), labels["first"]))
    return np.where(np.isnan(by_price), by_width, by_price)


def _without_bets(bars: BarColumns, config: Config) -> tuple[BarColumns, Column]:
    """Also without the few that only a stream can take, such as those before a stray stamp.

    Returns their rows too.
    """
    fields = {name: values for name, values in bars.fields.items() if name not in _BET}
    rows, bounds = admitted(BarColumns(bars.symbols, bars.codes, fields), config, refused=[])
    codes = np.repeat(np.arange(len(bars.symbols)), np.diff(bounds))
    kept = {name: values[rows] for name, values in fields.items()}
    return BarColumns(bars.symbols, codes, kept), rows


def _first_and_last(
    paths: Paths, labels: dict[str, Column], config: Config
) -> tuple[Column, Column]:
    """Each label's rows, from its stamps. Where bars share one, its length and entry tell which."""
    codes = labels["symbol"]
    final_rows = paths.bounds[codes + 1] - 1
    first = np.minimum(paths.rows_at(codes, labels["start"]), final_rows)
    last = np.minimum(paths.rows_at(codes, labels["end"]), final_rows)
    bids, asks = (
        own.close if config.entry == "close" else np.roll(own.open, -1)
        for own in (paths.tested(1), paths.tested(-1))
    )

    own = np.arange(len(codes))
    rows = np.maximum(first, last - labels["bars"])
    while len(own):
        ends = np.minimum(rows + labels["bars"][own], final_rows[own])
        fits = ends - rows == labels["bars"][own]
        own, rows, ends = own[fits], rows[fits], ends[fits]
        fits = (paths.time[rows] == labels["start"][own]) & (paths.time[ends] == labels["end"][own])
        entry = paths.adjusted(labels["entry"][own], ends)
        offered = np.where(labels["side"][own] > 0, asks[rows], bids[rows])
        is_it = fits & np.isclose(offered, entry, rtol=1e-9, atol=0)
        first[own[is_it]] = rows[is_it]
        last[own[is_it]] = ends[is_it]
        own = own[fits & ~is_it]
        rows = rows[fits & ~is_it] + 1
    return first, last


def box_columns(labels: dict[str, Column], first_row: int) -> dict[str, Column]:
    """Where the pages' scripts draw each window, in bars from the row `first_row`."""
    first = labels["first"]
    deadline = labels["deadline"]
    return {
        "bar": first - first_row,
        "length": labels["last"] - first,
        "horizon": np.where(deadline == NO_DEADLINE, 0, deadline - first),
        **{n: labels[n] for n in ("bars", "outcome", "label", "side", "ambiguous", "gapped")},
        **{name: labels[name] for name in labels.keys() & {"stop_distance"}},
    }
