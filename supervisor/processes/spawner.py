"""The supervisor's side of the spawner: keeps one running, and asks it for workers."""

import contextlib
import itertools
import os
import socket
from collections.abc import Sequence
from weakref import WeakSet

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Fork, WorkerKind
from keepline.supervisor.processes.launch import Launched, launch_spawner
from keepline.supervisor.processes.worker import Worker, WorkerDied, request_for
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.fifo_lock import FifoLock
from keepline.supervisor.runtime.system_limits import within_system_limits

_FORK_S = 3
_BOOT_S = 15
_TRIES = 5


class Spawner:
    def __init__(self, launched: Launched, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._lock = FifoLock()
        self._ids = itertools.count(1)
        self._replaced = trio.lowlevel.ParkingLot()
        self._keeping = trio.CancelScope()
        self._take(launched)
        nursery.start_soon(self._keep_running)

    @property
    def pid(self) -> int | None:
        return None if self._worker.ended.is_set() else self._worker.pid

    async def fork(
        self, kind: WorkerKind, descriptors: Sequence[int] = (), *, outlives_supervisor: bool = False
    ) -> Worker:
        async with self._lock:
            for _ in range(_TRIES):
                if self._worker.ended.is_set():
                    with trio.move_on_after(_FORK_S):
                        await self._replaced.park()
                # Once asked for, a worker must get an owner.
                with contextlib.suppress(WorkerDied), within_system_limits(), trio.CancelScope(shield=True):
                    return await self._ask(Fork(kind, outlives_supervisor), descriptors)
        raise ToolError("limit_exceeded", "no worker process could be started; the server's log says why")

    def stop(self) -> None:
        self._keeping.cancel()
        self._process.kill()
        self._process.wait()

    def _take(self, launched: Launched) -> None:
        self._process = launched.process
        self._worker = Worker(launched.process.pid, launched.pipe, self._nursery)
        self._children = WeakSet[Worker]()
        self._nursery.start_soon(_hold_open, launched.lifeline, self._worker, self._children)
        self._has_answered = False
        self._replaced.unpark_all()

    async def _keep_running(self) -> None:
        failed_boots = 0
        with self._keeping:
            while True:
                await self._worker.ended.wait()
                self._process.kill()
                status = self._process.wait()
                failed_boots = failed_boots + 1 if status > 0 and not self._has_answered else 0
                log.warning("the spawner ended with status %d; starting another", status)
                await trio.sleep(min(failed_boots, 30))
                try:
                    self._take(launch_spawner())
                except OSError as error:
                    log.error("the spawner could not be started: %s", error)
                    await trio.sleep(1)

    async def _ask(self, order: Fork, descriptors: Sequence[int]) -> Worker:
        """Each try has a new pipe, so a child forked by a spawner that then died finds it closed, and ends."""
        spawner, children = self._worker, self._children
        pipe, their_pipe = socket.socketpair()
        with contextlib.ExitStack() as ours:
            ours.enter_context(pipe)
            with their_pipe:
                pending = spawner.submit(request_for(next(self._ids), order), [their_pipe.fileno(), *descriptors])
            if not await pending.settles_within(_FORK_S if self._has_answered else _BOOT_S):
                spawner.kill()
                await spawner.ended.wait()
            pid = msgspec.json.decode(pending.reply().result, type=int)
            self._has_answered = True
            ours.pop_all()
        children.add(worker := Worker(pid, pipe, self._nursery))
        return worker


async def _hold_open(lifeline: int, spawner: Worker, children: WeakSet[Worker]) -> None:
    """Closing it kills a spawner's workers too, so it stays open for as long as any of them lives."""
    try:
        await spawner.ended.wait()
        while living := next((child for child in children if not child.ended.is_set()), None):
            await living.ended.wait()
    finally:
        os.close(lifeline)
