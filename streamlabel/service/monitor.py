"""Serves Prometheus metrics at /metrics and a health check at /health.

It answers on the service's own event loop, so a service that hangs fails its health check.
"""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from aiohttp import web
from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from streamlabel.errors import ConfigError
from streamlabel.schema import CENSOR_REASONS, OUTCOMES
from streamlabel.service import queries
from streamlabel.service.activity import CAUSES
from streamlabel.service.runner import Service
from streamlabel.times import SECOND

#: These counts come with labels.
_ITEMISED = ("labels", "censored", "refused")


class _Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        status = self._service.status()
        for name, count in asdict(status.counts).items():
            if name not in _ITEMISED:
                yield _counter(name, value=count)
        log = status.labels
        for name, meaning, value in (
            ("symbols", "Symbols in memory", status.symbols),
            ("unlabelled_symbols", "Symbols that go without labels", status.unlabelled_symbols),
            ("held", "Bars and trades that wait at the gate", status.held),
            ("log_first", "The oldest offset in the label log", log.first),
            ("log_end", "The offset of the next label", log.end),
            ("unpublished", "Labels that the broker has not confirmed", log.end - log.published),
        ):
            yield GaugeMetricFamily(f"streamlabel_{name}", meaning, value)
        newest = queries.newest_stamp(self._service.journal)
        if newest is not None:
            meaning = "Seconds since the newest stamp of any symbol's bar"
            age = (time.time_ns() - newest) / SECOND
            yield GaugeMetricFamily("streamlabel_last_bar_age_seconds", meaning, age)
        yield from self._itemised()

    def _itemised(self) -> Iterator[Metric]:
        """Every series is there from the start, so that a rate sees its first step."""
        intake = self._service.journal.intake
        activity = intake.activity
        labels = _counter("labels", "name", "outcome")
        censored = _counter("censored", "name", "reason")
        refused = _counter("refused", "reason")
        meaning = "Windows without a label yet"
        windows = GaugeMetricFamily("streamlabel_open_windows", meaning, labels=["name"])
        for name, engine in intake.table.labelers.engines.items():
            windows.add_metric([name], engine.open_count)
            for outcome in OUTCOMES:
                labels.add_metric([name, outcome], sum(activity.by_outcome[name][outcome]))
            for reason in CENSOR_REASONS:
                censored.add_metric([name, reason], activity.censored[name, reason])
        for cause in CAUSES.values():
            refused.add_metric([cause], activity.causes[cause])
        yield from (labels, censored, refused, windows)


def _counter(name: str, *labels: str, value: int | None = None) -> CounterMetricFamily:
    meaning = f"{name.replace('_', ' ').capitalize()} since the process started"
    return CounterMetricFamily(f"streamlabel_{name}", meaning, value, labels or None)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, setting: str) -> AsyncIterator[int]:
    """Serve `app` during the block, and yield its port. `setting` is named if that is taken."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise ConfigError(f"{setting}: cannot listen on {host}:{port}: {error}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def monitoring(
    service: Service,
    host: str,
    port: int,
    others: Sequence[Collector] = (),
    find_other_problem: Callable[[], str | None] = lambda: None,
) -> AbstractAsyncContextManager[None]:
    """Serve the service's /metrics, with those of `others`, and its /health during the block."""
    return serving(
        [_Metrics(service), *others],
        lambda: service.status().problem or find_other_problem(),
        host,
        port,
        lambda: service.status().warnings(),
    )


@asynccontextmanager
async def serving(
    collectors: Sequence[Collector],
    find_problem: Callable[[], str | None],
    host: str,
    port: int,
    find_warnings: Callable[[], list[str]] = list,
    when_well: str = "ok",
) -> AsyncIterator[None]:
    """Serve /metrics and /health during the block. Warnings alone do not fail the check."""
    registry = CollectorRegistry()
    for collector in collectors:
        registry.register(collector)
    ProcessCollector(registry=registry)
    healthy = Gauge("streamlabel_healthy", "1 if /health answers 200", registry=registry)
    healthy.set_function(lambda: not find_problem())

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    async def health(_: web.Request) -> web.Response:
        problem = find_problem()
        warnings = find_warnings()
        lines = [problem or ("degraded" if warnings else when_well), *warnings, ""]
        return web.Response(status=503 if problem else 200, text="\n".join(lines))

    async def elsewhere(_: web.Request) -> web.Response:
        return web.Response(status=404, text="try /health or /metrics\n")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/health", health)
    app.router.add_get("/{path:.*}", elsewhere)
    async with listening(app, host, port, "metrics_port"):
        yield
