"""Serves the page, and the one document of state that it asks for each second."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from streamlabel import charts
from streamlabel.live import content
from streamlabel.live.budget import Budget
from streamlabel.live.learners import following_learners
from streamlabel.live.watching import Watcher
from streamlabel.service import queries
from streamlabel.service.monitor import listening
from streamlabel.service.runner import Service
from streamlabel.wire.access import is_secret
from streamlabel.wire.predictions import LearnerStatus

_ADDRESS = "127.0.0.1"
_OWN_HOSTS = (_ADDRESS, "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
        "img-src data:; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
#: A page asks each second. One that has not for so many is taken to be closed.
_PAGE_SILENCE = 2.5
_PAUSE = 0.05

Learners = Callable[[], Sequence[LearnerStatus]]


@asynccontextmanager
async def live_page(
    service: Service,
    port: int = 0,
    learners: Learners | None = None,
    secret: str | None = None,
    has_finished: Callable[[], bool] = lambda: False,
) -> AsyncIterator[str]:
    """Serve the page during the block, on the service's event loop, and yield its address.

    Unless an error ends the block, the pages that are open are told of the end.

    Args:
        service: the one to show. It need not be connected yet.
        port: on 127.0.0.1; 0 takes any that is free.
        learners: gives the statuses of the learners to show. By default they come from the broker.
        secret: if given, a browser must once open the address with `?token=` and this.
        has_finished: says whether the input has come to its end.

    Raises:
        ConfigError: if the port is taken.
    """
    app = web.Application(middlewares=[_own_host_only])
    if secret is not None:
        app.middlewares.append(_secret_only(secret))
    _add_files(app)
    async with AsyncExitStack() as stack:
        if learners is None:
            learners = await stack.enter_async_context(following_learners(service))
        state = _State(service, learners)
        stack.push_async_callback(state.watcher.close)
        app.router.add_get("/state", state.answer)
        port = await stack.enter_async_context(listening(app, _ADDRESS, port, "web_port"))
        try:
            yield f"http://{_ADDRESS}:{port}/"
        except asyncio.CancelledError:
            await state.tell_pages("stopped")
            raise
        await state.tell_pages("finished" if has_finished() else "stopped")


@web.middleware
async def _own_host_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site could point its own name at this machine. A tunnel may change the port."""
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    if (name if port.isdigit() else host) not in _OWN_HOSTS:
        raise web.HTTPForbidden(text="open this page as 127.0.0.1 or localhost\n")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


def _secret_only(secret: str) -> Middleware:
    """Moves the secret from the address to a cookie, and answers nothing without that."""
    # The pages of all runs share the host's cookies.
    cookie = f"streamlabel-{hashlib.sha256(secret.encode()).hexdigest()[:8]}"

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_secret(request.query.get("token"), secret):
            response = web.Response(status=303, headers={"Location": "./"})
            response.set_cookie(cookie, secret, httponly=True, samesite="Lax")
            return response
        if not is_secret(request.cookies.get(cookie), secret):
            text = "open the address that `streamlabel run` gave, with its ?token=\n"
            return web.Response(status=403, text=text)
        return await handler(request)

    return check


def _add_files(app: web.Application) -> None:
    page = charts.assets(__package__, "page.html").replace("$style", charts.style(__package__))
    script = charts.script(
        __package__, "request.js", "tables.js", "chart.js", "steady.js", "main.js"
    )
    app.router.add_get("/", _file(page.encode(), "text/html"))
    app.router.add_get("/page.js", _file(script.encode(), "text/javascript"))
    library = charts.chart_library("the live page")
    app.router.add_get("/plotly.js", _file(library, "text/javascript"))


def _file(body: bytes, kind: str) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return answer


class _State:
    def __init__(self, service: Service, learners: Learners) -> None:
        self._service = service
        self._learners = learners
        self._budget = Budget()
        self.watcher = Watcher(service.journal, self._budget)
        self._ended: str | None = None
        #: When each page that is yet to hear of the end last asked.
        self._pages: dict[str, float] = {}

    async def tell_pages(self, ended: str) -> None:
        """Wait until each open page has asked once more, so that it takes this for no crash."""
        self._ended = ended
        while self._open_pages():
            await asyncio.sleep(_PAUSE)

    def _open_pages(self) -> dict[str, float]:
        since = time.monotonic() - _PAGE_SILENCE
        return {page: asked for page, asked in self._pages.items() if asked > since}

    async def answer(self, request: web.Request) -> web.Response:
        try:
            chosen = msgspec.convert(dict(request.query), content.PageChoices, strict=False)
        except msgspec.ValidationError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        async with self._budget.turn():
            body = msgspec.json.encode(self._describe(chosen))
        if self._ended:
            self._pages.pop(chosen.page, None)
        elif chosen.page:
            self._pages = self._open_pages() | {chosen.page: time.monotonic()}
        return web.Response(body=body, content_type="application/json")

    def _describe(self, request: content.PageChoices) -> dict[str, Any]:
        status = msgspec.structs.replace(self._service.status(), owns=None)
        if request.hidden and not self._ended:
            return {"status": status}
        journal = self._service.journal
        table = journal.intake.table
        engines = table.labelers.engines
        engine = engines.get(request.name) or next(iter(engines.values()))
        name = engine.config.name
        now = time.time_ns()
        state: dict[str, Any] = {
            "status": status,
            "ended": self._ended,
            "rules": engine.config.model_dump(mode="json"),
            "totals": content.totals(journal, name),
            "symbols": content.symbol_rows(journal, name, request, now),
            "learners": [
                msgspec.structs.asdict(own) | {"is_last_will": own.is_last_will}
                for own in self._learners()
                if own.learns_from(status) and own.name in (None, name)
            ],
        }
        symbol = request.symbol or min(table.states, default="")
        if symbol:
            state["chosen"] = queries.symbol_status(journal, symbol, name, now)
        if symbol in table.states or symbol in table.activity.idle:
            state["chart"] = content.chart(self.watcher.recent(symbol), engine)
            state["reading"] = self.watcher.is_reading(symbol)
        return state
