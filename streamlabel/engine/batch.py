"""All the labels of a table's bars at once."""

import os
from collections.abc import Iterable

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import arrange, checks
from streamlabel.engine.chunk import MAX_THREADS, Chunk, run
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.engine.workspace import encode_rules
from streamlabel.errors import BarError, ConfigError, InputError
from streamlabel.schema import LABEL, OUTCOMES

#: Below this many bars a thread, starting it costs more than it saves.
BARS_PER_THREAD = 50_000
#: The input's rows of a window's first and last bar, by the kernel's names for their positions.
_ROWS = {"row": "position", "end_row": "end_position"}


def label_columns(
    bars: BarColumns, config: Config, fields: Iterable[str], threads: int | None = None
) -> LabelColumns:
    """The labels, by symbol then start. `fields` are a label's, `row` or `end_row`.

    Rows are sorted, and exact repeats dropped. A bad bar raises BarError.
    """
    fields = list(fields)
    config = computing(config, fields)
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 256):
        raise ConfigError("threads: must be a whole number from 1 to 256")
    if config.events == "signal" and "side" not in bars.fields:
        raise InputError('events = "signal" needs a side column of +1, -1 and 0')
    if "horizon" in bars.fields:
        bars = arrange.in_nanoseconds(bars)

    outputs = dict.fromkeys(_ROWS.get(name, name) for name in fields)
    if "seq" in bars.fields or config.max_idle:
        outputs["outcome"] = None
    rules = encode_rules(config, bars.tick)
    # Most tables are tidy, so try that first.
    chunk = arrange.group(bars)
    cuts = _cuts(chunk, config, threads, len(outputs))
    written = run(rules, chunk, outputs, screened=False, cuts=cuts)
    if written is None:
        chunk = arrange.admit(rules, bars)
        cuts = _cuts(chunk, config, threads, len(outputs))
        written = run(rules, chunk, outputs, screened=True, cuts=cuts)
        assert written is not None

    found = written.columns
    wanted = {n: chunk.rows(found[_ROWS[n]]) if n in _ROWS else found[n] for n in fields}
    labels = LabelColumns(bars.symbols, written.codes(), wanted, bars.tick)
    if written.censored:
        checks.report_unwatched(written.censored)
        return labels.take(found["outcome"] < len(OUTCOMES))
    return labels


def computing(config: Config, fields: Iterable[str]) -> Config:
    """The rules with the settings turned on that these fields need."""
    needed = {LABEL[name].needs for name in fields if name in LABEL}
    missing = {setting: True for setting in needed if setting and getattr(config, setting) is False}
    return config.replace(**missing) if missing else config


def admitted(
    bars: BarColumns, config: Config, refused: list[BarError] | None = None
) -> tuple[Column, Column]:
    """The rows that count, by symbol then time, and where each symbol's start.

    A bad bar raises BarError, or is added to `refused`.
    """
    chunk = arrange.admit(encode_rules(config, bars.tick), bars, refused=refused)
    return chunk.rows(np.arange(chunk.size)), chunk.bounds


def default_threads(bars: int) -> int:
    if bars < 2 * BARS_PER_THREAD:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS, bars // BARS_PER_THREAD)


def _cuts(chunk: Chunk, config: Config, threads: int | None, columns: int) -> list[int]:
    """Positions at which to share the work, so that the threads finish together."""
    threads = threads or default_threads(chunk.size)
    if threads == 1 or chunk.size == 0:
        return []
    cuts = np.arange(1, threads) * chunk.size // threads
    if config.weights:  # they depend on all of a symbol's windows
        cuts = chunk.bounds[np.abs(chunk.bounds[:, None] - cuts).argmin(axis=0)]
    elif chunk.symbols == 1:
        shares = np.cumsum((1 - _cost_of_catching_up(config, columns)) ** np.arange(threads))
        cuts = (shares[:-1] / shares[-1] * chunk.size).astype(np.int64)
    return sorted(set(cuts.tolist()) - {0, chunk.size})


def _cost_of_catching_up(config: Config, columns: int) -> float:
    """A thread first runs volatility and events up to its piece, at this share of a bar's cost."""
    if config.events == "cusum":
        return 0.55
    return 0.35 if columns < 8 else 0.15
