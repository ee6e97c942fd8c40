import pytest

from keepline.workers.telnet.chatter import Chatter


def wake_ups(ring_bytes, size, every_s, seconds=10):
    """How often a worker wakes for a device that sends so much so often, and the longest that any of it waits."""
    chatter, count, longest_s, waiting = Chatter(ring_bytes), 0, 0, []
    for number in range(int(seconds / every_s)):
        waiting.append(now := 100 + number * every_s)
        if now >= chatter.listen_at:
            chatter.note(min(size * len(waiting), ring_bytes), now)
            count, longest_s, waiting = count + 1, max(longest_s, now - waiting[0]), []
    return count, longest_s


def test_a_device_that_logs_without_a_pause_wakes_its_worker_twenty_times_a_second():
    count, longest_s = wake_ups(1 << 20, 80, 0.001)
    assert 200 <= count <= 220 and longest_s <= 0.051


@pytest.mark.parametrize(
    ("ring_bytes", "size", "every_s"), [(1 << 20, 80, 0.0625), (1 << 20, 16384, 0.001), (4096, 4096, 0.001)]
)
def test_a_trickle_and_a_flood_are_taken_as_they_come(ring_bytes, size, every_s):
    assert wake_ups(ring_bytes, size, every_s) == (int(10 / every_s), 0)
