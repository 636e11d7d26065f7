"""`streamlabel feed`: a vendor's live bars, to the service or straight to labels."""

import argparse

from streamlabel.cli import broker, files, options, vendors
from streamlabel.config import Config
from streamlabel.errors import ConfigError
from streamlabel.service.settings import ServiceSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("vendor", metavar="VENDOR", help="alpaca, or an exchange as ccxt names it: binance, kraken")
    add("symbols", metavar="SYMBOL", nargs="+", help="as the vendor names it: BTC/USDT, AAPL")
    add("--label", action="store_true", help="print the labels, as `run` does, but save no state")
    vendors.add_vendor(parser)
    files.add_file_arguments(parser, flag="--history", without=("adjust", "bars", "features"))
    parser.set_defaults(file_options=[*parser.get_default("file_options"), "adjust"])
    broker.add_broker(parser)
    options.add_config_file(parser)
    rules = Config.model_fields.keys() - {"interval"}
    options.add_flags(parser, Config, "labelling rules, with --label", rules)


def run(args: argparse.Namespace) -> int:
    if args.label:
        return _label(args)
    from streamlabel.feeds.bridge import bridge

    if rules := options.overrides(Config, args)[1]:
        flag = "--" + next(iter(rules)).replace("_", "-")
        raise ConfigError(f"{flag} is a labelling rule: give it to `serve`, or add --label")
    settings = broker.load_broker(args)
    broker.log_to_stderr()
    with vendors.open_feed(args, args.vendor, args.symbols) as feed:
        broker.run_async(broker.until_terminated(bridge(feed, settings)))
    return 0


def _label(args: argparse.Namespace) -> int:
    from streamlabel.cli.kernel import load_kernel
    from streamlabel.cli.table import label_printer
    from streamlabel.pipeline import Pipeline

    if args.broker:
        raise ConfigError("--label has a broker of its own: to use yours, see `streamlabel run`")
    configs = [options.load_config(args)]
    broker.log_to_stderr(quiet=True)
    with vendors.open_feed(args, args.vendor, args.symbols) as feed:
        load_kernel()
        pipeline = Pipeline(feed, ServiceSettings(), configs, durable=False)
        pipeline.on_label = label_printer()
        broker.run_async(broker.until_terminated(pipeline.run()))
    return 0
