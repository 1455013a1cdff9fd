"""Enforces the same-origin policy on the HTTP port, except for the origins of --allowed-origin."""

import ipaddress
from urllib.parse import urlsplit

from starlette import status
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from melwire_server.settings import Settings


def _is_ip_literal_or_localhost(host: str) -> bool:
    try:
        hostname = urlsplit(f"//{host}").hostname or ""
        return hostname == "localhost" or bool(ipaddress.ip_address(hostname))
    except ValueError:
        return False


def is_origin_allowed(settings: Settings, origin: str | None, host: str) -> bool:
    """Browsers send `Origin` with each WebSocket handshake and each POST. Other clients need not."""
    if origin is None or origin in settings.allowed_origin:
        return True
    # DNS rebinding: an attacker's page shares the server's origin if the attacker's host name resolves to it.
    # So a server without an API key trusts only host names that cannot be rebound.
    return origin.partition("://")[2] == host and (bool(settings.api_key) or _is_ip_literal_or_localhost(host))


class OriginCheckMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if is_origin_allowed(self._settings, headers.get("origin"), headers.get("host", "")):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            # Before the handshake is accepted, a close is sent as HTTP 403.
            await send({"type": "websocket.close", "code": status.WS_1008_POLICY_VIOLATION})
        else:
            message = "a page from this origin may not use the server: see --allowed-origin\n"
            await PlainTextResponse(message, status.HTTP_403_FORBIDDEN)(scope, receive, send)
