"""`Labeler`: the streaming engine, with DataFrames in and out."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from streamlabel.engine.chunk import Chunk, Labelled, run, screen
from streamlabel.engine.columns import Column
from streamlabel.engine.features import LATEST_BAR
from streamlabel.engine.streaming import Engine
from streamlabel.engine.symbols import as_key
from streamlabel.engine.workspace import encode_rules
from streamlabel.errors import BarError, ConfigError
from streamlabel.kernel import layout
from streamlabel.kernel.rules import admission
from streamlabel.schema import WEIGHT_COLUMNS, Window
from streamlabel.tables import arrange, results
from streamlabel.tables.clock import Clock
from streamlabel.tables.features import GivenFeatures
from streamlabel.tables.shapes import Table, read_table

_TERMS = ("side", "entry", "upper", "lower", "volatility")
_SHARING = {"within": (True, False), "across": (True, True), "never": (False, False)}


class Labeler(Engine):
    """Labels bars as they arrive, one at a time or in chunks. Takes a `Config` or its settings."""

    _clock = Clock()

    def update_many(
        self,
        bars: "pd.DataFrame | pd.Series[Any]",
        *,
        columns: Iterable[str] | None = None,
        features: Iterable[str] | None = None,
        symbol: str | None = None,
        repeated_stamps: Literal["within", "across", "never"] = "within",
        refused: list[BarError] | None = None,
    ) -> pd.DataFrame:
        """Take a chunk of bars, and return the labels that it resolved, in order of resolution.

        The first four arguments are those of `label`. Rows that differ but share a stamp, and have
        no `seq`, count as consecutive bars `"within"` a chunk, `"across"` chunks too, or `"never"`.

        A bad bar raises `BarError`, and nothing has changed. If `refused` is a list, the errors are
        appended to it instead and the good bars count.
        """
        names = results.as_names(features)
        columns = None if columns is None else results.as_names(columns)
        shown = results.choose_columns(self._config, columns, names)
        if not self._config.weights and any(name in shown for name in WEIGHT_COLUMNS):
            raise ConfigError("columns: weights need a Labeler made with weights=True")
        if repeated_stamps not in _SHARING:
            raise ConfigError(f"repeated_stamps: must be one of {', '.join(_SHARING)}")
        table = read_table(bars, names, symbol)
        keys = list(map(as_key, table.symbols))
        chunk = self._accepted(table, keys, _SHARING[repeated_stamps], refused)
        with_dicts = results.wants_feature_dicts(table.fields, columns)
        given = GivenFeatures(table, chunk)

        fields = {*shown, "position", "bars"}
        if given or self._frozen or "seq" in chunk.columns or self._config.max_idle:
            fields.update(("outcome", "nth", *_TERMS))
        labelled = self._advance(chunk, keys, fields)
        self._clock = table.clock
        found, codes = labelled.columns, results.symbol_codes(labelled.counts)
        entered = found["position"] - found["bars"]
        earlier = entered < chunk.bounds[codes]
        held = self._release_features(keys, found, codes, earlier)
        self._hold_features(keys, chunk, given)

        order = _by_resolution(chunk, found["position"], earlier)
        if labelled.censored:
            censored = found["outcome"][order] >= layout.GAP
            rows, order = order[censored], order[~censored]
            dicts = given.dicts(entered[rows], earlier[rows], held[rows])
            self._report_censored(_censored(keys, found, codes, rows, dicts))
        result = {"symbol": results.symbol_column(table.symbols, codes[order])}
        for name in shown:
            values = found[name][order]
            result[name] = (
                self._clock.from_nanoseconds(values) if name in ("start", "end") else values
            )
        if names or with_dicts:
            where = entered[order], earlier[order], held[order]
            result.update(given.columns(*where))
            if with_dicts:
                result["features"] = given.dicts(*where)
        return results.to_frame(result)

    def open_windows(self) -> pd.DataFrame:
        """The windows without a label yet, by symbol then start. `bars` counts those since entry.

        Times are in the zone of the last chunk, or else in UTC.
        """
        windows = self.windows()
        kinds = {"start": np.int64, "bars": np.int64, "side": np.int8}
        frame: dict[str, Any] = {"symbol": pd.Categorical([window.symbol for window in windows])}
        for name in ("start", "bars", *_TERMS):
            values = np.array([getattr(w, name) for w in windows], kinds.get(name, np.float64))
            frame[name] = self._clock.from_nanoseconds(values) if name == "start" else values
        return pd.DataFrame(frame)

    def _accepted(
        self,
        table: Table,
        keys: list[str],
        sharing: tuple[bool, bool],
        refused: list[BarError] | None,
    ) -> Chunk:
        """The table's bars that count. Changes nothing."""
        time = table.clock.to_nanoseconds(table.time)
        chunk = arrange.tidy(arrange.to_chunk(table, self._config, time, 1))
        states = np.array([self._addresses.get(key, 0) for key in keys], np.int64)
        verdicts = screen(encode_rules(self._config), chunk, states, *sharing)
        errors = []
        if verdicts.any():
            errors = arrange.refusals(table, chunk, verdicts, most=1 if refused is None else None)
            if errors and refused is None:
                raise errors[0]
            chunk = chunk.keep(verdicts == admission.ACCEPTED)
        # A short chunk of dollar bars may well fall within one busy second.
        arrange.refuse_if_most_stamps_repeat(chunk, fewest=50)
        if refused is not None:
            refused += errors
        return chunk

    def _advance(self, chunk: Chunk, keys: list[str], fields: Iterable[str]) -> Labelled:
        busy = np.flatnonzero(np.diff(chunk.bounds))
        states = np.zeros(len(keys), np.int64)
        states[busy] = [self._addresses.get(keys[s]) or self._add(keys[s]) for s in busy.tolist()]
        rules = encode_rules(self._config)
        with self._lock:
            labelled = run(rules, chunk, fields, screened=True, states=states, tally=self._tally)
        assert labelled is not None
        return labelled

    def _release_features(
        self, keys: list[str], found: dict[str, Column], codes: Column, earlier: Column
    ) -> Column:
        """The features that were held for the rows whose windows opened before this chunk."""
        held = np.empty(len(codes), object)
        if self._frozen:
            rows = np.flatnonzero(earlier)
            places = zip(found["start"][rows].tolist(), found["nth"][rows].tolist(), strict=True)
            held[rows] = [
                self._frozen.get(keys[code], {}).pop(place, None)
                for code, place in zip(codes[rows].tolist(), places, strict=True)
            ]
        return held

    def _hold_features(self, keys: list[str], chunk: Chunk, given: GivenFeatures) -> None:
        """Keep the features of this chunk's windows that are still open."""
        if not (given or self._frozen):
            return
        owners, positions = [], []
        for code in np.flatnonzero(np.diff(chunk.bounds)).tolist():
            first, last = chunk.bounds[code : code + 2].tolist()
            frozen = self._frozen.setdefault(keys[code], {})
            frozen.pop(LATEST_BAR, None)
            if not given:
                continue
            windows = self._packer.windows(self._addresses[keys[code]])
            entered = windows["number"] - self._states[keys[code]]["bars"] + last
            places = windows[["start", "nth"]][entered >= first].tolist()
            positions += entered[entered >= first].tolist()
            if self._config.events == "signal":
                places.append(LATEST_BAR)
                positions.append(last - 1)
            owners += [(frozen, place) for place in places]
        for (frozen, place), features in zip(
            owners, given.at(np.array(positions, np.int64)), strict=True
        ):
            if features is not None:
                frozen[place] = features


def _by_resolution(chunk: Chunk, position: Column, earlier: Column) -> Column:
    """The order of the labels: by the time and row of the bar that resolved them, then by start."""
    time = chunk.columns["time"]
    if len(chunk.bounds) == 2:
        rank = position
    elif (time[1:] >= time[:-1]).all() and arrange.follows_rows(chunk):
        rank = chunk.rows(position)
    else:
        positions = np.arange(chunk.size)
        rank = np.empty_like(positions)
        rank[np.argsort(time[chunk.rows(positions)], kind="stable")] = positions
        rank = rank[position]
    # The kernel wrote both kinds in order of start, and those from earlier chunks start first.
    return arrange.counting_order(2 * rank + ~earlier, 2 * len(time))


def _censored(
    keys: list[str], found: dict[str, Column], codes: Column, rows: Column, features: Column
) -> list[Window]:
    start, bars, nth, outcome, *terms = (
        found[name][rows].tolist() for name in ("start", "bars", "nth", "outcome", *_TERMS)
    )
    symbols, reasons = (
        [keys[code] for code in codes[rows]],
        [layout.CENSOR_REASONS[code] for code in outcome],
    )
    seen = [count - 1 for count in bars]
    return list(map(Window, symbols, start, seen, *terms, nth, features, reasons))
