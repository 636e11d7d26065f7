"""`streamlabel check`: what looks odd in files of bars, or in the rules for them."""

import argparse
import sys
from collections import deque

from streamlabel.cli.files import add_file_arguments, add_signals, open_history, progress_bar
from streamlabel.cli.options import add_rules, load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_signals(parser)
    add_rules(parser)
    add_file_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = load_config(args)

    from streamlabel.files.bars import until_settled
    from streamlabel.files.labelling import Labelling
    from streamlabel.files.signals import read_signal_file

    with open_history(args) as history, progress_bar("reading") as history.on_progress:
        signals = None
        if args.signals:
            signals = read_signal_file(args.signals, history.options, args.signals_timezone)
        labelling = Labelling(history, config, ["outcome"], signals=signals)
        until_settled(lambda: deque(labelling.tables(), maxlen=0))
    print(history.summary(), file=sys.stderr)
    print("\n".join(labelling.checker.texts()) or "no findings")
    return 0
