"""Serves Prometheus metrics at /metrics and a health check at /health.

It answers on the service's own event loop, so a service that hangs fails its health check.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from streamlabel.errors import ConfigError
from streamlabel.wire.protocol import Status

_PATIENCE = 5.0


class _Metrics(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for name, count in asdict(status.counts).items():
            meaning = f"{name.replace('_', ' ').capitalize()} since the process started"
            yield CounterMetricFamily(f"streamlabel_{name}", meaning, count)
        log = status.labels
        for name, meaning, value in (
            ("healthy", "1 if connected, committing and publishing", status.problem is None),
            ("symbols", "Symbols in memory", status.symbols),
            ("open_windows", "Windows without a label yet", status.open_windows),
            ("held", "Bars that leapt ahead and wait for the next", status.held),
            ("log_first", "The oldest offset in the label log", log.first),
            ("log_end", "The offset of the next label", log.end),
            ("unpublished", "Labels that the broker has not confirmed", log.end - log.published),
        ):
            yield GaugeMetricFamily(f"streamlabel_{name}", meaning, value)


async def _answer(
    status: Callable[[], Status],
    registry: CollectorRegistry,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
        request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PATIENCE)
        path = request.partition(b" ")[2].partition(b" ")[0].partition(b"?")[0]
        code, kind, body = (
            "404 Not Found",
            "text/plain; charset=utf-8",
            b"try /health or /metrics\n",
        )
        if path == b"/metrics":
            code, kind, body = "200 OK", CONTENT_TYPE_LATEST, generate_latest(registry)
        elif path == b"/health":
            problem = status().problem
            code = "503 Service Unavailable" if problem else "200 OK"
            body = f"{problem or 'ok'}\n".encode()
        head = f"HTTP/1.0 {code}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + (b"" if request.startswith(b"HEAD ") else body))


@asynccontextmanager
async def monitoring(status: Callable[[], Status], host: str, port: int) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(_Metrics(status))
    ProcessCollector(registry=registry)
    try:
        server = await asyncio.start_server(partial(_answer, status, registry), host, port)
    except OSError as error:
        raise ConfigError(f"metrics_port: cannot listen on {host}:{port}: {error}") from None
    with closing(server):
        yield
