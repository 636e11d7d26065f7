"""`streamlabel learn`: a model that follows the service, and publishes its predictions."""

import argparse
import gc
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from streamlabel.cli import broker, models, options
from streamlabel.cli.files import add_feature_bars, split_names, take_feature_function
from streamlabel.service.settings import ServiceSettings

if TYPE_CHECKING:
    from streamlabel.learn.process import LearnerProcess


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=models.MODEL_HELP)
    models.add_learner(parser)
    add(
        "--features",
        action="append",
        metavar="NAMES",
        help="the model's inputs (default: all), or module:function, which makes them from bars",
    )
    add_feature_bars(parser)
    add("--checkpoint", type=Path, metavar="FILE", help="default: streamlabel-<as>.learner")
    add("--name", help="the rules to learn from (default: the first that has features)")
    add("--symbols", action="append", metavar="NAMES", help="learn from these, and wait for them")
    add("--start", choices=["earliest", "now"], default="earliest", help="where a new one begins")
    add("--forget-log", action="store_true", help="keep the model, but begin again at --start")
    add("--print", action="store_true", help="also print the predictions")
    options.add_flags(parser, ServiceSettings, "monitoring", {"metrics_port", "metrics_host"})
    broker.add_broker(parser)
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.learn.process import LearnerProcess

    settings = broker.load_broker(args)
    # Only from flags: a file or environment that is shared with the service names its port.
    flags = options.overrides(ServiceSettings, args)[1]
    monitor = ServiceSettings(**{k: v for k, v in flags.items() if k.startswith("metrics_")})
    broker.log_to_stderr()
    function = take_feature_function(args)
    made = models.load_model(args)
    learner, model = models.load_learner(args, made, features=split_names(args.features))
    process = LearnerProcess(
        learner,
        model,
        settings,
        args.checkpoint or Path(f"streamlabel-{model}.learner"),
        symbols=split_names(args.symbols) or None,
        name=args.name,
        start=args.start,
        patience=args.patience,
        retention_mb=args.prediction_retention_mb,
        pin=args.pin,
        function=function,
        on_prediction=models.prediction_printer() if args.print else None,
    )
    if args.forget_log:
        learner.forget_log()
    models.log.info("%s publishes on predictions/%s/<symbol> at %s", model, model, settings.address)
    broker.run_async(broker.until_terminated(_learn(process, monitor)))
    models.log.info("%s: %s", model, learner.scores)
    return 0


async def _learn(process: "LearnerProcess", monitor: ServiceSettings) -> None:
    async with AsyncExitStack() as stack:
        if monitor.metrics_port:
            from streamlabel.learn.metrics import LearnerMetrics
            from streamlabel.service.monitor import serving

            metrics = [LearnerMetrics(process.status)]
            where = monitor.metrics_host, monitor.metrics_port
            await stack.enter_async_context(
                serving(metrics, lambda: process.announcer.problem, *where)
            )
        # A full collection would walk all of the libraries' objects while a prediction waits.
        gc.freeze()
        await process.run()
