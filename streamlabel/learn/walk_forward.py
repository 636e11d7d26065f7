"""What a new trainer that refits makes of a table, worked out on whole columns.

Between two fits the model does not change, so no label needs a step of its own. The fits come from
the same `RefittedModel` as live, and tests hold the rest to the trainer's own steps.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.learn.answers import TARGETS, Answers
from streamlabel.learn.knowledge import last_of_each
from streamlabel.learn.models.refitted import RefittedModel
from streamlabel.learn.task import Task
from streamlabel.learn.trainer import Baselines, Trainer
from streamlabel.learn.training_set import TrainingRows


class OrderedWindows(NamedTuple):
    """A table's columns, and then every entry and resolution in turn with its row."""

    symbols: list[str]
    codes: Column
    start: Column
    end: Column
    known: Column
    bars: Column
    weights: Column
    is_entry: Column
    rows: Column


def walk_forward(
    trainer: Trainer,
    refits: RefittedModel,
    task: Task,
    labels: pd.DataFrame,
    windows: OrderedWindows,
    answers: Answers,
) -> None:
    """The table must have a label, and its features must be columns."""
    y = answers.as_floats(labels[task.target])
    baselines = Baselines()
    # Each symbol's entries and resolutions, in the order in which they came.
    by_symbol = np.argsort(windows.codes[windows.rows], kind="stable")
    own = windows._replace(is_entry=windows.is_entry[by_symbol], rows=windows.rows[by_symbol])
    closed_by = _closed_by(trainer, own, baselines)
    resolved = windows.rows[~windows.is_entry]
    usable = resolved[~np.isnan(y[resolved])]
    trainer.scoreboard.skipped = len(resolved) - len(usable)
    answers.floats["late"][:] = 0
    if len(usable):
        _baselines(trainer, windows, own, y, closed_by, answers, baselines)
    trainer.take_on(baselines)

    x = np.empty((len(labels), len(task.features or ())))
    for place, name in enumerate(task.features or ()):
        x[:, place] = refits.words.read_column(name, labels[name])
    taught = usable[windows.weights[usable] > 0]
    taught = taught[np.argsort(closed_by[taught], kind="stable")]
    targets = np.array(refits.classes)[y[taught].astype(np.intp)] if refits.classes else y[taught]
    known = TrainingRows(
        closed_by[taught], x.take(taught, axis=0), targets, windows.weights[taught]
    )
    _fit_and_predict(refits, known, x, windows, answers)
    refits.labels.fill(known, refits.time)
    _score(trainer, windows, usable, y, answers)


def _closed_by(trainer: Trainer, own: OrderedWindows, baselines: Baselines) -> Column:
    rows = own.rows[~own.is_entry]
    codes = own.codes[rows]
    end = own.end[rows]
    per_bar = (end - own.start[rows]) // own.bars[rows]
    closed_by = np.zeros(len(own.start), np.int64)
    closed_by[rows] = trainer.lengths.closed_by_many(
        own.symbols, codes, per_bar, end, own.known[rows]
    )
    for row in rows[last_of_each(codes)].tolist():
        baselines.ends[own.symbols[own.codes[row]]] = int(own.known[row])
    return closed_by


def _baselines(
    trainer: Trainer,
    windows: OrderedWindows,
    own: OrderedWindows,
    y: Column,
    closed_by: Column,
    answers: Answers,
    baselines: Baselines,
) -> None:
    """Writes the majority, the last label and `late` of each entry."""
    is_usable = ~np.isnan(y)
    is_own_label = ~own.is_entry & is_usable[own.rows]
    own_labels = own.rows[is_own_label]
    entries = windows.rows[windows.is_entry]
    start = windows.start[entries]

    # While there is one symbol, a label is revealed at once. Later ones wait for `closed_by`.
    alone = len(start)
    if trainer.shared_from <= start[-1]:
        alone = int(start.searchsorted(int(trainer.shared_from)))
    steps = np.flatnonzero(windows.is_entry)[:alone]
    stop = len(windows.rows) if alone == len(start) else steps.max(initial=-1) + 1
    is_label = ~windows.is_entry[:stop] & is_usable[windows.rows[:stop]]
    at_once = windows.rows[:stop][is_label]
    waits = np.ones(len(y), bool)
    waits[at_once] = False
    waiting = own_labels[waits[own_labels]]
    waiting = waiting[np.argsort(closed_by[waiting], kind="stable")]
    counts = len(at_once) + closed_by[waiting].searchsorted(start[alone:], "right")
    counts = np.concatenate([np.cumsum(is_label)[steps], counts])
    revealed = y[np.concatenate([at_once, waiting])]

    classes = trainer.adapter.classes
    majority = (
        _commonest(revealed) if classes else revealed.cumsum() / np.arange(1, len(revealed) + 1)
    )
    floats = answers.floats
    floats["majority"][entries] = np.append(np.nan, majority)[counts]
    floats["last_label"][entries] = np.append(np.nan, revealed)[counts]
    own_entries = own.rows[own.is_entry]
    before = np.cumsum(is_own_label)[own.is_entry]
    latest = own_labels[before - 1]
    has_own = (before > 0) & (own.codes[latest] == own.codes[own_entries])
    floats["last_label"][own_entries[has_own]] = y[latest[has_own]]
    if len(at_once):
        late = entries[alone : start.searchsorted(closed_by[at_once].max())]
        floats["late"][late] = 1
        floats["majority"][late] = floats["last_label"][late] = np.nan

    def as_target(value: float) -> Any:
        return classes[int(value)] if classes else float(value)

    baselines.count = len(revealed)
    baselines.known_until = int(own.known[own_labels].max())
    baselines.closed_until = int(closed_by[own_labels].max())
    baselines.majority = as_target(majority[-1])
    baselines.last = as_target(revealed[-1])
    for place, name in enumerate(classes or ()):
        baselines.class_counts[name] = int(np.count_nonzero(revealed == place))
    for row in own_labels[last_of_each(own.codes[own_labels])].tolist():
        baselines.last_of[own.symbols[own.codes[row]]] = as_target(y[row])


def _commonest(positions: Column) -> Column:
    """After each label, the class that was first to reach the highest count."""
    counts = np.zeros(len(positions), np.int64)
    for position in pd.unique(positions):
        places = np.flatnonzero(positions == position)
        counts[places] = np.arange(1, len(places) + 1)
    highest = np.maximum.accumulate(counts)
    leaders: Column = positions[np.diff(highest, prepend=0) > 0][highest - 1]
    return leaders


def _fit_and_predict(
    refits: RefittedModel, known: TrainingRows, x: Column, windows: OrderedWindows, answers: Answers
) -> None:
    entries = windows.rows[windows.is_entry]
    periods = last_of_each(refits.schedule.fit_time(windows.start[entries]))
    for first, stop in pairwise([0, *(periods + 1).tolist()]):
        rows = entries[first:stop]
        start = int(windows.start[rows[0]])
        refits.adopt(start, refits.attempt(start, known))
        rows = rows[answers.floats["late"][rows] == 0]
        answered, said, probabilities = refits.predict_rows(x.take(rows, axis=0))
        rows = rows[answered]
        if len(rows):
            answers.floats["prediction"][rows] = answers.as_floats(said)
            answers.floats["probability"][rows] = probabilities
            answers.write_versions(rows, refits.version)


def _score(
    trainer: Trainer, windows: OrderedWindows, rows: Column, y: Column, answers: Answers
) -> None:
    board = trainer.scoreboard
    floats = answers.floats
    is_late = floats["late"] > 0
    is_fair = ~is_late & (windows.start > trainer.scored_after)
    is_scored = is_fair & ~np.isnan(floats["prediction"] + floats["majority"])
    scored = rows[is_scored[rows]]
    board.late = int(np.count_nonzero(is_late[rows]))
    fair = int(np.count_nonzero(is_fair[rows]))
    board.in_sample = len(rows) - board.late - fair
    board.unscored = fair - len(scored)
    if len(scored):
        said = np.array([floats[name][scored] for name in TARGETS])
        times = windows.start[scored], windows.known[scored]
        board.score_many(said, y[scored], *times, answers.versions()[scored])
