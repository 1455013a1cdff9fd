"""The web UI at `/`. The browser sends audio, and the server encodes it in the selected profile like a device."""

import base64
import hashlib
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import FileResponse, JSONResponse

from melwire.errors import StreamError
from melwire_server.auth import parse_bearer_key
from melwire_server.gateways.uploads.errors import build_error_response
from melwire_server.gateways.uploads.response import UploadResponse
from melwire_server.gateways.web_ui import messages, recognition
from melwire_server.service import Service

STATIC_DIRECTORY = Path(__file__).with_name("static")
# Not from `mimetypes`: the system's table may map .js to text/plain, which browsers refuse to execute.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def _build_static_headers() -> dict[str, str]:
    """The content security policy allows the inline script of index.html by its hash, and no other."""
    (inline_script,) = re.findall(r"<script>(.*?)</script>", (STATIC_DIRECTORY / "index.html").read_text("utf-8"), re.S)
    script_hash = base64.b64encode(hashlib.sha256(inline_script.encode()).digest()).decode()
    directives = [
        "default-src 'self'",
        f"script-src 'self' 'sha256-{script_hash}'",
        "media-src blob:",
        "base-uri 'none'",
        "frame-ancestors 'none'",
    ]
    return {
        "content-security-policy": "; ".join(directives),
        "x-content-type-options": "nosniff",
        "cache-control": "no-cache",
    }


def create_router(service: Service) -> APIRouter:
    router = APIRouter()
    static_headers = _build_static_headers()
    static_files = {path.name: path for path in STATIC_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES}

    @router.api_route("/page/{name}", methods=["GET", "HEAD"])
    async def get_static_file(name: str) -> Response:
        if path := static_files.get(name):
            return FileResponse(path, headers=static_headers, media_type=MEDIA_TYPES[path.suffix])
        return Response(status_code=404)

    @router.api_route("/", methods=["GET", "HEAD"])
    async def get_index() -> Response:
        return await get_static_file("index.html")

    @router.post("/page/hello")  # a POST has an Origin header, so a disallowed origin fails at page load
    async def get_server_info(request: Request) -> Response:
        try:
            service.check_admission(parse_bearer_key(request.headers.get("authorization")))
        except StreamError as error:
            return build_error_response(error)
        return JSONResponse(messages.build_server_info(service))

    @router.post("/page/file")
    async def recognize_file() -> Response:
        handler = partial(recognition.recognize_upload, service)
        return UploadResponse(service, handler, keepalive_seconds=recognition.KEEPALIVE_INTERVAL_SECONDS)

    @router.websocket("/page/live")
    async def recognize_microphone(socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect, ConnectionError, RuntimeError):  # the browser may disconnect at any time
            await recognition.recognize_live_audio(service, socket)

    return router
