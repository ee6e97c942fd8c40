import trio
from trio.testing import wait_all_tasks_blocked

from keepline.supervisor.runtime.fifo_lock import FifoLock


async def test_turns_come_in_order_and_a_cancelled_waiter_gives_up_its_own():
    lock, order, scopes = FifoLock(), [], [trio.CancelScope() for _ in range(5)]

    async def take_turn(number):
        with scopes[number]:
            async with lock:
                await trio.lowlevel.checkpoint()
                order.append(number)

    async with trio.open_nursery() as nursery, lock:
        for number in range(5):
            nursery.start_soon(take_turn, number)
            await wait_all_tasks_blocked()
        scopes[2].cancel()
    assert order == [0, 1, 3, 4]
    async with lock:
        order.append("free again")
