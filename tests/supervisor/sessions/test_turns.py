import math

import trio
from trio.testing import wait_all_tasks_blocked

from keepline.supervisor.sessions.turns import Ticket, Turns


class Reader:
    def __init__(self):
        self.is_congested, self.room = True, trio.Event()

    async def has_room(self):
        await self.room.wait()


async def test_a_client_that_does_not_read_is_passed_over_and_keeps_its_order():
    turns, deaf, order = Turns(), Reader(), []

    async def call(name, reader):
        with Ticket(turns, reader) as ticket:
            await ticket.turn(math.inf)
            await trio.lowlevel.checkpoint()
            order.append(name)

    async with trio.open_nursery() as nursery:
        with Ticket(turns):
            for name in "aAbcBd":
                nursery.start_soon(call, name, deaf if name.islower() else None)
                await wait_all_tasks_blocked()
        await wait_all_tasks_blocked()
        assert order == list("AB")
        deaf.is_congested = False
        deaf.room.set()
    assert order == list("ABabcd") and not turns.tickets and not turns.holder


async def test_a_wait_is_measured_and_bounded(autojump_clock):
    turns = Turns()

    async def hold():
        with Ticket(turns):
            await trio.sleep(5)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(hold)
        await wait_all_tasks_blocked()
        for patience_s, waited_s in [(2, None), (10, 3), (0, 0)]:
            with Ticket(turns) as ticket:
                assert await ticket.turn(patience_s) == waited_s
