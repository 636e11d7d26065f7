"""Running several coroutines as one, and slow work beside them."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


async def in_background(work: Callable[[], Result]) -> Result:
    """As `asyncio.to_thread`, but a process that is told to stop does not wait for the work."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def until_one_ends(*parts: Coroutine[Any, Any, object]) -> None:
    """When any returns or raises, cancel the others, last first, and wait for each to end.

    Unlike a `TaskGroup` it raises the error itself, and a part outlasts those that follow it.
    """
    tasks = [asyncio.create_task(part) for part in parts]
    errors: list[BaseException] = []
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Those that have ended go first, since theirs is the error that caused any other.
        tasks.reverse()
        for task in sorted(tasks, key=lambda task: not task.done()):
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled() and (error := task.exception()):
                errors.append(error)
        if errors:
            raise errors[0]
