"""The console's ASGI application: the page's files, the sign-in address, and the door to the live connection."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from keepline.supervisor.access.caller import Caller, Restrictions
from keepline.supervisor.console.live import serve_page
from keepline.supervisor.console.sign_ins import SIGN_IN_S, SignIns
from keepline.supervisor.frontend.server import Frontend

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_GUARDS = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


class Console:
    def __init__(self, frontend: Frontend, *, is_secure: bool, limits: Restrictions | None = None) -> None:
        self._core = frontend.core
        self._is_secure = is_secure
        self._sign_ins = SignIns(self._core.config, limits or Restrictions("/"))
        # Two daemons on one host share the browser's cookies, so each has a name of its own.
        daemon = hashlib.sha256(self._core.config.state.path.encode(errors="replace")).hexdigest()[:8]
        self._cookie_name = "__Host-" * is_secure + f"keepline-{daemon}"

    def sign_in_path(self, caller: Caller) -> str:
        """It works once, and not for long. The browser that opens it has the caller's roles."""
        return f"/sign-in?code={self._sign_ins.invite(caller)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            response = await self._answer(Request(scope))
            response.headers.update(_GUARDS)
            response.headers.setdefault("cache-control", "no-store")
            await response(scope, receive, send)
        elif scope["type"] == "websocket":
            socket = WebSocket(scope, receive, send)
            if scope["path"] == "/live" and self._is_from_our_page(socket):
                await serve_page(self._core, self._sign_ins, socket, self._cookies(socket))
            else:
                await socket.close()

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"]
        methods = ["GET"] if path == "/sign-in" else ["GET", "HEAD"]
        if path != "/sign-in" and path not in _files():
            return PlainTextResponse("There is no such page. The console is at /.", 404)
        if request.method not in methods:
            return PlainTextResponse("This address takes only GET.", 405, {"allow": ", ".join(methods)})
        if path == "/sign-in":
            return await self._sign_in(request.query_params.get("code", ""))
        file = _files()[path]
        headers = {"etag": file.etag, "cache-control": "no-cache"}
        if request.headers.get("if-none-match") == file.etag:
            return Response(status_code=304, headers=headers)
        return Response(file.content, headers=headers, media_type=file.media_type)

    async def _sign_in(self, code: str) -> Response:
        if not (credentials := await self._sign_ins.redeem(code)):
            return Response(_files()["/"].content, 403, media_type="text/html")  # which tells why, from its address
        response = RedirectResponse(f"/#key={credentials.key}", 303)  # a fragment is sent to no server
        response.set_cookie(
            self._cookie_name, credentials.cookie, SIGN_IN_S, secure=self._is_secure, httponly=True, samesite="strict"
        )
        return response

    def _is_from_our_page(self, connection: HTTPConnection) -> bool:
        """SameSite counts every port of a host as one site, so the origin must be the very one that was asked."""
        host = connection.headers.get("host", "").lower()
        return connection.headers.get("origin") in (f"http://{host}", f"https://{host}")

    def _cookies(self, connection: HTTPConnection) -> list[str]:
        pairs = (pair.strip().partition("=") for pair in ";".join(connection.headers.getlist("cookie")).split(";"))
        return [value for name, _, value in pairs if name == self._cookie_name]


@cache
def _files() -> dict[str, _File]:
    files = {}
    for path in (Path(__file__).parent / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(path.suffix):
            content = path.read_bytes()
            address = "/" if path.name == "index.html" else f"/static/{path.name}"
            files[address] = _File(content, media_type, f'"{hashlib.sha256(content).hexdigest()[:16]}"')
    return files
