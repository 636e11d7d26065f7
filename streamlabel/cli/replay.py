import argparse
import sys

from streamlabel.cli import broker, files, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_file_arguments(parser)
    parser.add_argument(
        "--speed", type=float, metavar="N", help="N times real time (default: flat out)"
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=60,
        metavar="SECONDS",
        help="give up when the service makes no progress for this long (default: 60)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--warm",
        action="store_true",
        help="publish no labels of these bars, as for a symbol that comes from another instance",
    )
    mode.add_argument(
        "--unpaced",
        action="store_true",
        help="publish on bars/<symbol> without waiting for a service; a broker may drop bars",
    )
    broker.add_broker(parser)
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.client.replay import replay, replay_unpaced

    settings = broker.load_broker(args)
    chunks = files.bar_chunks(args)
    features = files.split_names(args.features)
    broker.log_to_stderr()
    if args.unpaced:
        sent = broker.run_async(
            replay_unpaced(chunks, settings, features=features, speed=args.speed)
        )
        print(f"published {sent:,} bars", file=sys.stderr)
        return 0
    pace = {"speed": args.speed, "patience": args.patience}
    done = broker.run_async(replay(chunks, settings, features=features, warm=args.warm, **pace))
    summary = f"the service took {done.counted:,} bars"
    if done.repaired:
        summary += f", of which {done.repaired:,} filled holes"
    if done.skipped:
        summary += f", and skipped {done.skipped:,} that it already had"
    if done.unowned:
        summary += f"; {done.unowned:,} are of symbols that no instance lists"
    if done.refused:
        summary += f"; it refused {done.refused:,}, such as: {done.reason}"
    print(summary, file=sys.stderr)
    return 1 if done.refused or done.unowned else 0
