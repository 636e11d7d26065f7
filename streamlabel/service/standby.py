"""Starts a service that has a standby or a replica: first its name, then its state."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from pathlib import Path

from streamlabel.config import Config
from streamlabel.service.claim import Claim
from streamlabel.service.monitor import serving
from streamlabel.service.replica import Replica
from streamlabel.service.runner import Service
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage.checkpoint import Checkpoint
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.store import StateInUseError, Store, lock
from streamlabel.wire import mqtt
from streamlabel.wire.errors import ServiceError
from streamlabel.wire.protocol import Extent

logger = logging.getLogger("streamlabel")


@asynccontextmanager
async def taking_over(
    settings: ServiceSettings, configs: Sequence[Config], *, waits: bool, replica_url: str | None
) -> AsyncIterator[Service]:
    """A service that is ready to run. Unless it `waits`, a name that is held is an error."""
    state = settings.state_file
    state.parent.mkdir(parents=True, exist_ok=True)
    replica = Replica(replica_url, settings.instance_name, state) if replica_url else None
    claim = Claim(settings)
    if waits:
        await _stand_by(settings, claim)
    else:
        lock(state).close()
        await claim.acquire(None)
    with ExitStack() as stack:
        renewal = stack.enter_context(ExitStack())
        renewal.enter_context(claim.repeated())
        # Only now that the last holder is cut off does the replica have all that it will publish.
        if replica:
            replica.catch_up(claim.last.term if claim.last else 0)
        store = stack.enter_context(closing(Store(state)))
        if claim.last:
            _compare(store, claim.last.labels, must_continue=waits)
        service = Service(settings, configs, store, claim=claim, replica=replica)
        if replica:
            async with mqtt.connect(settings) as link:
                await claim.confirm(link)  # we may have hung meanwhile, and must not start a term
            stack.enter_context(replica.replicating(store))
        ready = asyncio.create_task(service.ready.wait())
        ready.add_done_callback(lambda _: renewal.close())
        stack.callback(ready.cancel)
        yield service


async def _stand_by(settings: ServiceSettings, claim: Claim) -> None:
    async with AsyncExitStack() as stack:
        if port := settings.metrics_port:
            host = settings.metrics_host
            await stack.enter_async_context(
                serving([], lambda: claim.problem, host, port, when_well="standing by")
            )
        logger.info("standing by for %r on %s", settings.instance_name, settings.address)
        await claim.acquire(lambda: _is_free(settings.state_file))
    logger.warning("taking over as %r", settings.instance_name)


def _is_free(state: Path) -> bool:
    try:
        lock(state).close()
    except StateInUseError:
        return False
    return True


def _compare(store: Store, announced: Extent, must_continue: bool) -> None:
    """Hold the state file against the log that the name's last holder has published."""
    if not announced.published or store.get("restored", bool):
        return
    checkpoint = store.get("checkpoint", Checkpoint)
    logs = (
        [checkpoint.header.log, *checkpoint.header.ancestors.get("labels", {})]
        if checkpoint
        else []
    )
    if announced.log not in logs:
        if must_continue:
            raise ServiceError(
                f"{store.path} does not hold the log {announced.log}: give a standby the "
                "primary's --state or --replica. To start afresh, leave out --standby"
            )
    elif announced.log == logs[0] and Log(store, "labels", "").end < announced.published:
        # It is as old as a backup, and must not use the later offsets again.
        with store.transaction():
            store.put("restored", True)
