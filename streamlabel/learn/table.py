"""Replays a table of labels to a trainer as it would have happened."""

import itertools
import logging
from collections.abc import Container, Iterator
from typing import Any, cast

import msgspec
import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.learn.answers import Answers
from streamlabel.learn.knowledge import read_bar_counts
from streamlabel.learn.models.scikit import TableModel
from streamlabel.learn.records import Prediction
from streamlabel.learn.spans import read_known, read_spans, require_columns
from streamlabel.learn.task import AT_ENTRY, Task, absent_features
from streamlabel.learn.trainer import ENTRY, LATER_RESOLUTION, RESOLUTION, Sample, Trainer
from streamlabel.learn.training_period import TrainingPeriod
from streamlabel.learn.walk_forward import OrderedWindows, walk_forward
from streamlabel.schema import FEATURE_COLUMNS, NOT_ENTERED, OUTCOMES, Features

#: Rows become Python objects this many at a time, so that memory follows the open windows.
_BLOCK = 8192
_NO_WINDOW = ("warmup", *NOT_ENTERED)

_log = logging.getLogger(__name__)


def replay(
    trainer: Trainer, task: Task, training: TrainingPeriod, labels: pd.DataFrame
) -> pd.DataFrame:
    """Each row's prediction and baselines, with the index and order of `labels`."""
    require_columns(labels, ("start", "end"))
    shown = labels[[name for name in ("symbol", "start", "end", task.target) if name in labels]]
    shown.attrs.pop(FEATURE_COLUMNS, None)
    # A live learner never sees a signal that opens no window.
    opens = ~labels["reason"].isin(_NO_WINDOW).to_numpy(bool) if "reason" in labels else None
    if opens is None or opens.all():
        return shown.assign(**_answer(trainer, task, training, labels))
    said = pd.DataFrame(_answer(trainer, task, training, labels[opens]), np.flatnonzero(opens))
    said = said.reindex(range(len(labels)))
    said["scored"] = said["scored"].eq(True)
    return shown.assign(**{str(name): column.array for name, column in said.items()})


def _answer(
    trainer: Trainer, task: Task, training: TrainingPeriod, labels: pd.DataFrame
) -> dict[str, Any]:
    resolved = _read_resolved(labels)
    ends = labels["end"].where(resolved, labels["start"])
    start, end, has_dates = read_spans(labels.assign(end=ends))
    trainer.scored_after = training.end_on_table(has_dates)
    known = np.where(resolved, read_known(labels, end), start + 1)
    if trainer.refits and not has_dates:
        raise InputError("refit: the labels' starts must be dates or times, not plain numbers")
    if trainer.refits and task.features is None:
        task.take_features(_own_features(labels, start))
    _check_columns(task, labels)
    if isinstance(trainer.adapter, TableModel):
        _refuse_words(task, labels, trainer.adapter.categories)
    if trainer.adapter.classes is None and labels[task.target].dtype.kind not in "biuf":
        raise InputError(f"target: a regressor needs numbers, and {task.target!r} holds none")
    codes, symbols = _read_symbols(labels)
    weights = np.ones(len(labels))
    if task.weight:
        weights = task.check_weights(labels[task.weight].where(resolved, 0))
    bars = read_bar_counts(labels)
    is_entry, rows = _order_of_knowledge(labels, codes, start, known, resolved)
    if len(rows):
        _check_first_window(task, labels, rows[0], symbols[codes[rows[0]]])
    windows = OrderedWindows(symbols, codes, start, end, known, bars, weights, is_entry, rows)
    answers = Answers(len(labels), trainer.adapter.classes)
    in_columns = trainer.is_new and "features" not in labels
    _meet_symbols(trainer, symbols, codes, start)
    if trainer.refits and in_columns and resolved.any():
        walk_forward(trainer, trainer.refits, task, labels, windows, answers)
    else:
        _one_by_one(trainer, task, labels, windows, answers)
    if trainer.refits and not trainer.refits.versions:
        if trainer.refits.failure:
            raise InputError(f"no fit succeeded, and {trainer.refits.failure}")
        _log.warning("no fit had labels to learn from: shorten refit, or give more history")
    columns = answers.columns(labels[task.target].where(resolved))
    columns["scored"] &= start > trainer.scored_after
    if trainer.refits:
        columns["version"] = answers.versions()
    return columns


def _one_by_one(
    trainer: Trainer, task: Task, labels: pd.DataFrame, windows: OrderedWindows, answers: Answers
) -> None:
    symbols, codes, start, end, known, bars, weights, is_entry, rows = windows
    targets = labels[task.target].array
    pending: dict[int, Sample] = {}
    for first in range(0, len(rows), _BLOCK):
        kinds = is_entry[first : first + _BLOCK]
        block = rows[first : first + _BLOCK]
        opened = block[kinds]
        ended = block[~kinds]
        features = _features(task, labels, opened)
        terms = [column[ended].tolist() for column in (end, bars, known)]
        resolutions = zip(*terms, _plain(targets.take(ended)), weights[ended].tolist(), strict=True)
        stamps = start[block].tolist()
        events = zip(kinds.tolist(), block.tolist(), codes[block].tolist(), stamps, strict=True)
        predictions = []
        for enters, row, code, stamp in events:
            if enters:
                prediction = Prediction(symbols[code], stamp)
                predictions.append(prediction)
                pending[row] = trainer.enter(prediction, next(features))
            else:
                # Named, since a call with * is slow.
                last, held, known_at, y, weight = next(resolutions)
                trainer.resolve(pending.pop(row), last, held, known_at, y, weight)
        trainer.predict_and_score()
        answers.write(opened, predictions)
        if trainer.refits:
            for row, prediction in zip(opened.tolist(), predictions, strict=True):
                answers.write_versions(row, prediction.version)
    trainer.finish()


def _own_features(labels: pd.DataFrame, start: Column) -> list[str]:
    """Those that `label` copied at entry. A column that was added later may hold the future."""
    names = [name for name in labels.attrs.get(FEATURE_COLUMNS, ()) if name in labels]
    if "features" in labels and len(labels):
        names += _as_dict(_plain(labels["features"].array.take([start.argmin()]))[0]) or ()
    return names


def _check_columns(task: Task, labels: pd.DataFrame) -> None:
    require_columns(labels, [task.target, *([task.weight] if task.weight else [])])
    if "offset" in labels and "name" in labels and labels["name"].nunique() > 1:
        raise InputError("this log holds the labels of several rules: keep the rows of one name")
    if "features" not in labels:
        if task.features is None:
            raise InputError("name the model's inputs with Learner(model, features=[...])")
        require_columns(labels, task.features)


def _check_first_window(task: Task, labels: pd.DataFrame, row: int, symbol: str) -> None:
    if "features" not in labels:
        return
    own = _as_dict(_plain(labels["features"].array.take([row]))[0]) or {}
    elsewhere = [name for name in task.features or () if name not in own]
    require_columns(labels, [name for name in elsewhere if name in AT_ENTRY])
    present = [*own, *(name for name in elsewhere if name in labels)]
    if absent_features(task.features, present):
        raise InputError(
            f"{task.describe_absence(symbol, present)}. It is the table's first: mend the names, "
            "or write None for a value that is missing"
        )


def _refuse_words(task: Task, labels: pd.DataFrame, categorical: Container[str]) -> None:
    """A bad value here and there is a missing one. A whole column of them is a mistake."""
    for name in task.features or ():
        if name in labels and name not in categorical and labels[name].dtype.kind not in "biuf":
            given = labels[name].dropna().astype(str)
            if len(given) and pd.to_numeric(given, errors="coerce").isna().all():
                raise InputError(f"scikit-learn needs features that are numbers, unlike {name!r}")


def _read_resolved(labels: pd.DataFrame) -> Column:
    """The rows of windows that are open or censored get a prediction, and teach nothing."""
    if "outcome" not in labels or "reason" not in labels:
        return np.ones(len(labels), bool)
    return labels["outcome"].isin(OUTCOMES).to_numpy(bool)


def _meet_symbols(trainer: Trainer, symbols: list[str], codes: Column, start: Column) -> None:
    for code, first in pd.Series(start).groupby(codes).min().sort_values().items():
        trainer.meet(symbols[cast(int, code)], int(first))


def _read_symbols(labels: pd.DataFrame) -> tuple[Column, list[str]]:
    """Codes that sort as the names do, which is the order that a live learner uses."""
    if "symbol" not in labels:
        return np.zeros(len(labels), np.uint8), [""]
    codes, found = pd.factorize(labels["symbol"], use_na_sentinel=False)
    names, ranks = np.unique(np.array([str(name) for name in found], object), return_inverse=True)
    return ranks.astype(np.min_scalar_type(len(names)))[codes], names.tolist()


def _order_of_knowledge(
    labels: pd.DataFrame, codes: Column, start: Column, known: Column, resolved: Column
) -> tuple[Column, Column]:
    """Every entry and resolution in turn: whether it is an entry, and its row."""
    count = len(labels)
    nth = labels["nth"].to_numpy() if "nth" in labels else np.zeros(count, np.int8)
    rows = np.lexsort((nth, start, codes))
    bars = np.full(count, count + 1)  # more than any window has entries
    if "bars" in labels:
        bars = read_bar_counts(labels)[rows]
    codes = codes[rows]
    start = start[rows]
    known = known[rows]
    later = _resolved_after_an_entry(codes, start, known, nth[rows], bars)
    phase = np.full(2 * count, ENTRY, np.int8)
    phase[count:] = np.where(later, LATER_RESOLUTION, RESOLUTION)
    order = np.lexsort((phase, np.concatenate([start, known])))
    order = order[np.concatenate([np.ones(count, bool), resolved[rows]])[order]]
    return order < count, rows[order % max(count, 1)]


def _resolved_after_an_entry(
    codes: Column, start: Column, end: Column, nth: Column, bars: Column
) -> Column:
    """Which windows, by symbol then start, may have outlived an entry with the stamp of their end.

    That takes bars that share a stamp. A window that has no more bars than there are entries up to
    that stamp's first cannot have.
    """
    shared = (start == end) | (nth > 0)
    shared[1:] |= (start[1:] == start[:-1]) & (codes[1:] == codes[:-1])
    if not shared.any():
        return np.zeros(len(start), bool)
    stamps, ranks = np.unique(np.concatenate([start, end]), return_inverse=True)
    opened, ended = ranks.reshape(2, -1) + codes.astype(np.int64) * len(stamps)
    entries = np.searchsorted(opened, ended) - np.arange(len(start))
    later: Column = np.isin(ended, opened[shared]) & (bars > entries) | (start == end)
    return later


def _features(task: Task, labels: pd.DataFrame, rows: Column) -> Iterator[Features | None]:
    names = [name for name in task.features or () if name in labels]
    columns = [_plain(labels[name].array.take(rows)) for name in names]
    values = zip(*columns, strict=True) if names else itertools.repeat((), len(rows))
    named = (dict(zip(names, row, strict=True)) for row in values)
    if "features" not in labels:
        return named
    return map(task.choose, map(_as_dict, _plain(labels["features"].array.take(rows))), named)


def _as_dict(cell: Any) -> Features | None:
    """An exported log holds features as JSON."""
    if cell is None or isinstance(cell, dict):
        return cell
    try:
        return msgspec.json.decode(cell, type=Features)
    except (TypeError, ValueError):
        raise InputError(f"features must be dicts or JSON objects, not {cell!r:.60}") from None


def _plain(values: Any) -> list[Any]:
    """Python values, with None for every kind of missing one."""
    plain: list[Any] = values.to_numpy(object, na_value=None).tolist()
    return plain
