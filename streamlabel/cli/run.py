"""`streamlabel run`: files or a vendor's bars, the service and a learner, in one process."""

import argparse
import gc
import logging
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from streamlabel.cli import broker, files, models, options, vendors
from streamlabel.config import Config
from streamlabel.errors import ConfigError
from streamlabel.service.settings import ServiceSettings
from streamlabel.wire.broker import BrokerSettings

if TYPE_CHECKING:
    from streamlabel.feeds import Feed
    from streamlabel.pipeline import Pipeline

log = logging.getLogger("streamlabel")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (FILE... | VENDOR SYMBOL...) [--learn] [options]"
    parser.epilog = "Without --broker it starts a broker of its own, on 127.0.0.1, with a secret."
    add = parser.add_argument
    add(
        "words",
        nargs="+",
        metavar="SOURCE",
        help="files of bars; or alpaca or an exchange, and its symbols: binance BTC/USDT",
    )
    add("--learn", action="store_true", help="train a model, and print predictions, not labels")
    add("--model", metavar="MODEL", help=models.MODEL_HELP)
    add("--speed", type=float, metavar="N", help="for files, N times real time (default: flat out)")
    add("--json", action="store_true", help="JSON Lines even on a terminal")
    models.add_learner(parser)
    vendors.add_vendor(parser)
    files.add_file_arguments(parser, flag="--history")
    files.add_feature_bars(parser)
    broker.add_broker(parser)
    own = ServiceSettings.model_fields.keys() - BrokerSettings.model_fields.keys()
    add = options.add_flags(parser, ServiceSettings, "service", own - {"inputs", "symbols"})
    add("--port", type=int, metavar="PORT", help="of its own broker (default: the last, or any)")
    add("--no-page", action="store_true", help="do not serve the live page")
    options.add_config_file(parser)
    options.add_flags(parser, Config, "labelling rules", Config.model_fields.keys() - {"interval"})


def run(args: argparse.Namespace) -> int:
    is_live = _names_a_vendor(args.words)
    settings = broker.load_service(args)
    function = files.take_feature_function(args)
    if function is not None and not args.learn:
        raise ConfigError("--features module:function needs --learn, since the learner calls it")
    _refuse_idle_flags(args, settings, is_live)
    if not is_live:
        args.interval = args.bar_interval
    configs = options.load_configs(args)
    broker.log_to_stderr()

    from streamlabel.cli.kernel import load_kernel
    from streamlabel.cli.table import label_printer
    from streamlabel.pipeline import Pipeline, Replay

    with ExitStack() as stack:
        source: Feed | Replay
        if is_live:
            source = stack.enter_context(vendors.open_feed(args, args.words[0], args.words[1:]))
        else:
            args.files = args.words
            chunks = files.bar_chunks(args)
            # A file that cannot be read must fail before a broker or a state file is made.
            bars = chain([next(chunks)], chunks)
            source = Replay(bars, files.split_names(args.features), args.speed)
        pipeline = Pipeline(source, settings, configs, port=args.port, page=not args.no_page)
        pipeline.durable = is_live or settings.state is not None
        pipeline.on_ready = lambda url: _say_ready(pipeline, url)
        if args.learn:
            pipeline.function = function
            add_learner(pipeline, args)
            pipeline.on_prediction = models.prediction_printer(json=args.json)
        else:
            pipeline.on_label = label_printer(json=args.json)
        load_kernel()
        began = time.monotonic()
        # A full collection would walk all of numba's objects while a label waits.
        gc.freeze()
        try:
            broker.run_async(broker.until_terminated(pipeline.run()))
        except KeyboardInterrupt:
            _say_scores(pipeline)
            raise
    if not is_live:
        print(_summary(pipeline, time.monotonic() - began), file=sys.stderr)
    _say_scores(pipeline)
    computed = pipeline.learner.follower.computed if pipeline.learner else None
    if computed and computed.failed:
        print(f"the function gave no features for {computed.failed:,} windows", file=sys.stderr)
        return 0 if is_live else 1
    return 1 if pipeline.progress.refused else 0


def add_learner(pipeline: "Pipeline", args: argparse.Namespace) -> None:
    """Only a ready model gets the standard indicators unasked: any other may be made for others."""
    from streamlabel.learn.catalogue import READY, has_own_features
    from streamlabel.learn.task import absent_features
    from streamlabel.pipeline import Replay

    made = models.load_model(args)
    first, *others = pipeline.configs
    features = [*files.split_names(args.features), *pipeline.settings.trade_features]
    if not (features or pipeline.function or first.indicators or has_own_features(made)):
        if args.model and args.model not in READY:
            raise ConfigError(
                f"{args.model} has no features to learn from: give it those of your research by "
                "--features module:function or a file's columns, or pass --indicators standard"
            )
        log.info("neither --features nor --indicators is given, so it uses the standard indicators")
        first = first.replace(indicators="standard")
    pipeline.configs = [first, *others]
    features += first.indicator_names
    known = () if pipeline.function else features
    pipeline.learner, pipeline.model = models.load_learner(args, made, known_features=known)
    pipeline.patience = args.patience
    pipeline.prediction_retention_mb = args.prediction_retention_mb
    pipeline.pin = args.pin
    # A function may bring features, as may signals beside a vendor's bars. The first window tells.
    if pipeline.function or (first.takes_signals and not isinstance(pipeline.source, Replay)):
        return
    if absent := absent_features(pipeline.learner.features, features):
        raise ConfigError(
            f"the model needs the features {absent!r:.200}: name a function or a file's columns by "
            "--features or, if the model was made for indicators, name those by --indicators"
        )


def _names_a_vendor(words: Sequence[str]) -> bool:
    if not words[0].isalnum() or all(Path(word).exists() for word in words):
        return False
    if len(words) == 1:
        raise ConfigError(
            f"there is no file {words[0]!r}; if it is a vendor, name its symbols after it"
        )
    return True


def _refuse_idle_flags(args: argparse.Namespace, settings: ServiceSettings, is_live: bool) -> None:
    if not args.learn:
        _refuse(args, models.LEARNER_FLAGS, "needs --learn")
    if is_live:
        _refuse(args, ("speed", "features", "bars", "adjust"), "applies only to files")
    else:
        _refuse(args, (*vendors.VENDOR_FLAGS, "files"), "applies only to a vendor's live bars")
    if "broker" in settings.model_fields_set:
        _refuse(args, ["port"], "is for the embedded broker, but another is named")
    if args.port is not None and not 0 < args.port < 2**16:
        raise ConfigError("--port must be from 1 to 65535")


def _refuse(args: argparse.Namespace, names: Sequence[str], why: str) -> None:
    for name in names:
        if getattr(args, name) is not None:
            flag = {"files": "history", "published_as": "as"}.get(name, name)
            raise ConfigError(f"--{flag.replace('_', '-')} {why}")


def _say_ready(pipeline: "Pipeline", url: str) -> None:
    topics = pipeline.settings.labels_topic
    if pipeline.learner is not None:
        topics += f" and predictions/{pipeline.model}/{{symbol}}"
    print(f"the broker is at {url}, with {topics}", file=sys.stderr)
    if pipeline.durable:
        log.info("the state is in %s", pipeline.settings.state_file)


def _say_scores(pipeline: "Pipeline") -> None:
    if pipeline.learner is not None:
        print(f"{pipeline.model}: {pipeline.learner.scores}", file=sys.stderr)


def _summary(pipeline: "Pipeline", seconds: float) -> str:
    bars = pipeline.progress
    if not bars.number:  # the counts come only at the end
        return f"stopped after {seconds:.1f} s, before the end of the files"
    text = f"{bars.counted:,} bars in {seconds:.1f} s; {pipeline.open_windows:,} windows are open"
    if bars.skipped:
        text += f"; skipped {bars.skipped:,} bars that the state already had"
    if bars.refused:
        text += f"; refused {bars.refused:,}, such as: {bars.reason}"
    return text
