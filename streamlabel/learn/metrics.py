"""A learner's status as Prometheus metrics."""

import math
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamlabel.verdicts import VERDICTS
from streamlabel.wire.predictions import LearnerStatus

_PREFIX = "streamlabel_learner_"


class LearnerMetrics(Collector):
    def __init__(self, status: Callable[[], LearnerStatus]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        model = status.model
        for name, meaning, value in (
            ("catching_up", "1 while it works through a backlog", status.catching_up),
            ("lag", "Entries of the log that it has not read", status.lag),
            ("held", "Entries that wait for another symbol", status.held),
            ("drift", "Standard errors by which the model has got worse", status.drift),
        ):
            gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=["model"])
            gauge.add_metric([model], _number(value))
            yield gauge

        meaning = "Predictions published since the process started"
        predictions = CounterMetricFamily(_PREFIX + "predictions", meaning, labels=["model"])
        predictions.add_metric([model], status.predictions)
        meaning = "Labels in the learner's life, by what became of them"
        labels = CounterMetricFamily(_PREFIX + "labels", meaning, labels=["model", "use"])
        for use in "scored", "unscored", "late", "skipped", "in_sample":
            labels.add_metric([model, use], getattr(status.total, use))
        meaning = "The score of the model and of each baseline"
        keys = ["model", "metric", "span", "of"]
        scores = GaugeMetricFamily(_PREFIX + "score", meaning, labels=keys)
        keys = ["model", "metric", "span"]
        meaning = "By how much the model beats the better baseline"
        margins = GaugeMetricFamily(_PREFIX + "margin", meaning, labels=keys)
        meaning = "The standard error of the margin"
        errors = GaugeMetricFamily(_PREFIX + "margin_error", meaning, labels=keys)
        keys = ["model", "span", "verdict"]
        meaning = "1 for the verdict on the margin, and 0 for the others"
        verdicts = GaugeMetricFamily(_PREFIX + "verdict", meaning, labels=keys)
        for span, own in ("total", status.total), ("rolling", status.rolling):
            for of in "model", "majority", "last_label":
                scores.add_metric([model, own.metric, span, of], _number(getattr(own, of)))
            margins.add_metric([model, own.metric, span], _number(own.margin))
            errors.add_metric([model, own.metric, span], _number(own.error))
            for verdict in VERDICTS:
                verdicts.add_metric([model, span, verdict], verdict == own.verdict)
        meaning = "The margin of each of the latest fits, on its own predictions"
        keys = ["model", "metric", "version"]
        versions = GaugeMetricFamily(_PREFIX + "version_margin", meaning, labels=keys)
        for version, own in status.versions.items():
            versions.add_metric([model, own.metric, version], _number(own.margin))
        yield from (predictions, labels, scores, margins, errors, verdicts, versions)


def _number(value: float | None) -> float:
    return math.nan if value is None else value
