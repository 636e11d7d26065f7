"""Picks the command and turns our errors into one line and an exit code.

Each command is a module here with `add_arguments(parser)` and `run(args) -> int`. Only the chosen
one is imported, and it imports heavy libraries inside `run`, so that `--help` answers at once.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from streamlabel.cli.help import add_help_all
from streamlabel.errors import StreamlabelError

COMMANDS = {
    "demo": "stream real prices through the service and a model, and show labels and predictions",
    "run": "from files or an exchange to labels and predictions, in one process",
    "label": "label the bars in files",
    "check": "say what looks odd in files of bars, or in the rules for them",
    "sweep": "count the labels of files under many widths and horizons",
    "report": "write a one-page HTML report on the labels of a file",
    "serve": "label bars from MQTT and publish the labels",
    "replay": "publish a file's bars to the service",
    "feed": "publish an exchange's live bars to the service",
    "learn": "train a model on the service's labels, and publish its predictions",
    "tail": "print labels as the service publishes them",
    "status": "show how the service is doing",
    "windows": "list the windows that the service has open for a symbol",
    "export": "write the service's labels to a file, or continuously to a folder or database",
    "backup": "copy the service's state file, also while it runs",
    "restore": "put a backup in the state file's place",
}


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("streamlabel", version("streamlabel"))
        parser.exit()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # It quotes stray arguments, and a URL may hold a password.
        super().error(re.sub(r"(?<=://)\S*(?=@)|(?<=password=)\S*", "***", message))


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(
        prog="streamlabel", description="Triple-barrier labels, the same in research and live."
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if words[:1] == [name]:
            module = import_module(f"streamlabel.cli.{name}")
            add_help_all(command)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    try:
        return int(args.run(args))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Keep Python's last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (StreamlabelError, OSError) as error:
        print(f"streamlabel {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
