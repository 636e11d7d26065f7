"""Running several coroutines as one."""

import asyncio
from collections.abc import Coroutine
from typing import Any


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
