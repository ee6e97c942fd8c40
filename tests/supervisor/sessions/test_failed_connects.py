import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.session import Settings
from keepline.supervisor.runtime.events import Topic
from keepline.supervisor.sessions.failed_connects import FailedConnects


async def test_a_day_of_failures_is_told_hourly_for_each_kind(autojump_clock):
    events, told, settings = Topic(), [], Settings(host="r1\nforged", port=23)
    failures = FailedConnects(events)
    with events.listening(told.append):
        for minute in range(24 * 60):
            failures.note(settings, ToolError("timeout" if minute % 2 else "connect_failed", "it is down"))
            await trio.sleep(60)
        failures.note(settings, ToolError("timeout", "it is down"), is_last=True)
    assert len(told) == 2 * 24 + 1
    assert told[-1].text == "could not connect to r1 forged port 23 in 1441 tries: it is down"
