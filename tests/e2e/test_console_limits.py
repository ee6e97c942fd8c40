"""A console sign-in outlasts the daemon that made it, so it must obey the flags of the next."""

import json
from urllib.parse import urlsplit

import trio
from trio_websocket import open_websocket_url

from support.network import Served


def sign_in(served):
    address = urlsplit(served.home.run("console").stdout.strip())
    headers = served.fetch("GET", f"{address.path}?{address.query}").headers
    return headers["location"].partition("key=")[2], headers["set-cookie"].partition(";")[0]


def error_code(served, key, cookie, tool, arguments):
    async def ask():
        host = f"127.0.0.1:{served.http_port}"
        headers = [("origin", f"http://{host}"), ("cookie", cookie)]
        async with open_websocket_url(f"ws://{host}/live", extra_headers=headers) as page:
            await page.send_message(json.dumps({"type": "hello", "key": key}))
            await page.send_message(json.dumps({"type": "request", "id": 1, "action": tool, "arguments": arguments}))
            while (message := json.loads(await page.get_message()))["kind"] != "reply":
                pass
            return message["body"].get("error", {}).get("code")

    return trio.run(ask)


def test_a_sign_in_is_narrowed_by_the_flags_of_a_later_daemon(home):
    (inside := home.folder / "inside").mkdir()
    (outside := home.folder / "outside.db").touch()
    typing = "telnet_send", {"session_id": "none", "command": "reload"}
    reading = "sqlite_list_tables", {"db_path": str(outside)}
    halves = sign_in(served := Served(home))
    assert [error_code(served, *halves, *call) for call in (typing, reading)] == ["session_not_found", None]
    for flags, call in [
        (["--read-only"], typing),
        (["--role", "viewer"], typing),
        (["--tools", "telnet"], reading),
        (["--root", inside], reading),
    ]:
        home.run("stop")
        assert error_code(Served(home, *flags), *halves, *call) == "denied", flags
