"""`Learner.run` beside River's own delayed evaluation, with the same model and labels.

Also what `Learner.run` adds to the calls of a model that it refits.
"""

import argparse
import time

from lightgbm import LGBMClassifier
from river import evaluate, linear_model, metrics
from sklearn.base import BaseEstimator, ClassifierMixin

import streamlabel as sl
from benchmarks.inputs import walk
from benchmarks.tables import duration, table
from streamlabel.learn import Learner

FEATURES = ["change", "volatility"]


def ours(labels):
    learner = Learner(linear_model.LogisticRegression(), FEATURES, target="meta")
    learner.run(labels)
    return learner.scores.model


def rivers(labels):
    """River takes a stream in order of entry, and hands the model whatever is in `x`."""
    ordered = labels.sort_values(["start", "symbol"])
    starts, ends = (ordered[name].astype("int64").tolist() for name in ("start", "end"))
    moments, delays = iter(starts), (end - start for start, end in zip(starts, ends, strict=True))
    rows = zip(*(ordered[name].tolist() for name in FEATURES), strict=True)
    xs = (dict(zip(FEATURES, row, strict=True)) for row in rows)
    return evaluate.progressive_val_score(
        zip(xs, ordered.meta.astype(bool).tolist(), strict=True),
        linear_model.LogisticRegression(),
        metrics.Accuracy(),
        moment=lambda _: next(moments),
        delay=lambda *_: next(delays),
    ).get()


class Timed(ClassifierMixin, BaseEstimator):
    """LightGBM, with the time of its own calls added up so that it can be left out."""

    seconds = 0.0

    def _timed(self, call, *arguments):
        began = time.process_time()
        result = call(*arguments)
        Timed.seconds += time.process_time() - began
        return result

    def fit(self, x, y):
        self.model_ = self._timed(LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1).fit, x, y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, x):
        return self._timed(self.model_.predict, x)

    def predict_proba(self, x):
        return self._timed(self.model_.predict_proba, x)


def refits(labels, fits=20):
    """The CPU seconds of `Learner.run` outside the model's own calls."""
    period = (labels.start.max() - labels.start.min()).floor("s") // fits
    learner = Learner(Timed(), FEATURES, target="meta", refit=period)
    Timed.seconds = 0.0
    began = time.process_time()
    learner.run(labels)
    return time.process_time() - began - Timed.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    total = 50_000 if parser.parse_args().quick else 1_000_000
    rows = []
    for symbols in 1, total // 100:
        bars = walk(symbols, total // symbols + 20).long_frame()
        bars["change"] = bars.groupby("symbol", observed=True).close.pct_change() * 100
        labels = sl.label(bars, columns=["end", "meta", "volatility"], features=["change"])
        row = [f"{symbols:,}", f"{len(labels):,}"]
        for side in ours, rivers:
            began = time.process_time()
            accuracy = side(labels)
            row += [duration((time.process_time() - began) / len(labels)), f"{accuracy:.2%}"]
        rows.append([*row, duration(refits(labels) / len(labels))])
    header = ["symbols", "labels", "Learner.run, a label", "accuracy", "River, a label", "accuracy"]
    print(table([*header, "20 refits, a label, without the model"], rows))


if __name__ == "__main__":
    main()
