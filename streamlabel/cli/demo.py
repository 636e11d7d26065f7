"""`streamlabel demo`: labels on standard output, and what is going on on standard error."""

import argparse
import signal
import sys
import time
from collections import Counter, deque
from typing import TYPE_CHECKING, Any

from streamlabel.cli import models
from streamlabel.cli.files import add_file_arguments, load_bars, split_names
from streamlabel.cli.options import add_rules, load_configs
from streamlabel.cli.run import add_learner
from streamlabel.service.settings import ServiceSettings
from streamlabel.times import SECOND
from streamlabel.wire.predictions import PublishedPrediction

if TYPE_CHECKING:
    import pandas as pd

    from streamlabel.pipeline import Pipeline

#: On a terminal the replay is spread over this long, so that one can watch the labels arrive.
_WATCHING_SECONDS = 5
_PREDICTIONS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no FILE it uses Google's daily prices from matplotlib's sample data."
    add_file_arguments(parser, nargs="*")
    parser.add_argument(
        "--speed",
        type=float,
        metavar="N",
        help=f"N times real time (default: all in {_WATCHING_SECONDS} s; flat out in a pipe)",
    )
    parser.add_argument("--json", action="store_true", help="JSON Lines even on a terminal")
    parser.add_argument("--model", metavar="MODEL", help=models.MODEL_HELP)
    models.add_learner(parser)
    add_rules(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.cli.broker import run_async
    from streamlabel.cli.kernel import load_kernel
    from streamlabel.cli.table import label_printer
    from streamlabel.demo import sample_bars
    from streamlabel.pipeline import Pipeline, Replay

    configs = load_configs(args)
    bars = load_bars(args) if args.files else sample_bars()
    load_kernel()
    # The state file is removed however we are told to stop.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: signal.raise_signal(signal.SIGINT))

    show = label_printer(json=args.json)
    outcomes = Counter(profit=0, stop=0, timeout=0)
    latest: deque[PublishedPrediction] = deque(maxlen=_PREDICTIONS_SHOWN)

    def on_label(label: Any) -> None:
        outcomes[label.outcome] += 1
        show(label)

    def on_ready(url: str) -> None:
        source = "bars" if args.files else "daily GOOG bars from matplotlib's sample data"
        _say(f"A broker, the service and a learner are running at {url}")
        _say(f"Replaying {len(bars):,} {source}. A subscriber receives:\n")

    speed = _watchable_speed(bars) if args.speed is None else args.speed
    source = Replay(bars, split_names(args.features), speed)
    pipeline = Pipeline(source, ServiceSettings(), configs, durable=False, on_ready=on_ready)
    pipeline.on_label = on_label
    pipeline.on_prediction = latest.append
    add_learner(pipeline, args)
    began = time.monotonic()
    run_async(pipeline.run())
    _say_summary(pipeline, outcomes, time.monotonic() - began)
    _say_score(pipeline, latest)
    return 1 if pipeline.progress.refused else 0


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _watchable_speed(bars: "pd.DataFrame") -> float | None:
    seconds = (bars["time"].max().value - bars["time"].min().value) / SECOND
    return seconds / _WATCHING_SECONDS if sys.stdout.isatty() and seconds else None


def _say_summary(pipeline: "Pipeline", outcomes: Counter[str], seconds: float) -> None:
    total = outcomes.total()
    bars = pipeline.progress
    shares = (f"{n:,} {outcome} ({n / max(total, 1):.0%})" for outcome, n in outcomes.items())
    _say(f"\n{bars.counted:,} bars gave {total:,} labels in {seconds:.1f} s: {', '.join(shares)}.")
    _say(f"Windows still open, for later bars to decide: {pipeline.open_windows:,}.")
    if bars.refused:
        _say(f"Bars refused: {bars.refused:,}. The last: {bars.reason}")


def _say_score(pipeline: "Pipeline", latest: deque[PublishedPrediction]) -> None:
    if pipeline.learner is None or not latest:
        return
    _say(f"\nThe model {pipeline.model!r} predicted each label as its window opened. The latest:\n")
    for said in latest:
        _say(models.describe(said))
    _say(f"\nWith only the labels that had resolved by then: {pipeline.learner.scores}")
    _say("It takes a lead of over two standard errors to show skill.")
