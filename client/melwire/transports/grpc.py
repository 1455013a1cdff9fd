"""A stream as one gRPC call."""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import suppress

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core would log each failure, in addition to our error

import grpc
from grpc import aio

from melwire import wire
from melwire.errors import ProtocolError, StreamError, UnauthorisedError, UnavailableError
from melwire.transports.endpoint import Endpoint, is_loopback
from melwire.transports.tls import read_grpc_root_certificates
from melwire.v1 import speech_pb2 as pb

# A melwire server reports its errors in a message. These statuses come from a proxy, or from another service.
NON_RETRYABLE_ERRORS: dict[grpc.StatusCode, type[StreamError]] = {
    grpc.StatusCode.UNAUTHENTICATED: UnauthorisedError,
    grpc.StatusCode.PERMISSION_DENIED: UnauthorisedError,
}


def _is_current_task_cancelling() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def _strip_traceback[T](operation: Awaitable[T]) -> T:
    """A traceback through grpcio would reference the call, and keep its socket open until a garbage collection."""
    try:
        return await operation
    except BaseException as error:
        error.__traceback__ = None
        raise


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        target = f"dns:///{endpoint.address}"
        options = [
            ("grpc.use_local_subchannel_pool", 1),  # otherwise a new channel reuses the failed connection
            ("grpc.enable_http_proxy", int(not is_loopback(endpoint.host))),
            ("grpc.http2.bdp_probe", 0),  # its pings use as much bandwidth as the payload
            ("grpc.enable_retries", 0),
            ("grpc.service_config_disable_resolution", 1),
        ]
        if endpoint.uses_tls:
            credentials = grpc.ssl_channel_credentials(read_grpc_root_certificates(endpoint.ca_file))
            self._channel = aio.secure_channel(target, credentials, options)
        else:
            self._channel = aio.insecure_channel(target, options)

    async def open(self) -> None:
        method: aio.StreamStreamMultiCallable[pb.ClientMessage, pb.ServerMessage] = self._channel.stream_stream(
            f"/{wire.GRPC_SERVICE}/{wire.GRPC_METHOD}", pb.ClientMessage.SerializeToString, pb.ServerMessage.FromString
        )
        self._call = method(metadata=aio.Metadata(*self._endpoint.headers))

    async def send_message(self, message: pb.ClientMessage) -> None:
        with suppress(aio.AioRpcError, asyncio.InvalidStateError):
            await _strip_traceback(self._call.write(message))

    async def receive_message(self) -> pb.ServerMessage:
        try:
            message = await _strip_traceback(self._call.read())
        except aio.AioRpcError as error:
            raise self._convert_error(error.code(), error.details() or "") from error
        except asyncio.CancelledError:
            if _is_current_task_cancelling():
                raise
            raise UnavailableError(f"{self._endpoint} cancelled the call") from None
        if message is None:
            raise ProtocolError(f"{self._endpoint} sent a message that is not a melwire.v1.ServerMessage")
        if not isinstance(message, pb.ServerMessage):
            raise UnavailableError(f"{self._endpoint} closed the connection")
        return message

    def _convert_error(self, status: grpc.StatusCode, details: str) -> StreamError:
        cause = " ".join(details.rpartition("last error: ")[2].split()) or status.name
        return NON_RETRYABLE_ERRORS.get(status, UnavailableError)(self._endpoint.describe_failure(cause))

    async def close(self) -> None:
        await self._channel.close()
        vars(self).pop("_call", None)  # the socket stays open while the call is referenced
