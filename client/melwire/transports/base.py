"""The interface of a transport."""

from typing import Protocol

from melwire.v1 import speech_pb2 as pb


class Connection(Protocol):
    """One connection to one server. Failures are raised as `StreamError`."""

    async def open(self) -> None: ...

    async def send_message(self, message: pb.ClientMessage) -> None:
        """On a broken connection this does nothing, and `receive_message` reports the cause."""

    async def receive_message(self) -> pb.ServerMessage: ...

    async def close(self) -> None:
        """Release the connection immediately, in any state, without waiting for the peer."""
