"""A session's phases, and every way from one to another.

A session is `ready` once it is connected and logged in. Its connection has `dropped` if it is to be dialled again, and
`ended` if not; an inactive session can still be read. An event that a phase does not list leaves it as it is: a
connection lost while opening or reconnecting is for the task that is logging in to deal with.
"""

from typing import Literal

Phase = Literal["opening", "active", "reconnecting", "inactive", "closed"]
Event = Literal["ready", "dropped", "ended", "closed"]

TRANSITIONS: dict[Phase, dict[Event, Phase]] = {
    "opening": {"ready": "active", "closed": "closed"},
    "active": {"dropped": "reconnecting", "ended": "inactive", "closed": "closed"},
    "reconnecting": {"ready": "active", "ended": "inactive", "closed": "closed"},
    "inactive": {"closed": "closed"},
    "closed": {},
}
