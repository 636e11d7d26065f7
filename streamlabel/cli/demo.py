"""`streamlabel demo`: labels on standard output, and what is going on on standard error."""

import argparse
import signal
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from streamlabel.cli.files import add_file_arguments, load_bars
from streamlabel.cli.options import add_rules, load_configs
from streamlabel.times import SECOND

if TYPE_CHECKING:
    import pandas as pd

    from streamlabel.demo import Result

#: On a terminal the replay is spread over this long, so that one can watch the labels arrive.
_WATCHING_SECONDS = 5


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
    add_rules(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.cli.broker import run_async
    from streamlabel.cli.table import label_printer
    from streamlabel.demo import sample_bars, stream

    configs = load_configs(args)
    bars = load_bars(args) if args.files else sample_bars()
    _load_kernel()
    # The state file is removed however we are told to stop.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: signal.raise_signal(signal.SIGINT))

    show, began = label_printer(json=args.json), time.monotonic()
    outcomes = Counter(profit=0, stop=0, timeout=0)

    def on_label(label: Any) -> None:
        outcomes[label.outcome] += 1
        show(label)

    def on_ready(url: str) -> None:
        source = "bars" if args.files else "daily GOOG bars from matplotlib's sample data"
        _say(f"A broker and the service are running at {url}.")
        _say(f"Replaying {len(bars):,} {source}. A subscriber receives:\n")

    speed = _watchable_speed(bars) if args.speed is None else args.speed
    result = run_async(stream(bars, configs, on_label, on_ready=on_ready, speed=speed))
    _say(_summary(result, outcomes, time.monotonic() - began))
    return 1 if result.bars.refused else 0


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _load_kernel() -> None:
    """Before the event loop starts, since compiling would stall it for longer than MQTT waits."""
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                _say("First run: compiling the kernel, which takes some seconds. It is kept.")

        def on_end(self, _: object) -> None:
            pass

    # The compiler's callbacks would swallow a KeyboardInterrupt, and there is nothing to clean up.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with event.install_listener("numba:compile", Notice()):
            from streamlabel.engine.streaming import Engine

            engine = Engine()
            engine.update("warm-up", 0, 1.0)
            Engine.restore(engine.snapshot())
    finally:
        signal.signal(signal.SIGINT, handler)


def _watchable_speed(bars: "pd.DataFrame") -> float | None:
    seconds = (bars["time"].max().value - bars["time"].min().value) / SECOND
    return seconds / _WATCHING_SECONDS if sys.stdout.isatty() and seconds else None


def _summary(result: "Result", outcomes: Counter[str], seconds: float) -> str:
    total, bars = outcomes.total(), result.bars
    shares = (f"{n:,} {outcome} ({n / max(total, 1):.0%})" for outcome, n in outcomes.items())
    lines = [
        f"\n{bars.counted:,} bars gave {total:,} labels in {seconds:.1f} s: {', '.join(shares)}.",
        f"Windows still open, for later bars to decide: {result.open_windows:,}.",
    ]
    if bars.refused:
        lines.append(f"Bars refused: {bars.refused:,}. The last: {bars.reason}")
    return "\n".join(lines)
