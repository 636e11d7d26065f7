"""`hedge`: bars of each symbol held against another, for labels in excess of a market."""

import logging
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamlabel.config import BAR_SETTINGS, Config
from streamlabel.engine.batch import bar_values, label_columns
from streamlabel.engine.checks import why_no_labels
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.errors import ConfigError, InputError
from streamlabel.names import listed
from streamlabel.schema import QUOTES, TERMS
from streamlabel.tables import results
from streamlabel.tables.features import at_rows
from streamlabel.tables.hours import check_bars
from streamlabel.tables.shapes import read_table
from streamlabel.tables.table import Table
from streamlabel.tables.values import as_floats

_COLUMNS = ["time", "close", "beta", "after_gap", "final"]
#: Less than this share of the mean square is rounding, not variance.
_LEAST_VARIANCE = 1e-12


class Legs(NamedTuple):
    """The bars that count, by symbol then time. Of several with one stamp, the last."""

    row: Column
    code: Column
    time: Column
    final: Column
    #: This changes with the symbol, and after a final bar.
    listing: Column
    #: This changes at each hole too.
    stretch: Column
    #: What 1 has grown to since the stretch began.
    worth: Column


def hedge(
    bars: Any,
    against: Any,
    beta: float | str | None = None,
    *,
    span: int | None = None,
    features: Iterable[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    **settings: Any,
) -> Any:
    """Bars whose return is each symbol's less beta times the hedge's, by symbol then time.

    There is one for each stamp at which both trade, with `symbol`, `time`, `close`, the `beta`
    that holds until the next, the flags `after_gap` and `final`, and the symbol's `side` if the
    bars have one. They are ready for `label`.

    Args:
        bars, features, fields, adjust: as for `label`.
        against: the symbol among `bars` that is the hedge.
        beta: a number, by default 1, or the name of a column, which counts from the next bar.
        span: instead, estimate beta from past returns, weighted exponentially with this span.
        settings: `session`, `stamped`, `interval`, `max_idle` and `misprint`, as for `label`.

    Example:
        >>> import pandas as pd, streamlabel as sl
        >>> closes = pd.DataFrame({"ACME": [50, 52, 52], "SPY": [400, 404, 383.8]})
        >>> sl.hedge(closes, "SPY")["close"].round(3).tolist()
        [50.0, 51.5, 54.075]
    """
    if not isinstance(against, Hashable) or hasattr(against, "columns"):
        raise InputError(
            f"against: must be the hedge's symbol, not a {type(against).__name__}. Put its bars "
            "in one table with the others, as in pd.concat([bars, spy.assign(symbol='SPY')]), "
            "and give 'SPY'"
        )
    _check_beta(beta, span)
    config = _one_bar_rules(settings)
    features = results.as_names(features)
    results.refuse_twins(features, ["symbol", *_COLUMNS])
    columns = results.as_names([*features, beta] if isinstance(beta, str) else features)
    table = read_table(bars, columns, fields=fields, adjust=adjust, whole=True).without_terms()
    check_bars(table, config)
    if against not in table.symbols:
        raise InputError(f"the hedge {against!r:.40} is not among {listed(table.symbols)}")
    table.drop_zeros(config)  # the kernel gets only the means, in which it sees no bid of 0
    legs = table.run(config, partial(_find_legs, table, config))
    if cause := why_no_labels(config, len(table.time), len(legs.row), 0):
        raise InputError(cause)
    hedge_code = table.symbols.index(against)
    own, other = _pair_up(legs, hedge_code)
    _report_unpaired(table.symbols, hedge_code, legs.code[own], config.session)

    starts = _changes(legs.listing[own]) | _changes(legs.listing[other])
    is_hole = _changes(legs.stretch[own]) | _changes(legs.stretch[other])
    own_return, hedge_return = (_returns(legs.worth[leg], is_hole) for leg in (own, other))
    if span is not None:
        betas = _estimate(own_return, hedge_return, starts, span)
    elif isinstance(beta, str):
        betas = _latest(_read_betas(table, beta)[legs.row], legs.listing)[own]
    else:
        betas = np.full(len(own), 1.0 if beta is None else float(beta))

    # A position begins on the first bar with a beta, and ends if it loses all that it has.
    starts |= np.isnan(np.roll(betas, 1))
    growth = np.where(starts | is_hole, 1, 1 + own_return - np.roll(betas, 1) * hedge_return)
    is_ruined = _ruins(growth)
    starts |= np.roll(is_ruined, 1)
    final = legs.final[own] | legs.final[other] | is_ruined
    rows = legs.row[own]
    hedged = {
        "time": np.maximum(legs.time[own], legs.time[other]),
        "close": _compound(np.where(starts, table.fields["close"][rows], growth.clip(0)), starts),
        "beta": betas,
        "after_gap": is_hole & ~starts,
        "final": final,
    }
    kept = ~np.isnan(betas) & ~(starts & final)
    others = [symbol for symbol in table.symbols if symbol != against]
    codes = legs.code[own] - (legs.code[own] > hedge_code)
    found = LabelColumns(others, codes, hedged, table.clock.tick).take(kept)
    carried = {name: at_rows(table.features[name], rows[kept]) for name in features}
    if "side" in table.fields:
        carried.setdefault("side", table.fields["side"][rows[kept]])
    return results.to_table(table, found, _COLUMNS, carried)


def _check_beta(beta: Any, span: Any) -> None:
    if beta is not None and span is not None:
        raise ConfigError("beta: give it, or give span to have it estimated, but not both")
    if span is not None and not (isinstance(span, Integral) and 2 <= int(span) <= 10**7):
        raise ConfigError(f"span: must be a whole number from 2 to 10,000,000, not {span!r:.40}")
    if not (isinstance(beta, str | None) or (isinstance(beta, Real) and math.isfinite(beta))):
        raise ConfigError(f"beta: must be a number or the name of a column, not {beta!r:.40}")


def _one_bar_rules(settings: dict[str, Any]) -> Config:
    """Rules under which each label's `ret` is one bar's return, and a hole has no label."""
    for name in settings:
        if name not in BAR_SETTINGS:
            raise ConfigError(f"hedge has no {name!r:.40}, only {', '.join(BAR_SETTINGS)}")
    if settings.get("session"):
        settings = settings | {"overnight": "hold"}
    return Config(**settings, profit=0, stop=0, horizon=1, volatility=1.0)


def _find_legs(table: Table, config: Config, bars: BarColumns) -> Legs:
    """The kernel judges the bars, so splits, holes and misprints are what they are to `label`."""
    unused = (*TERMS, *QUOTES)  # a return runs from mean to mean, and pays no spread
    bars = replace(bars, fields={n: own for n, own in bars.fields.items() if n not in unused})
    steps = label_columns(
        bars, config, ["ret", "end_row"], warns=False, on_no_labels=lambda cause: None
    )
    growth = np.full(len(bars), np.nan)
    growth[steps.fields["end_row"]] = 1 + steps.fields["ret"]
    found = bar_values(bars, config)
    rows = found.rows[~np.isnan(found.fields["high"])]
    growth = growth[rows]
    codes = table.symbol_codes()[rows]
    time = table.time[rows]
    final = bars.fields["final"][rows] > 0 if "final" in bars.fields else np.full(len(rows), False)
    is_first = np.isnan(growth)
    listing = np.cumsum(_changes(codes) | np.roll(final, 1))
    worth = _compound(np.where(is_first, 1, growth), is_first)
    legs = Legs(rows, codes, time, final, listing, np.cumsum(is_first), worth)
    is_last = np.roll(_changes(listing) | _changes(time), -1)
    return legs if is_last.all() else Legs(*(column[is_last] for column in legs))


def _pair_up(legs: Legs, hedge_code: int) -> tuple[Column, Column]:
    """For each hedged bar, the places of the symbol's bar and of the hedge's.

    They share a stamp, unless one is final. The other is then the latest.
    """
    hedges = np.flatnonzero(legs.code == hedge_code)
    own = np.flatnonzero(legs.code != hedge_code)
    latest = np.searchsorted(legs.time[hedges], legs.time[own], "right") - 1
    own = own[latest >= 0]
    other = hedges[latest[latest >= 0]]
    is_paired = (legs.time[own] == legs.time[other]) | (legs.final[own] & ~legs.final[other])

    # The hedge's next final bar ends the pair, if it comes before the symbol's next bar.
    finals = hedges[legs.final[hedges]]
    if not len(finals):
        return own[is_paired], other[is_paired]
    ending = finals[np.searchsorted(finals, other).clip(max=len(finals) - 1)]
    is_last = np.roll(_changes(legs.code[own]), -1)
    is_sooner = is_last | (legs.time[ending] < np.roll(legs.time[own], -1))
    is_ended = (ending > other) & is_sooner & ~legs.final[own]
    kept = np.column_stack([is_paired, is_ended])
    return np.column_stack([own, own])[kept], np.column_stack([other, ending])[kept]


def _report_unpaired(
    symbols: list[Any], hedge_code: int, paired: Column, session: str | None
) -> None:
    counts = np.bincount(paired, minlength=len(symbols))
    lacking = [symbols[code] for code in np.flatnonzero(counts == 0) if code != hedge_code]
    cause = f"no bar of {listed(lacking)} has the stamp of one of {symbols[hedge_code]!r:.40}"
    if session:
        cause += f" inside the session {session!r}"
    if not len(paired):
        raise InputError(cause if lacking else "the bars have no symbol but the hedge")
    if lacking:
        logging.getLogger("streamlabel").warning("%s, so they are left out", cause)


def _read_betas(table: Table, name: str) -> Column:
    try:
        betas = as_floats(table.features[name])
    except ValueError as error:
        raise InputError(f"beta: the column {name!r:.60} {error}") from None
    if np.isinf(betas).any():
        raise InputError(
            f"beta: the column {name!r:.60} is infinite in row {np.isinf(betas).argmax()}"
        )
    return betas


def _estimate(own: Column, other: Column, starts: Column, span: int) -> Column:
    """The slope of each pair's returns on the hedge's, up to and with each bar."""
    pairs = np.cumsum(starts)
    terms = pd.DataFrame({"x": other, "y": own, "xx": other * other, "xy": other * own})
    weighted = terms.groupby(pairs).ewm(span=span, min_periods=span, ignore_na=True)
    x, y, xx, xy = weighted.mean().to_numpy().T
    variance = xx - x * x
    variance[variance <= _LEAST_VARIANCE * xx] = np.nan
    return _latest((xy - x * y) / variance, pairs)


def _ruins(growth: Column) -> Column:
    """Where all is lost. The next bar only begins a new position, so it loses nothing."""
    is_lost = growth <= 0
    places = np.arange(len(growth))
    in_a_row = places - np.maximum.accumulate(np.where(is_lost, 0, places))
    return np.asarray(in_a_row % 2 == 1)


def _changes(values: Column) -> Column:
    """Whether each differs from the one before. The first does."""
    differs = np.full(len(values), True)
    differs[1:] = values[1:] != values[:-1]
    return differs


def _returns(worth: Column, is_hole: Column) -> Column:
    return np.asarray(worth / np.where(is_hole, np.nan, np.roll(worth, 1)) - 1)


def _compound(factors: Column, starts: Column) -> Column:
    return pd.Series(factors).groupby(np.cumsum(starts)).cumprod().to_numpy()


def _latest(values: Column, groups: Column) -> Column:
    return pd.Series(values).groupby(groups).ffill().to_numpy()
