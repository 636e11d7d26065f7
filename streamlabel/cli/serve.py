import argparse
import gc
import logging
import signal
import sys
from contextlib import AsyncExitStack, closing

from streamlabel.cli import broker, options
from streamlabel.cli.kernel import load_kernel
from streamlabel.config import Config
from streamlabel.service.settings import ServiceSettings
from streamlabel.wire.broker import BrokerSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    own = ServiceSettings.model_fields.keys() - BrokerSettings.model_fields.keys()
    broker.add_broker(parser)
    options.add_flags(parser, ServiceSettings, "service", own - {"inputs"})
    parser.add_argument(
        "--standby",
        action="store_true",
        help="wait until the instance's name and state file are free, and then take over",
    )
    parser.add_argument(
        "--replica",
        metavar="URL",
        help="where Litestream keeps the state for other machines, such as s3://bucket/labels",
    )
    options.add_rules(parser)


def run(args: argparse.Namespace) -> int:
    settings = broker.load_service(args)
    configs = options.load_configs(args)
    broker.log_to_stderr()
    # Until the service can drain, there is nothing to drain: every write is a transaction.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if sys.platform != "win32":
        # A closed terminal or a log rotation sends it, and neither is a reason to stop.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if args.standby:
        load_kernel()  # now, so that a takeover does not wait for it
    broker.run_async(_serve(settings, configs, args.standby, args.replica))
    return 0


async def _serve(
    settings: ServiceSettings, configs: list[Config], standby: bool, replica: str | None
) -> None:
    import asyncio

    from streamlabel.service.runner import Service
    from streamlabel.service.storage.store import Store

    logger = logging.getLogger("streamlabel")
    async with AsyncExitStack() as stack:
        if standby or replica:
            from streamlabel.service.standby import taking_over

            service = await stack.enter_async_context(
                taking_over(settings, configs, waits=standby, replica_url=replica)
            )
        else:
            store = stack.enter_context(closing(Store(settings.state_file)))
            service = Service(settings, configs, store)
        status = service.status()
        logger.info(
            "%s has %d symbols, %d open windows and %d labels so far",
            *(settings.state_file, status.symbols, status.open_windows, status.end),
        )
        if settings.metrics_port:
            from streamlabel.service.monitor import monitoring

            where = settings.metrics_host, settings.metrics_port
            await stack.enter_async_context(monitoring(service, *where))
        if settings.web_port:
            from streamlabel.live import live_page

            address = await stack.enter_async_context(live_page(service, settings.web_port))
            logger.info("the live page is at %s", address)
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(service.stop))
        # A full collection would walk all of numba's objects while a label waits.
        gc.freeze()
        await service.run()
    logger.info("stopped")
