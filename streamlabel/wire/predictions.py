"""What a learner publishes: its predictions, and how it is doing."""

from typing import Any

import msgspec
from msgspec import Struct

from streamlabel.verdicts import Verdict
from streamlabel.wire.protocol import LOST, Status

#: By default, a learner keeps its newest predictions up to this size.
RETENTION_MB = 256.0


class PublishedPrediction(Struct, gc=False):
    """What a model said when a window opened."""

    #: That of the window's label.
    id: str
    symbol: str
    start: str
    #: None while the model has no answer.
    prediction: Any
    #: Of the class 1.
    probability: float | None
    #: It is too late to trade on this: a later bar has come, or `timely_until` has passed.
    catching_up: bool
    #: Which fit said it, and when it first did.
    version: str | None = None
    made_at: str | None = None
    #: When the window's bar closed, at the latest. None until the bars' length is known.
    bar_closed: str | None = None
    timely_until: str | None = None


class PublishedScores(Struct):
    """A learner's `Scores`, with None for a figure that there is not yet."""

    metric: str
    model: float | None
    majority: float | None
    last_label: float | None
    scored: int
    unscored: int
    late: int
    skipped: int
    # A broker may retain the status of a learner from before these.
    margin: float | None = None
    error: float | None = None
    judged: int = 0
    verdict: Verdict = "too little evidence"
    in_sample: int = 0
    reason: str | None = None


class LearnerStatus(Struct, kw_only=True):
    """The retained message on a learner's topic. The last will is one with `online` false."""

    model: str
    #: The rules that it learns from. None until it has had a window.
    name: str | None
    online: bool
    #: Differs between any two processes.
    run: str
    time: str
    catching_up: bool
    #: Entries of the services' logs that it has not read yet.
    lag: int
    #: Entries that it has read, and that wait for another symbol.
    held: int
    #: How many it has published since the process started.
    predictions: int
    total: PublishedScores
    rolling: PublishedScores
    #: By how many standard errors the model has got worse of late, and whether that is no chance.
    drift: float | None
    drifting: bool
    #: Why some symbol gets no predictions, or why it is offline.
    problem: str | None = None
    #: The scores of the latest few fits, the oldest first.
    versions: dict[str, PublishedScores] = {}
    #: The services that it learns from. Empty until it knows them.
    instances: list[str] = []

    @property
    def is_last_will(self) -> bool:
        """If so, its figures are from when it connected."""
        return self.problem == LOST

    def learns_from(self, service: Status) -> bool:
        is_followed = not self.instances or service.instance in self.instances
        return is_followed and self.name in (None, *service.names)


_statuses = msgspec.json.Decoder(LearnerStatus)


def read_learner_status(payload: bytes) -> LearnerStatus | None:
    try:
        return _statuses.decode(payload)
    except (ValueError, RecursionError):
        return None
