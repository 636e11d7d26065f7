"""`streamlabel backup`: a copy of the state file, also while the service runs."""

import argparse
import sys
from pathlib import Path

from streamlabel.cli import broker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("copy", type=Path, metavar="FILE", help="the backup to write or replace")
    broker.add_state(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.service.storage.backup import back_up

    state = broker.state_file(args)
    copy = args.copy.expanduser()
    back_up(state, copy)
    print(f"wrote {copy}: {copy.stat().st_size / 1e6:.1f} MB", file=sys.stderr)
    return 0
