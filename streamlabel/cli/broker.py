"""What the commands that talk to a broker share: flags, settings, logging and the event loop."""

import argparse
import logging
import signal
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, Literal, TypeVar

from streamlabel.cli import options
from streamlabel.service.settings import ServiceSettings
from streamlabel.wire.broker import BrokerSettings

T = TypeVar("T")
S = TypeVar("S", bound=BrokerSettings)


def add_broker(parser: argparse.ArgumentParser) -> None:
    # A password has no flag, since any user of the machine can read a command line.
    options.add_flags(
        parser, BrokerSettings, "broker", BrokerSettings.model_fields.keys() - {"password"}
    )


def add_state(parser: argparse.ArgumentParser) -> None:
    """What says where the state file is."""
    options.add_flags(parser, ServiceSettings, "service", {"state", "instance"})
    options.add_config_file(parser)


def offset(text: str) -> int | dict[str, int] | Literal["earliest"]:
    """Reads N, LOG:N or earliest."""
    if text == "earliest":
        return "earliest"
    log, _, number = text.rpartition(":")
    return {log: int(number)} if log else int(number)


def load_broker(args: argparse.Namespace) -> BrokerSettings:
    """A client's share of the `[service]` table, the environment and the flags."""
    service_only = ServiceSettings.model_fields.keys() - BrokerSettings.model_fields.keys()
    return _load(BrokerSettings, args, service_only)


def load_service(args: argparse.Namespace) -> ServiceSettings:
    return _load(ServiceSettings, args, set())


def state_file(args: argparse.Namespace) -> Path:
    """For a command that needs no broker, and so is not held up by the broker's settings."""
    unneeded = BrokerSettings.model_fields.keys() - {"instance"}
    return _load(ServiceSettings, args, unneeded).state_file


def _load(model: type[S], args: argparse.Namespace, ignored: set[str]) -> S:
    document = options.read_config_file(args)
    table = document.get("service", {})
    if "inputs" in document:
        table["inputs"] = document["inputs"]
    environment, flags = options.overrides(model, args)
    given = {**table, **environment, **flags}
    return model(**{name: value for name, value in given.items() if name not in ignored})


def log_to_stderr(quiet: bool = False) -> None:
    """`quiet` leaves out all but warnings and errors."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", stream=sys.stderr)
    logging.getLogger("streamlabel").setLevel(logging.WARNING if quiet else logging.INFO)


async def until_terminated(work: Coroutine[Any, Any, None]) -> None:
    """SIGTERM cancels the work, which is then no failure."""
    import asyncio

    task = asyncio.create_task(work)
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        await task
    except asyncio.CancelledError:
        if (main := asyncio.current_task()) and main.cancelling():
            raise  # Ctrl-C, which has an exit code of its own.


def run_async(main: Coroutine[Any, Any, T]) -> T:
    import asyncio

    if sys.platform == "win32":
        factory = asyncio.SelectorEventLoop  # the default loop there cannot watch a socket
    else:
        from uvloop import new_event_loop as factory
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(main)
