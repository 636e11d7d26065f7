"""`label`: all of a frame's labels at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config, resolve
from streamlabel.engine.checks import report_unwatched
from streamlabel.engine.chunk import Chunk, default_threads, run, screen
from streamlabel.engine.workspace import encode_rules
from streamlabel.errors import ConfigError, InputError
from streamlabel.kernel import layout
from streamlabel.kernel.rules import admission
from streamlabel.schema import WEIGHT_COLUMNS
from streamlabel.tables import arrange, results
from streamlabel.tables.shapes import read_table


def label(
    bars: "pd.DataFrame | pd.Series[Any]",
    config: Config | None = None,
    *,
    columns: Iterable[str] | None = None,
    features: Iterable[str] | None = None,
    symbol: str | None = None,
    threads: int | None = None,
    **settings: Any,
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
    if not config.weights and any(name in shown for name in WEIGHT_COLUMNS):
        config = config.replace(weights=True)
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 256):
        raise ConfigError("threads: must be a whole number from 1 to 256")
    table = read_table(bars, feature_names, symbol)
    if config.events == "signal" and "side" not in table.fields:
        raise InputError('events = "signal" needs a side column of +1, -1 and 0')
    with_dicts = results.wants_feature_dicts(table.fields, columns)

    fields = dict.fromkeys(shown)
    if "seq" in table.fields or config.max_idle:
        fields["outcome"] = None
    if feature_names or with_dicts:
        fields.update(position=None, bars=None)
    rules = encode_rules(config, table.clock.tick)
    chunk = arrange.to_chunk(table, config, table.time, table.clock.tick)
    labelled = run(
        rules, chunk, fields, screened=False, cuts=_cuts(chunk, config, threads, len(fields))
    )
    if labelled is None:
        chunk = arrange.tidy(chunk)
        verdicts = screen(rules, chunk, None, share_within=True, share_across=True)
        if verdicts.any():
            for error in arrange.refusals(table, chunk, verdicts, most=1):
                raise error
            chunk = chunk.keep(verdicts == admission.ACCEPTED)
        arrange.refuse_if_most_stamps_repeat(chunk, fewest=3)
        labelled = run(
            rules, chunk, fields, screened=True, cuts=_cuts(chunk, config, threads, len(fields))
        )
        assert labelled is not None

    found, codes = labelled.columns, results.symbol_codes(labelled.counts)
    if labelled.censored:
        report_unwatched(labelled.censored)
        resolved = found["outcome"] < layout.GAP
        found, codes = {name: values[resolved] for name, values in found.items()}, codes[resolved]
    result = {"symbol": results.symbol_column(table.symbols, codes)}
    for name in shown:
        result[name] = table.clock.times(found[name]) if name in ("start", "end") else found[name]
    if feature_names or with_dicts:
        rows = chunk.rows(found["position"] - found["bars"])
        result.update({name: values.take(rows) for name, values in table.features.items()})
        if with_dicts:
            result["features"] = results.feature_dicts(table.fields, rows)
    return results.to_frame(result)


def _cuts(chunk: Chunk, config: Config, threads: int | None, columns: int) -> list[int]:
    """Positions at which to share the work, so that the threads finish together."""
    threads = threads or default_threads(chunk.size)
    if threads == 1 or chunk.size == 0:
        return []
    even = np.arange(1, threads) * chunk.size // threads
    if config.weights:  # they depend on all of a symbol's windows
        cuts = chunk.bounds[np.abs(chunk.bounds[:, None] - even).argmin(axis=0)]
    elif len(chunk.bounds) == 2:
        # A thread first runs volatility and events up to its piece, at this share of a bar's cost.
        warming = 0.55 if config.events == "cusum" else 0.35 if columns < 8 else 0.15
        shares = np.cumsum((1 - warming) ** np.arange(threads))
        cuts = (shares[:-1] / shares[-1] * chunk.size).astype(np.int64)
    else:
        cuts = even
    return sorted(set(cuts.tolist()) - {0, chunk.size})
