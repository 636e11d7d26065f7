"""What became of a run's windows, for its summary."""

from collections import Counter

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.schema import ALL_OUTCOMES, OUTCOMES, REASONS


class Tally:
    def __init__(self) -> None:
        self.written = 0
        self.still_open = 0
        #: By reason.
        self.censored: Counter[str] = Counter()
        #: Why the settings left some of the bars no label.
        self.causes: list[str] = []
        self._labels = 0
        self._complete = np.zeros(len(OUTCOMES), np.int64)

    def add(self, outcome: Column, reason: Column, complete: Column, kept: Column) -> None:
        is_label = outcome < len(OUTCOMES)
        self._labels += int(np.count_nonzero(is_label))
        self.written += int(np.count_nonzero(is_label & kept))
        self._complete += [
            np.count_nonzero(complete & (outcome == n)) for n in range(len(OUTCOMES))
        ]
        self.still_open += int(np.count_nonzero(outcome == ALL_OUTCOMES.index("open")))
        reasons = np.bincount(reason[outcome == ALL_OUTCOMES.index("censored")])
        self.censored += Counter(dict(zip(REASONS, reasons.tolist(), strict=False)))

    def summary(self) -> str:
        text = f"labels: {self.written:,} written, {self.still_open:,} still open"
        if self.censored:
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.censored.items())
            text += f", {self.censored.total():,} censored ({reasons})"
        # Near the end of the data only touches have had time to come.
        if total := int(self._complete.sum()):
            shares = zip(OUTCOMES, self._complete / total, strict=True)
            classes = ", ".join(f"{share:.1%} {outcome}" for outcome, share in shares)
            text += f"; of {total:,} complete entries {classes}"
        if self.causes and not self._labels:
            text += f"; there are no labels because {self.causes[0]}"
        return text
