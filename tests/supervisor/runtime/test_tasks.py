import trio
from trio.testing import wait_all_tasks_blocked

from keepline.supervisor.runtime.tasks import Cancellation, OrderedTasks


async def test_a_cancellation_stops_its_own_work_alone_though_tasks_and_scopes_are_used_again():
    finished, go_on = [], trio.Event()

    async def start(name, event=None, *, is_cancelled=False):
        async def work():
            await (trio.lowlevel.checkpoint() if event is None else event.wait())
            finished.append(name)

        tasks.start(work, cancellation := Cancellation())
        if is_cancelled:
            cancellation.cancel()
        await wait_all_tasks_blocked()
        return cancellation

    async with trio.open_nursery() as nursery:
        tasks = OrderedTasks(nursery)
        over = await start("over")
        await start("in its task", go_on)
        over.cancel()
        await start("never begun", is_cancelled=True)
        (await start("stopped", go_on)).cancel()
        await wait_all_tasks_blocked()
        await start("after those")
        go_on.set()
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    assert finished == ["over", "after those", "in its task"]
