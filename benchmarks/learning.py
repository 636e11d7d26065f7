"""`Learner.run` beside River's own delayed evaluation, with the same model and labels."""

import argparse
import time

from river import evaluate, linear_model, metrics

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
        rows.append(row)
    header = ["symbols", "labels", "Learner.run, a label", "accuracy", "River, a label", "accuracy"]
    print(table(header, rows))


if __name__ == "__main__":
    main()
