"""Connects a session's RTP receiver, its stream and its results channel."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import WebSocket, WebSocketDisconnect, status

from melwire import errors
from melwire.concurrency import cancel_and_wait
from melwire.errors import StreamError
from melwire.rtp import results_channel
from melwire.v1 import speech_pb2 as pb
from melwire_server.auth import AUTHENTICATED
from melwire_server.gateways.rtp.receiver import RtpReceiver
from melwire_server.service import Service
from melwire_server.statuses import get_status
from melwire_server.stream import StreamInput

MIN_ACKNOWLEDGEMENT_INTERVAL_SECONDS = 0.01


class RtpSession:
    """Starts a stream for a peer whose offer was authenticated. `receiver` is closed when the stream ends."""

    def __init__(self, service: Service, open_message: pb.Open, receiver: RtpReceiver) -> None:
        self._open_message = open_message
        self._receiver = receiver
        self._websocket: WebSocket | None = None
        self._websocket_connected = asyncio.Event()
        self._open_response: asyncio.Future[pb.ServerMessage] = asyncio.get_running_loop().create_future()
        self.stream_task = asyncio.create_task(
            service.run_stream("rtp", AUTHENTICATED, self._iter_messages(), self._send_message)
        )
        self.stream_task.add_done_callback(lambda _: receiver.close())

    async def wait_until_open(self) -> None:
        """Raise the `StreamError` if the stream was rejected."""
        response = await self._open_response
        if response.HasField("error"):
            raise errors.parse_wire_error(response.error.code, response.error.message)

    async def serve_results(self, websocket: WebSocket) -> None:
        """Return when the stream has ended. A disconnect of `websocket` ends it."""
        await websocket.accept()
        await websocket.send_text(results_channel.serialize_message(self._open_response.result()))
        self._websocket = websocket
        self._websocket_connected.set()
        tasks = [asyncio.create_task(self._read_control_messages(websocket))]
        if self._receiver.offer.retransmit:
            tasks.append(asyncio.create_task(self._send_acknowledgements(websocket)))
        try:
            await asyncio.wait([self.stream_task, *tasks], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_wait(*tasks)
        if error := await self.stream_task:
            await websocket.close(get_status(error).close_code, error.code)
        else:
            await websocket.close(status.WS_1000_NORMAL_CLOSURE)

    async def _iter_messages(self) -> AsyncIterator[StreamInput]:
        yield pb.ClientMessage(open=self._open_message)
        async for message in self._receiver.iter_messages():
            yield message

    async def _send_message(self, message: pb.ServerMessage) -> None:
        """Until the results channel connects, a commit blocks. Other messages would become stale, and are dropped."""
        if message.HasField("commit"):
            message.commit.warnings.extend(self._receiver.pop_warnings(message.commit.done_until))
        if not self._open_response.done():
            self._open_response.set_result(message)
        elif self._websocket or message.HasField("commit"):
            await self._websocket_connected.wait()
            assert self._websocket
            await self._websocket.send_text(results_channel.serialize_message(message))

    async def _read_control_messages(self, websocket: WebSocket) -> None:
        try:
            while (event := await websocket.receive())["type"] == "websocket.receive":
                data = event.get("text") or event.get("bytes") or ""
                self._receiver.handle_control_message(results_channel.parse_message(data, pb.ClientMessage))
        except StreamError as error:
            self._receiver.abort(error)
        else:
            self._receiver.abort(ConnectionResetError())

    async def _send_acknowledgements(self, websocket: WebSocket) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the client has disconnected
            while await self._receiver.acknowledgement_due.wait():
                self._receiver.acknowledgement_due.clear()
                await websocket.send_text(results_channel.serialize_message(self._receiver.build_acknowledgement()))
                await asyncio.sleep(MIN_ACKNOWLEDGEMENT_INTERVAL_SECONDS)
        self._receiver.abort(ConnectionResetError())
