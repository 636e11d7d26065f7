"""`streamlabel restore`: a backup in place of the state file, while the service is stopped."""

import argparse
import sys
from pathlib import Path

from streamlabel.cli import broker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("copy", type=Path, metavar="FILE", help="the backup, which stays as it is")
    broker.add_state(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.service.storage.backup import restore

    state = broker.state_file(args)
    kept = restore(args.copy.expanduser(), state)
    print(f"restored {state}", file=sys.stderr)
    if kept is not None:
        print(f"the file that was there is now {kept}", file=sys.stderr)
    return 0
