import argparse
import json
import signal
from contextlib import aclosing
from pathlib import Path
from typing import Literal

from streamlabel.cli import broker, options
from streamlabel.errors import InputError
from streamlabel.saving import replace_file
from streamlabel.wire.broker import BrokerSettings

_SAVE_SECONDS = 0.2


def offset(text: str) -> int | Literal["earliest"]:
    return "earliest" if text == "earliest" else int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--offset", type=offset, metavar="N|earliest", help="where to start (default: now)"
    )
    parser.add_argument(
        "--offset-file",
        type=Path,
        metavar="FILE",
        help="resume from the offset that is kept in this file; at first, from the earliest",
    )
    parser.add_argument("--symbol", action="append", help="only this symbol; may be repeated")
    parser.add_argument("--name", help="only the labels of this set of rules")
    parser.add_argument("--count", type=int, metavar="N", help="stop after N labels")
    parser.add_argument("--json", action="store_true", help="JSON Lines even on a terminal")
    broker.add_broker(parser)
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    settings = broker.load_broker(args)
    broker.log_to_stderr()
    if args.count is not None and args.count < 1:
        raise InputError("--count must be at least 1")
    broker.run_async(_tail(settings, args))
    return 0


async def _tail(settings: BrokerSettings, args: argparse.Namespace) -> None:
    import asyncio

    from streamlabel.cli.table import label_printer
    from streamlabel.client.subscriber import subscribe

    show, offsets = label_printer(json=args.json), _OffsetFile(args.offset_file)
    start = dict(offsets.next) or args.offset
    if start is None and args.offset_file:
        start = "earliest"  # "now" could not be saved until a label came
    labels = subscribe(
        settings, offset=start, symbols=args.symbol, name=args.name, reached=offsets.next
    )

    async def follow() -> None:
        shown = 0
        async with aclosing(labels):
            async for label in labels:
                show(label)
                offsets.next[label.log] = label.offset + 1
                if (shown := shown + 1) == args.count:
                    return

    task, loop = asyncio.create_task(follow()), asyncio.get_running_loop()
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
    try:
        while not task.done():
            await asyncio.wait([task], timeout=_SAVE_SECONDS)
            offsets.save()
        if not task.cancelled():
            task.result()
    finally:
        task.cancel()
        offsets.save()


class _OffsetFile:
    """The next offset of each log, as a JSON object."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.next: dict[str, int] = {}
        if path is not None and path.exists():
            try:
                self.next = {log: int(n) for log, n in json.loads(path.read_bytes()).items()}
            except (ValueError, TypeError, AttributeError):
                raise InputError(f"{path} is not an offset file that tail wrote") from None
        self._saved = dict(self.next)

    def save(self) -> None:
        if self._path is None or self.next == self._saved:
            return
        replace_file(self._path, json.dumps(self.next).encode())
        self._saved = dict(self.next)
