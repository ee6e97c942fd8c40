from types import SimpleNamespace

import pytest
import trio

from keepline.protocol.errors import ToolError
from keepline.supervisor.actors.seats import Place, Seats

BOARD = SimpleNamespace(name="board", max_sessions=1)


def place(owner):
    return Place(owner, "job", [BOARD.name])


def take(seats, owner):
    async def taking():
        with seats.attempting(place(owner)) as attempt:
            return await seats.take([BOARD], 0, attempt)

    return trio.run(taking)


@pytest.fixture
def restarted():
    seats = Seats()
    for owner in ("first", "second"):
        seats.keep(place(owner), [BOARD])
    return seats


def test_a_kept_place_is_for_its_own_call_alone(restarted):
    with pytest.raises(ToolError, match="max_sessions"):
        take(restarted, "newcomer")
    restarted.release(take(restarted, "first"))
    assert take(restarted, "second").device is BOARD


def test_places_that_nobody_claims_free_their_device(restarted):
    restarted.drop_unclaimed()
    assert take(restarted, "newcomer").device is BOARD


def test_a_call_that_fails_before_its_turn_gives_up_its_place(restarted):
    async def failing():
        with restarted.attempting(place("first")):
            raise ToolError("session_exists", "taken")

    with pytest.raises(ToolError, match="taken"):
        trio.run(failing)
    assert take(restarted, "second").device is BOARD


def test_unclaimed_places_are_handed_on_again_and_latecomers_are_sent_after_them(restarted):
    assert restarted.adjourn() == [place("first"), place("second")]
    with pytest.raises(ToolError) as refusal:
        take(restarted, "newcomer")
    assert refusal.value.details == {"outcome": "not_applied", "call_again": True}
