"""Rows for the windows and signals that have no label."""

import numpy as np

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.engine.signals import SignalTable
from streamlabel.schema import ALL_OUTCOMES, ENDINGS, LABEL, NOT_ENTERED, OUTCOMES, REASONS, Window

#: What only a label has.
_RESULTS = [*(name for name in LABEL if name not in Window.__struct_fields__), "end_row"]
_OPEN, _CENSORED = map(ALL_OUTCOMES.index, ("open", "censored"))
_OUTCOME_OF = np.array(
    [ALL_OUTCOMES.index(end) if end in ALL_OUTCOMES else _CENSORED for end in ENDINGS], np.int8
)
_REASON_OF = np.array([REASONS.index(end) if end in REASONS else 0 for end in ENDINGS], np.int8)


def mark(labels: LabelColumns, endings: Column) -> LabelColumns:
    """Say of the rows that are not labels what they are, and why."""
    has_label = endings < len(OUTCOMES)
    labels.fields["outcome"] = _OUTCOME_OF.take(endings)
    labels.fields["reason"] = _REASON_OF.take(endings)
    labels.missing = {name: ~has_label for name in _RESULTS if name in labels.fields}
    labels.missing["reason"] = has_label
    del labels.missing["outcome"]
    return labels


def add_signals(labels: LabelColumns, signals: SignalTable, entered: Column) -> LabelColumns:
    """Add a row, after its symbol's others, for each signal whose row is not among `entered`."""
    rows = np.setdiff1d(np.arange(signals.size), entered)
    codes = signals.codes[rows]
    time = signals.fields["time"][rows]
    is_bet = signals.is_bet[rows]
    # One that opened nothing either has no bar yet, or repeats one that did.
    is_waiting = is_bet & ~_has_twin(signals, rows, entered)
    reasons = [REASONS.index(name) for name in NOT_ENTERED]
    known = {
        "outcome": np.where(is_waiting, _OPEN, _CENSORED),
        "reason": np.select([is_waiting, is_bet, ~is_bet], reasons),
        "side": np.nan_to_num(signals.fields["side"][rows]),
        "signal_time": time,
        "signal_row": rows,
    }

    all_codes = np.concatenate([labels.codes, codes])
    order = np.argsort(all_codes, kind="stable")
    fields = {}
    missing = {}
    for name, values in labels.fields.items():
        blank = np.full(len(rows), -1 if name.endswith("row") else 0)
        fields[name] = np.concatenate([values, known.get(name, blank).astype(values.dtype)])[order]
        lacked = (labels.missing or {}).get(name, np.full(len(labels), False))
        lacks = np.concatenate([lacked, np.full(len(rows), name not in known)])[order]
        if name in (labels.missing or {}) or lacks.any():
            missing[name] = lacks
    return LabelColumns(
        signals.symbols, all_codes[order], fields, labels.tick, None, labels.indicators, missing
    )


def _has_twin(signals: SignalTable, rows: Column, entered: Column) -> Column:
    """Whether a signal of the same symbol and time has entered."""
    places = list(zip(signals.codes.tolist(), signals.fields["time"].tolist(), strict=True))
    taken = {places[row] for row in entered[entered >= 0].tolist()}
    return np.array([places[row] in taken for row in rows.tolist()], bool)
