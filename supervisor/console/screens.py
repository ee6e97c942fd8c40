"""One session's screen, redrawn as output comes. It consumes nothing, and keeps no idle session from timing out."""

from typing import Annotated

import trio
from msgspec import Meta, Struct

from keepline.protocol.errors import ToolError
from keepline.protocol.text import DrawScreen
from keepline.supervisor.console.overview import row_of
from keepline.supervisor.console.page import Page
from keepline.supervisor.sessions.session import Session
from keepline.supervisor.tools.reading import draw_screen, wait_for_output
from keepline.supervisor.tools.sessions import look_up

_FRAME_S = 0.05
_LOOK_AGAIN_S = 1
_REST_PER_DRAWING = 3  # a device that never stops printing gets a quarter of one text worker


class SessionView(Struct, tag="session"):
    id: Annotated[str, Meta(max_length=200)]


async def feed(page: Page, view: SessionView) -> None:
    """It follows the name: when a session ends and another takes its name, that one is shown."""
    call = page.new_call()
    while True:
        session = look_up(call, view.id)
        await page.begin_watching("telnet_history", "console_watch", call.target)
        if session:
            await _follow(page, view.id, session)
        await page.show("session", None)
        await trio.sleep(_LOOK_AGAIN_S)


async def _follow(page: Page, session_id: str, session: Session) -> None:
    drawn_to = -1
    while not session.is_closed:
        position, started_at = session.ring.end, trio.current_time()
        await page.show("session", row_of(session_id, session))
        if position != drawn_to:
            await _draw(page, session, position)
            drawn_to = position
        await trio.sleep(max(_FRAME_S, min(_LOOK_AGAIN_S, _REST_PER_DRAWING * (trio.current_time() - started_at))))
        await wait_for_output(session, position, _LOOK_AGAIN_S)


async def _draw(page: Page, session: Session, position: int) -> None:
    try:
        screen = await draw_screen(page.new_call(), session, DrawScreen(position, colour=True))
    except ToolError as error:  # the next output gets another try
        if not session.is_closed:
            await page.tell("refusal", error.as_object())
        return
    is_secret = not session.is_closed and session.guard.is_at_password_prompt()
    await page.show("screen", {"lines": screen.lines, "cursor": screen.cursor, "asks_for_password": is_secret})
