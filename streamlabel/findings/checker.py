"""Gathers findings from bars and their labels, whole or a part at a time, in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.arrange import admit, group, in_nanoseconds
from streamlabel.engine.columns import BarColumns, Column, LabelColumns, has_quoted
from streamlabel.engine.workspace import encode_rules
from streamlabel.findings.kinds import KINDS, Finding
from streamlabel.findings.outcomes import OutcomeCounts
from streamlabel.findings.prices import NO_WINDOWS, REACH, odd_bars
from streamlabel.findings.times_of_day import QuietHours, are_regular, misfit
from streamlabel.kernel.rules.clock import LONG_PAUSE_DAYS
from streamlabel.splits import NIGHT
from streamlabel.tables import hours
from streamlabel.tables.steps import are_stocks
from streamlabel.tables.table import Table
from streamlabel.times import DAY, HOUR

MOST_CASES = 1000
#: Rows at a time. With more, each temporary column is fresh memory, whose page faults are slow.
_BLOCK = 2**15


class Checker:
    """Give it each table's bars before they are labelled, and then their labels."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._verdict_rules = config.replace(**NO_WINDOWS)
        self._counts: Counter[str] = Counter()
        self._cases: dict[str, list[tuple[Any, int, float]]] = defaultdict(list)
        #: The kinds that hold for the table as a whole, and the figures that their words need.
        self._figures: dict[str, dict[str, Any]] = {}
        #: Each symbol's first stamp, number of bars, and last stamp and close; None if it is final.
        self._spans: dict[Any, tuple[int, int, int, float | None]] = {}
        #: The last bars of a symbol that comes in pieces, and whether its prices are raw.
        self._tail: tuple[BarColumns, Column] | None = None
        self._is_dated = True
        #: For each symbol, its crossed quotes less those that are not, and the first crossed bid.
        self._crossed: Counter[Any] = Counter()
        self._first_crossed: dict[Any, tuple[Any, int, float]] = {}
        #: How far the nearest of the far prints lies from its closes.
        self._least_factor = np.inf
        self._quiet_hours = QuietHours()
        self._outcomes = OutcomeCounts(config)
        #: The fields that `add_labels` reads.
        self.fields = self._outcomes.fields

    def add_bars(
        self, table: Table, bets: BarColumns | None = None, is_piece: bool = False
    ) -> None:
        """Whole symbols, or one symbol's next piece, and their signals. Raises as `label` does."""
        zeros = np.flatnonzero(table.fields["close"] == 0)
        bars = table.run(self._config, partial(self._in_order, is_piece))
        self._is_dated = table.clock.unit is not None
        if not len(bars):
            return
        if not self._spans:
            self._figures |= misfit(table, self._config)
        self._note_outside_session(bars)
        self._quiet_hours.add(bars)
        self._note_spans(bars)
        if has_quoted(bars.fields):
            self._note_crossed(bars)
        if (table.is_adjusted or table.was_adjusted) and self._config.returns == "difference":
            self._figures["adjusted_differences"] = {}
        for row in zeros[np.isnan(table.fields["close"][zeros])].tolist():
            symbol = table.symbols[row // table.height if table.codes is None else table.codes[row]]
            stamp = int(table.time[row]) * table.clock.tick
            if symbol in self._spans and stamp > self._spans[symbol][2]:
                self._spans[symbol] = (*self._spans[symbol][:2], stamp, 0.0)
        for terms in filter(None, (bars, bets)):
            self._check_widths(bars, terms)
            self._outcomes.has_own_horizons |= "horizon" in terms.fields

        raw = np.full(len(bars.symbols), "possible_split" in bars.fields)
        if table.naming.raw_stocks:
            raw = are_stocks(bars.symbols, table.naming.raw_stocks)
        raw &= "split" not in bars.fields
        done = 0
        if self._tail and is_piece and self._tail[0].symbols == bars.symbols:
            earlier = self._tail[0].fields
            done = max(len(self._tail[0]) - REACH, 0)
            fields = {name: np.append(earlier[name], own) for name, own in bars.fields.items()}
            bars = BarColumns(bars.symbols, np.zeros(len(fields["time"]), np.int64), fields)
            self._tail = None
        self._finish_pieces()
        self._check_bars(bars, raw, done, len(bars) - REACH * is_piece)
        if is_piece:
            self._tail = _last_bars(bars), raw

    def _in_order(self, is_piece: bool, bars: BarColumns) -> BarColumns:
        bars = in_nanoseconds(bars)
        if is_piece:  # it is in order, and may be too short to tell what shared stamps mean
            bars = replace(bars, fields=bars.fields | {"seq": np.arange(len(bars))})
        chunk = admit(encode_rules(self._config), bars)
        codes = np.repeat(np.arange(chunk.symbols), np.diff(chunk.bounds))
        return BarColumns(bars.symbols, codes, {name: chunk.in_order(name) for name in bars.fields})

    def _finish_pieces(self) -> None:
        if self._tail:
            bars, raw = self._tail
            self._tail = None
            self._check_bars(bars, raw, len(bars) - REACH, len(bars))

    def _check_bars(self, bars: BarColumns, raw: Column, first: int, last: int) -> None:
        """Note the cases in the rows from `first` up to `last`."""
        assert bars.codes is not None
        steps = np.diff(bars.fields["time"])
        rows = np.flatnonzero(steps >= NIGHT)
        rows = rows[bars.codes[rows] == bars.codes[rows + 1]]
        if raw[bars.codes[rows]].any():
            self._figures["raw_prices"] = {}
        nights = rows[steps[rows] < DAY - HOUR] + 1
        self._note("no_session", bars, nights[(first <= nights) & (nights < last)])
        # Blocks stay in the cache, but only a symbol's whole past tells whether a pause is long.
        size = len(bars) if steps[rows].max(initial=0) > LONG_PAUSE_DAYS * DAY else _BLOCK
        for start in range(first, last, size):
            end = min(start + size, last)
            own = slice(max(start - REACH, 0), end + REACH)
            codes = bars.codes[own]
            symbols = slice(codes[0], codes[-1] + 1)
            fields = {name: values[own] for name, values in bars.fields.items()}
            block = BarColumns(bars.symbols[symbols], codes - codes[0], fields)
            with np.errstate(all="ignore"):
                for kind, rows, prices, factors in odd_bars(
                    block, self._verdict_rules, raw[symbols]
                ):
                    is_own = (start <= rows + own.start) & (rows + own.start < end)
                    self._note(kind, block, rows[is_own], prices[is_own])
                    if factors is not None:
                        self._least_factor = factors[is_own].min(initial=self._least_factor)

    def _note(
        self, kind: str, bars: BarColumns, rows: Column, prices: Column | None = None
    ) -> None:
        """With these prices, or else the rows' closes."""
        assert bars.codes is not None
        self._counts[kind] += len(rows)
        rows = rows[: MOST_CASES - len(self._cases[kind])]
        prices = bars.fields["close"][rows] if prices is None else prices[: len(rows)]
        symbols = [bars.symbols[code] for code in bars.codes[rows]]
        stamps = bars.fields["time"][rows].tolist()
        self._cases[kind] += zip(symbols, stamps, prices.tolist(), strict=True)

    def _note_outside_session(self, bars: BarColumns) -> None:
        for kind in self._figures.keys() & {"time_zone", "stamped"}:
            outside = hours.are_outside(
                bars.fields["time"], str(self._config.session), self._config.stamped
            )
            self._note(kind, bars, np.flatnonzero(outside))

    def _note_spans(self, bars: BarColumns) -> None:
        fields = bars.fields
        for symbol, rows in _by_symbol(bars):
            first, count, *_ = self._spans.get(symbol, (int(fields["time"][rows.start]), 0))
            last = rows.stop - 1
            close = (
                None if "final" in fields and fields["final"][last] > 0 else fields["close"][last]
            )
            self._spans[symbol] = (
                first,
                count + last + 1 - rows.start,
                int(fields["time"][last]),
                close,
            )

    def _note_crossed(self, bars: BarColumns) -> None:
        for symbol, rows in _by_symbol(bars):
            time, bid, ask = (bars.fields[n][rows] for n in ("time", "bid_close", "ask_close"))
            is_crossed = bid > ask
            self._crossed[symbol] += int(is_crossed.sum() - (bid < ask).sum())
            if is_crossed[row := is_crossed.argmax()]:
                self._first_crossed.setdefault(symbol, (symbol, int(time[row]), float(bid[row])))

    def _check_widths(self, bars: BarColumns, terms: BarColumns) -> None:
        """`terms` are the bars themselves, or signals, each of which meets its next bar's close."""
        names = [name for name in ("profit", "stop") if name in terms.fields]
        if not names:
            return
        terms = in_nanoseconds(terms)
        entries = np.arange(len(bars)) if terms is bars else _entries(bars, terms)
        for name in names:
            given = np.flatnonzero((terms.fields[name] > 0) & (entries >= 0))
            given = given[np.argsort(entries[given], kind="stable")]
            width = terms.fields[name][given]
            # A round number such as 2.5 is a width, even on a stock that costs as much.
            is_round = (width < 10) & (width % 0.25 == 0)
            is_near = np.abs(width / bars.fields["close"][entries[given]] - 1) < 0.25
            self._counts[f"own {name}"] += len(given)
            rows = entries[given[is_near & ~is_round]]
            self._note(f"{name} near the price", bars, rows)

    def add_labels(self, labels: LabelColumns) -> None:
        """They may be among rows that are none, and need `fields`."""
        self._outcomes.add(labels)

    def findings(self) -> list[Finding]:
        self._finish_pieces()
        counts, cases = self._counts.copy(), self._cases.copy()
        found = self._figures.copy()
        for kind, count, figures in self._outcomes.findings():
            counts[kind], found[kind] = count, figures
        if not self._config.session and self._has_nights():
            found["no_session"] = {"quiet": self._quiet_hours.words()}
        cases["early_end"], cases["zero_end"] = self._ends()
        cases["swapped_quotes"] = [self._first_crossed[symbol] for symbol in +self._crossed]
        for kind in ("early_end", "zero_end", "swapped_quotes"):
            counts[kind] = len(cases[kind])
        if cases["far_print"]:
            found["far_print"] = {
                "factor": max(np.ceil(1000 * self._least_factor) - 1, 1001) / 1000
            }
        for name in ("profit", "stop"):
            if 2 * counts[f"{name} near the price"] > counts[f"own {name}"]:
                counts["widths_are_prices"] = counts[f"{name} near the price"]
                cases["widths_are_prices"] = cases[f"{name} near the price"]

        findings = []
        for kind, words in KINDS.items():
            if kind in found or (cases[kind] and kind != "no_session"):
                figures = {"misprint": self._config.misprint, **found.get(kind, {})}
                columns = [[case[place] for case in cases[kind][:MOST_CASES]] for place in range(3)]
                texts = [text.format(**figures) for text in words]
                findings.append(Finding._make([kind, counts[kind], *columns, *texts]))
        return findings

    def texts(self) -> list[str]:
        return [finding.text(self._is_dated) for finding in self.findings()]

    def _ends(self) -> tuple[list[Any], list[Any]]:
        """The symbols that end over a week and ten of their mean steps early; those at 0."""
        end = max((last for _, _, last, _ in self._spans.values()), default=0)
        early, at_zero = [], []
        for symbol, (first, count, last, close) in self._spans.items():
            margin = max(10 * (last - first) // max(count - 1, 1), 7 * DAY * self._is_dated)
            if close == 0 and self._config.returns != "difference":
                at_zero.append((symbol, last, 0.0))
            elif close is not None and end - last > margin:
                early.append((symbol, last, float(close)))
        return early, at_zero

    def _has_nights(self) -> bool:
        spans = self._spans.values()
        days = sum(last - first for first, _, last, _ in spans) / DAY
        bars = sum(count for _, count, _, _ in spans)
        mornings = (stamp for _, stamp, _ in self._cases["no_session"])
        return days < 3 * self._counts["no_session"] < bars and are_regular(mornings)


def _last_bars(bars: BarColumns) -> BarColumns:
    """Those that the next piece's rules look back to, and those that look ahead to it.

    A copy of the first stands before them by the longest step so far, which a pause is judged by.
    """
    first = max(len(bars) - 2 * REACH, 0)
    rows = np.array([first] * bool(first) + [*range(first, len(bars))])
    fields = {name: own[rows] for name, own in bars.fields.items()}
    fields["time"][0] -= np.diff(bars.fields["time"][: first + 1]).max(initial=0)
    return BarColumns(bars.symbols, np.zeros(len(rows), np.int64), fields)


def _by_symbol(bars: BarColumns) -> Iterator[tuple[Any, slice]]:
    assert bars.codes is not None
    bounds = np.searchsorted(bars.codes, np.arange(len(bars.symbols) + 1)).tolist()
    for symbol, first, last in zip(bars.symbols, bounds, bounds[1:], strict=False):
        if first < last:
            yield symbol, slice(first, last)


def _entries(bars: BarColumns, signals: BarColumns) -> Column:
    """The row of each signal's next bar, or -1 if the signal lies outside its symbol's bars."""
    entries = np.full(len(signals), -1)
    grouped = group(signals)
    codes = {str(symbol): code for code, symbol in enumerate(signals.symbols)}
    for symbol, rows in _by_symbol(bars):
        if (code := codes.get(str(symbol))) is not None:
            own = grouped.rows(np.arange(*grouped.bounds[code : code + 2]))
            time, due = bars.fields["time"][rows], signals.fields["time"][own]
            is_within = (time[0] <= due) & (due <= time[-1])
            entries[own[is_within]] = rows.start + time.searchsorted(due[is_within])
    return entries
