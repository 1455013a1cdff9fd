"""Access control and limits for the ports whose protocols cannot carry an API key."""

import asyncio
import ipaddress
import logging
from functools import cache

from melwire.errors import BusyError, StreamError, UnauthorisedError
from melwire_server.gateways.byte_budget import ByteBudget
from melwire_server.service import Service
from melwire_server.settings import Settings

log = logging.getLogger(__name__)

MAX_REJECTED_CONNECTIONS = 32  # that are being sent an error; further ones are reset
REJECTION_TIMEOUT_SECONDS = 5.0
READ_BYTES = 4 << 10  # asyncio's 256 KiB can hold 40,000 empty WebSocket frames, which are all parsed at once
WRITE_BUFFER_BYTES = 16 << 10
MAX_JSON_BYTES = 1 << 20  # of one message: enough for the largest phrase list
JSON_BUDGET_BYTES = 8 << 20
JSON_EXEMPT_BYTES = 16 << 10


def is_address_allowed(settings: Settings, peer_address: str) -> bool:
    address = ipaddress.ip_address(peer_address)
    address = getattr(address, "ipv4_mapped", None) or address
    if not settings.allowed_network:
        return address.is_loopback
    return any(address in network for network in settings.allowed_network)


class ConnectionLimiter:
    """Authenticates the peers of both ports by address, and bounds their number and their buffers.

    A connection takes up to 0.7 MB, mostly for its resampler.
    """

    def __init__(self, settings: Settings) -> None:
        self.json_budget = ByteBudget(
            resource="memory for large messages",
            capacity_bytes=JSON_BUDGET_BYTES,
            exempt_bytes=JSON_EXEMPT_BYTES,
            timeout_seconds=settings.idle_seconds,
        )
        self._settings = settings
        self._max_connections = min(settings.max_audio_connections, settings.max_streams)
        self._active: set[asyncio.WriteTransport] = set()
        self._without_audio: dict[asyncio.WriteTransport, None] = {}  # oldest first
        self._rejected: dict[asyncio.WriteTransport, asyncio.TimerHandle] = {}

    def add_connection(self, transport: asyncio.WriteTransport) -> StreamError | None:
        """Call on accept. Return the error to send if the peer is rejected."""
        transport.max_size = READ_BYTES  # type: ignore[attr-defined]
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)
        try:
            self._admit_peer(transport)
        except StreamError as error:
            if len(self._rejected) < MAX_REJECTED_CONNECTIONS:
                loop = asyncio.get_running_loop()
                self._rejected[transport] = loop.call_later(REJECTION_TIMEOUT_SECONDS, transport.abort)
            else:
                transport.abort()
            return error.with_traceback(None)
        return None

    def _admit_peer(self, transport: asyncio.WriteTransport) -> None:
        if not (peer := transport.get_extra_info("peername")):
            raise UnauthorisedError("the peer has disconnected")
        if not is_address_allowed(self._settings, peer[0]):
            log.warning("Refused a peer outside --allowed-network", extra={"peer": peer[0]})
            raise UnauthorisedError(f"{peer[0]} may not use this port: see --allowed-network")
        if len(self._active) >= self._max_connections:
            raise BusyError(f"the server has {self._max_connections} audio connections: see --max-audio-connections")
        if len(self._active) + len(self._without_audio) >= self._max_connections:
            oldest = next(iter(self._without_audio))
            self.remove_connection(oldest)
            oldest.abort()
        self._without_audio[transport] = None

    def mark_active(self, transport: asyncio.WriteTransport) -> None:
        """Call when audio arrives. Until then, the connection may be evicted to admit a new one."""
        if transport in self._without_audio:
            del self._without_audio[transport]
            self._active.add(transport)

    def remove_connection(self, transport: asyncio.WriteTransport) -> None:
        self._active.discard(transport)
        self._without_audio.pop(transport, None)
        if timer := self._rejected.pop(transport, None):
            timer.cancel()


@cache
def get_connection_limiter(service: Service) -> ConnectionLimiter:
    return ConnectionLimiter(service.settings)
