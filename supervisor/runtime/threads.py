"""Disk calls, away from the loop."""

import errno
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
_Arguments = TypeVarTuple("_Arguments")


async def in_own_thread(work: Callable[[*_Arguments], T], *arguments: *_Arguments) -> T:
    """It queues behind no other thread, which a hung disk may hold. Raises `OSError` if no thread can be had."""
    try:
        return await trio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
    except RuntimeError as error:
        raise OSError(errno.EAGAIN, str(error)) from error
