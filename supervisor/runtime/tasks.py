"""Starting tasks that work for one client, in a nursery that serves them all."""

from collections import deque
from collections.abc import Awaitable, Callable

import trio

from keepline.supervisor.runtime.events import log

_SLOW_AFTER_S = 1
_SPARE_TASKS = 64
_PAUSE_S = 0.001

Work = Callable[[], Awaitable[object]]


async def contained(work: Work) -> None:
    """A fault ends this work alone, and is logged."""
    try:
        await work()
    except* Exception:
        log.exception("a task failed")


async def let_others_in(steps: float = 1) -> None:
    """After steps of long work. Another client's call takes several turns of the loop; a checkpoint gives one."""
    await trio.sleep(steps * _PAUSE_S)


class Cancellation:
    """Stops one piece of work, even before that has begun, through a scope that may go on to serve others."""

    __slots__ = ("is_cancelled", "scope")

    def __init__(self) -> None:
        self.is_cancelled = False
        self.scope: trio.CancelScope | None = None  # while the work runs

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.scope:
            self.scope.cancel()

    def use(self, scope: trio.CancelScope) -> trio.CancelScope:
        self.scope = scope
        if self.is_cancelled:
            scope.cancel()
        return scope


class OrderedTasks:
    """Work begins in the order in which it was started, where trio would run new tasks in any order.

    A few tasks stay on, each with its cancel scope, which saves making both for each call.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._unstarted: deque[tuple[Work, Cancellation]] = deque()
        self._spare_tasks = trio.lowlevel.ParkingLot()

    def start(self, work: Work, cancellation: Cancellation | None = None) -> None:
        self._unstarted.append((work, cancellation or Cancellation()))
        if not self._spare_tasks.unpark():
            self._nursery.start_soon(self._take_work)

    async def _take_work(self) -> None:
        with trio.CancelScope() as scope:
            while True:
                work, cancellation = self._unstarted.popleft()
                cancellation.use(scope)
                try:
                    await contained(work)
                finally:
                    cancellation.scope = None
                if scope.cancel_called or len(self._spare_tasks) >= _SPARE_TASKS:
                    return
                await self._spare_tasks.park()


class SlowCalls:
    """Work that goes on beside a call once that is slow. One timer serves all: a task for each costs half a query."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._due: dict[Work, float] = {}  # the earliest first
        self._begun: dict[Work, trio.CancelScope] = {}
        self._is_timing = False

    def add(self, work: Work) -> None:
        self._due[work] = trio.current_time() + _SLOW_AFTER_S
        if not self._is_timing:
            self._is_timing = True
            self._nursery.start_soon(self._time)

    def remove(self, work: Work) -> None:
        """Its call has ended."""
        self._due.pop(work, None)
        if scope := self._begun.pop(work, None):
            scope.cancel()

    async def _time(self) -> None:
        while self._due:
            await trio.sleep_until(next(iter(self._due.values())))
            now = trio.current_time()
            for work in [work for work, at in self._due.items() if at <= now]:
                del self._due[work]
                self._begun[work] = trio.CancelScope()
                self._nursery.start_soon(self._run, work)
        self._is_timing = False

    async def _run(self, work: Work) -> None:
        if scope := self._begun.get(work):
            with scope:
                await contained(work)
