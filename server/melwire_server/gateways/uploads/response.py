"""The response to an upload: one body, or server-sent events."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from melwire.concurrency import cancel_and_wait
from melwire.errors import MelwireError
from melwire_server.gateways.uploads.errors import build_error_response, describe_error
from melwire_server.gateways.uploads.form import Upload
from melwire_server.gateways.uploads.store import get_upload_store
from melwire_server.service import Service

EVENT_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class EventStream:
    """Server-sent events. The headers go out with the first event, so that an earlier error keeps its HTTP status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = False

    async def _send_body(self, text: str, *, more_body: bool = True) -> None:
        if not self.started:
            self.started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": EVENT_STREAM_HEADERS})
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": more_body})

    async def send_event(self, event: dict[str, Any]) -> None:
        await self._send_body(f"data: {json.dumps(event)}\n\n")

    async def keep_alive(self) -> None:
        await self._send_body(":\n\n")

    async def close(self) -> None:
        await self._send_body("data: [DONE]\n\n", more_body=False)


UploadHandler = Callable[[Upload, EventStream], Awaitable[Response | None]]


class UploadResponse(Response):
    """Receives the upload and calls `handler`, which returns a response or sends events. A disconnect cancels it.

    With `keepalive_seconds`, the response is an event stream with a comment at that interval, even while it is queued.
    """

    def __init__(self, service: Service, handler: UploadHandler, *, keepalive_seconds: float | None = None) -> None:
        super().__init__()
        self._store = get_upload_store(service)
        self._handler = handler
        self._keepalive_seconds = keepalive_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        events = EventStream(send)
        with suppress(ClientDisconnect, ConnectionError):
            try:
                async with self._store.receive_upload(Request(scope, receive)) as upload:
                    response = await _run_until_disconnect(self._run_handler(upload, events), receive)
            except MelwireError as error:
                response = None if events.started else build_error_response(error)
                if events.started:
                    await events.send_event(describe_error(error))
            await (response(scope, receive, send) if response else events.close())

    async def _run_handler(self, upload: Upload, events: EventStream) -> Response | None:
        keepalive_task = asyncio.create_task(self._send_keepalives(events))
        try:
            async with self._store.acquire_decoder_slot(upload):
                return await self._handler(upload, events)
        finally:
            await cancel_and_wait(keepalive_task)

    async def _send_keepalives(self, events: EventStream) -> None:
        while self._keepalive_seconds:
            await asyncio.sleep(self._keepalive_seconds)
            await events.keep_alive()


async def _run_until_disconnect[T](awaitable: Awaitable[T], receive: Receive) -> T:
    async def wait_for_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    handler_task = asyncio.ensure_future(awaitable)
    disconnect_task = asyncio.create_task(wait_for_disconnect())
    try:
        await asyncio.wait([handler_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
        if not handler_task.done():
            raise ConnectionResetError
        return handler_task.result()
    finally:
        await cancel_and_wait(handler_task, disconnect_task)
