"""Settings from a TOML file, the environment and flags. A later source wins.

In the file, labelling rules are top-level keys, `[labels.NAME]` tables are named variations on
them, `[service]` holds the service's own settings, and `[[inputs]]` others' formats of message.
"""

import argparse
import os
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from streamlabel.config import Config, Settings
from streamlabel.errors import ConfigError

ENVIRONMENT_PREFIX = "STREAMLABEL_"
_NOT_RULES = ("service", "labels", "inputs")


def add_flags(
    parser: argparse.ArgumentParser,
    model: type[Settings],
    title: str,
    only: Collection[str] | None = None,
) -> Callable[..., argparse.Action]:
    """One flag for each of the model's settings. Pydantic checks the values.

    Returns the function that adds another flag under the same title.
    """
    group = parser.add_argument_group(title)
    for name, field in model.model_fields.items():
        if only is not None and name not in only:
            continue
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif get_origin(field.annotation) is Literal:
            options = {"metavar": "|".join(map(str, get_args(field.annotation)))}
        elif get_origin(field.annotation) in (list, tuple):
            options["action"] = "append"
        shown = isinstance(field.default, str | int | float) and field.annotation is not bool
        default = f" (default: {field.default})" if shown and field.default != "" else ""
        text = (field.description or "") + default
        group.add_argument("--" + name.replace("_", "-"), help=text.replace("%", "%%"), **options)
    return group.add_argument


def add_config_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        default=os.environ.get(ENVIRONMENT_PREFIX + "CONFIG") or None,
        help="a TOML file of settings; STREAMLABEL_<SETTING> variables and flags override it",
    )


def add_rules(parser: argparse.ArgumentParser) -> None:
    """`--config` and a flag for each labelling rule."""
    add_config_file(parser)
    add_flags(parser, Config, "labelling rules")


def read_config_file(args: argparse.Namespace) -> dict[str, Any]:
    if getattr(args, "config", None) is None:
        return {}
    try:
        document = tomllib.loads(args.config.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"{args.config} is not valid TOML in UTF-8: {error}") from None
    for table in ("service", "labels"):
        if not isinstance(document.get(table, {}), dict):
            raise ConfigError(f"{args.config}: {table!r} must be a table")
    return document


def overrides(model: type[Settings], args: argparse.Namespace) -> tuple[dict[str, Any], ...]:
    """The model's settings that the environment gives, then those that flags give."""
    names = model.model_fields
    environment = {name: os.environ.get(ENVIRONMENT_PREFIX + name.upper()) for name in names}
    flags = {name: getattr(args, name, None) for name in names}
    return tuple(
        {name: value for name, value in source.items() if value not in (None, "")}
        for source in (environment, flags)
    )


def load_configs(args: argparse.Namespace) -> list[Config]:
    """Every named set of rules. Where the file has several, `--name` picks one."""
    document = read_config_file(args)
    shared = {key: value for key, value in document.items() if key not in _NOT_RULES}
    environment, flags = overrides(Config, args)
    tables = document.get("labels", {})
    if tables and (chosen := {**environment, **flags}.get("name")):
        if chosen not in tables:
            raise ConfigError(f"name: {args.config} has {', '.join(tables)}, but no {chosen!r}")
        tables = {chosen: tables[chosen]}
    if not all(isinstance(table, dict) for table in tables.values()):
        raise ConfigError(f"{args.config}: write each named set of rules as a [labels.NAME] table")
    variations = [{**table, "name": name} for name, table in tables.items()] or [{}]
    return [Config.layered(shared, variation, environment, flags) for variation in variations]


def load_config(args: argparse.Namespace) -> Config:
    """The rules for a command that takes one set."""
    first, *others = configs = load_configs(args)
    if others:
        names = ", ".join(config.name for config in configs)
        raise ConfigError(f"{args.config} has several sets of rules ({names}): pick one by --name")
    return first
