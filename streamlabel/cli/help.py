"""`--help` shows a command's own flags and the everyday settings, and `--help-all` every flag."""

import argparse
from collections.abc import Iterable
from typing import Any

#: Of the flags in titled groups, `--help` shows only these.
EVERYDAY = {
    *("--profit", "--stop", "--horizon", "--entry", "--events", "--cost", "--indicators"),
    *("--session", "--stamped", "--interval"),
    *("--timezone", "--features", "--map"),
    *("--target", "--refit"),
    *("--broker", "--state"),
}


class _FullHelp(argparse.HelpFormatter):
    """Its usage line leaves the flags to the list below, unless one is required."""

    def add_usage(
        self, usage: str | None, actions: Iterable[argparse.Action], *_: Any, **__: Any
    ) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        options = argparse.Action([], "options", nargs="?")
        super().add_usage(usage, [*needed, options], [])


class _ShortHelp(_FullHelp):
    def start_section(self, heading: str | None) -> None:
        self.is_own_section = heading in ("positional arguments", "options")
        super().start_section(heading)

    def add_argument(self, action: argparse.Action) -> None:
        if self.is_own_section or EVERYDAY.intersection(action.option_strings):
            super().add_argument(action)


class _ShowAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        parser.formatter_class = _FullHelp
        parser.print_help()
        parser.exit()


def add_help_all(parser: argparse.ArgumentParser) -> None:
    """Shortens the command's `--help`, and adds the flag that shows the rest."""
    parser.formatter_class = _ShortHelp
    parser.add_argument("--help-all", action=_ShowAll, nargs=0, help="show every flag")
