import argparse
import json
import signal
from contextlib import aclosing
from pathlib import Path

from streamlabel.cli import broker, options
from streamlabel.errors import InputError
from streamlabel.saving import replace_file
from streamlabel.wire.broker import BrokerSettings

_SAVE_SECONDS = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--offset",
        type=broker.offset,
        metavar="[LOG:]N|earliest",
        help="where to start (default: now)",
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

    from streamlabel.cli import pipe

    offsets = _OffsetFile(args.offset_file)
    task = asyncio.create_task(_follow(settings, args, offsets))
    loop = asyncio.get_running_loop()
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
    try:
        while not task.done():
            await asyncio.wait([task], timeout=_SAVE_SECONDS)
            offsets.save()
        if not task.cancelled():
            task.result()
        # Stopped on purpose, and the reader lives to finish what it has taken.
        if offsets.before and (not task.cancelled() or pipe.has_reader()):
            offsets.before = None
    finally:
        task.cancel()
        offsets.save()


async def _follow(
    settings: BrokerSettings, args: argparse.Namespace, offsets: "_OffsetFile"
) -> None:
    from streamlabel.cli import pipe
    from streamlabel.cli.table import label_printer
    from streamlabel.client.subscriber import subscribe

    show = label_printer(json=args.json)
    start = dict(offsets.next) or args.offset
    if start is None and args.offset_file:
        start = "earliest"  # "now" could not be saved until a label came
    # What lies in a pipe, or in its reader's buffer, dies with the reader. So the reader gets one
    # label at a time, and has dealt with it when it takes the next.
    in_step = args.offset_file is not None and pipe.can_watch()
    labels = subscribe(
        settings, offset=start, symbols=args.symbol, name=args.name, reached=offsets.next
    )
    shown = 0
    async with aclosing(labels):
        async for label in labels:
            show(label)
            if in_step:
                await pipe.until_read()
                offsets.before = offsets.next | {label.log: label.offset}
            offsets.next[label.log] = label.offset + 1
            shown += 1
            if shown == args.count:
                return


class _OffsetFile:
    """The next offset of each log, as a JSON object."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.next: dict[str, int] = {}
        #: Saved instead, while the reader may still be working on the latest label.
        self.before: dict[str, int] | None = None
        if path is not None and path.exists():
            try:
                self.next = {log: int(n) for log, n in json.loads(path.read_bytes()).items()}
            except (ValueError, TypeError, AttributeError):
                raise InputError(f"{path} is not an offset file that tail wrote") from None
        self._saved = dict(self.next)

    def save(self) -> None:
        offsets = dict(self.before or self.next)
        if self._path is None or offsets == self._saved:
            return
        replace_file(self._path, json.dumps(offsets).encode())
        self._saved = offsets
