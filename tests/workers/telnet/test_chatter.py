import itertools

import pytest

from keepline.workers.telnet.chatter import Chatter

STARVED_S = 0.01


def wake_ups(ring_bytes, size, every_s, wait_s):
    """How often a worker wakes in 10 s for so much so often, and the longest that any of it lies unread."""
    turns = itertools.count(16, 16)
    chatter = Chatter(ring_bytes, lambda: ((turn := next(turns)) * wait_s, turn))
    count, longest_s, waiting = 0, 0, []
    for number in range(int(10 / every_s)):
        waiting.append(now := 100 + number * every_s)
        if now >= chatter.listen_at:
            chatter.note(min(size * len(waiting), ring_bytes), now)
            count, longest_s, waiting = count + 1, max(longest_s, now - waiting[0]), []
    return count, longest_s


def test_on_a_starved_machine_endless_logging_wakes_a_worker_twenty_times_a_second():
    count, longest_s = wake_ups(1 << 20, 80, 0.001, STARVED_S)
    assert 200 <= count <= 240 and longest_s <= 0.051


@pytest.mark.parametrize(
    ("ring_bytes", "size", "every_s", "wait_s"),
    [
        pytest.param(1 << 20, 80, 0.001, 0.0005, id="cores to spare"),
        pytest.param(1 << 20, 80, 0.0625, STARVED_S, id="a trickle"),
        pytest.param(1 << 20, 16384, 0.001, STARVED_S, id="a flood"),
        pytest.param(4096, 4096, 0.001, STARVED_S, id="a flood into a small ring"),
    ],
)
def test_all_else_is_taken_as_it_comes(ring_bytes, size, every_s, wait_s):
    assert wake_ups(ring_bytes, size, every_s, wait_s) == (int(10 / every_s), 0)
