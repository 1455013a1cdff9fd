"""Bounds the number, the age and the buffered input of the connections on the HTTP and gRPC ports.

A connection is authenticated while it carries a request that has passed the API key check. At a limit, the server
evicts an existing connection instead of refusing the new one, so peers without a key cannot lock out those with one.
"""

import asyncio
import ipaddress
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from melwire_server import metrics

SPARE_CONNECTIONS = 500  # beyond --max-streams, for uploads, health checks and handshakes
REQUEST_TIMEOUT_SECONDS = 30.0  # for the TLS handshake and the headers of a request
EXEMPT_BUFFER_BYTES = 4 << 10  # each connection may buffer this much outside the budgets
UNAUTHENTICATED_BUFFER_BUDGET_BYTES = 16 << 20
AUTHENTICATED_BUFFER_BUDGET_BYTES = 32 << 20
MESSAGE_OVERHEAD_BYTES = 1 << 10  # an upper bound on a message's framing, and the control frames since the last one
IPV6_SOURCE_PREFIX_LENGTH = 64


def _select_oldest(charges: dict[Connection, int]) -> Connection:
    """A peer that has the key is unauthenticated only briefly, so it is among the newest."""
    return next(iter(charges))


def _select_newest_large(charges: dict[Connection, int]) -> Connection:
    """When backpressured streams fill the budget, the older ones must survive, or none would ever get a commit."""
    min_charge = max(charges.values()) // 2
    return next(connection for connection in reversed(charges) if charges[connection] >= min_charge)


@dataclass(kw_only=True)
class _BufferBudget:
    max_bytes: int
    select_victim: Callable[[dict[Connection, int]], Connection]
    used_bytes: int = 0
    charges: dict[Connection, int] = field(default_factory=dict)  # in the order in which they became nonzero

    def set_charge(self, connection: Connection, byte_count: int) -> None:
        self.used_bytes += byte_count - self.charges.get(connection, 0)
        if byte_count:
            self.charges[connection] = byte_count
        else:
            self.charges.pop(connection, None)
        while byte_count and self.used_bytes > self.max_bytes:
            self.select_victim(self.charges).evict("buffer")


@dataclass(eq=False)
class Request:
    """An HTTP request, a WebSocket or a gRPC call, for as long as its handler runs."""

    connection: Connection


_current_request: ContextVar[Request | None] = ContextVar("current_request", default=None)


def mark_request_authenticated() -> None:
    """Does nothing outside a handler of the HTTP or gRPC port."""
    if request := _current_request.get():
        request.connection.mark_authenticated(request)


class Connection:
    """One accepted TCP connection. Its protocol sets `abort`, reports `buffered_bytes` and calls `release`."""

    def __init__(self, limiter: ConnectionLimiter, source: str) -> None:
        self.source = source
        self.abort: Callable[[], object] = lambda: None
        self.is_released = False
        self._limiter = limiter
        self._buffered_bytes = 0
        self._requests: set[Request] = set()
        self._authenticated_requests: set[Request] = set()
        self._timer = self._start_timer(REQUEST_TIMEOUT_SECONDS)

    @property
    def is_authenticated(self) -> bool:
        return bool(self._authenticated_requests)

    @property
    def request_count(self) -> int:
        return len(self._requests)

    @property
    def buffered_bytes(self) -> int:
        """The memory that holds input which no handler has consumed yet. Setting it may evict any connection."""
        return self._buffered_bytes

    @buffered_bytes.setter
    def buffered_bytes(self, byte_count: int) -> None:
        self._buffered_bytes = max(0, byte_count)
        self._limiter.update_charge(self)

    def consume_message(self, message_bytes: int) -> None:
        self.buffered_bytes -= message_bytes + MESSAGE_OVERHEAD_BYTES

    @contextmanager
    def track_request(self, idle_timeout_seconds: float = REQUEST_TIMEOUT_SECONDS) -> Iterator[None]:
        """Handlers have their own timeouts. After the last one, the next is due within `idle_timeout_seconds`."""
        request = Request(self)
        self._requests.add(request)
        self._timer.cancel()
        token = _current_request.set(request)
        try:
            yield
        finally:
            _current_request.reset(token)
            self._requests.remove(request)
            self._authenticated_requests.discard(request)
            if not self._requests and not self.is_released:
                self._timer = self._start_timer(idle_timeout_seconds)
            self._limiter.update_connection(self)

    def mark_authenticated(self, request: Request) -> None:
        if request in self._requests:  # a task that a handler started may outlive it
            self._authenticated_requests.add(request)
            self._limiter.update_connection(self)

    def evict(self, reason: str) -> None:
        metrics.CONNECTIONS_EVICTED.labels(reason).inc()
        self.release()
        self.abort()

    def release(self) -> None:
        self.is_released = True
        self._timer.cancel()
        self._limiter.update_connection(self)

    def _start_timer(self, timeout_seconds: float) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(timeout_seconds, self.evict, "timeout")


def _get_source(host: str) -> str:
    """One IPv6 host controls a whole prefix, so that counts as one source."""
    address = ipaddress.ip_address(host.partition("%")[0])
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.ip_network((address, IPV6_SOURCE_PREFIX_LENGTH), strict=False))


class ConnectionLimiter:
    def __init__(self, *, max_connections: int, max_unauthenticated: int) -> None:
        self._max_connections = max_connections
        self._max_unauthenticated = max_unauthenticated
        self._connections: set[Connection] = set()
        self._authenticated: set[Connection] = set()
        self._unauthenticated_by_source: dict[str, dict[Connection, None]] = {}  # oldest first
        self._unauthenticated_budget = _BufferBudget(
            max_bytes=UNAUTHENTICATED_BUFFER_BUDGET_BYTES, select_victim=_select_oldest
        )
        self._authenticated_budget = _BufferBudget(
            max_bytes=AUTHENTICATED_BUFFER_BUDGET_BYTES, select_victim=_select_newest_large
        )

    def add_connection(self, peer_host: str) -> Connection:
        """Over a limit, evict the oldest unauthenticated connection of the source that has the most.

        That is the new connection itself only if no other is unauthenticated.
        """
        connection = Connection(self, _get_source(peer_host))
        self._connections.add(connection)
        self.update_connection(connection)
        unauthenticated_count = len(self._connections) - len(self._authenticated)
        if len(self._connections) > self._max_connections or unauthenticated_count > self._max_unauthenticated:
            largest_source = max(self._unauthenticated_by_source.values(), key=len)
            next(iter(largest_source)).evict("count")
        return connection

    def update_connection(self, connection: Connection) -> None:
        same_source = self._unauthenticated_by_source.setdefault(connection.source, {})
        if connection.is_released or connection.is_authenticated:
            same_source.pop(connection, None)
        else:
            same_source[connection] = None
        if not same_source:
            del self._unauthenticated_by_source[connection.source]
        if connection.is_authenticated and not connection.is_released:
            self._authenticated.add(connection)
        else:
            self._authenticated.discard(connection)
        if connection.is_released:
            self._connections.discard(connection)
        self.update_charge(connection)

    def update_charge(self, connection: Connection) -> None:
        charge = 0 if connection.is_released else max(0, connection.buffered_bytes - EXEMPT_BUFFER_BYTES)
        if connection.is_authenticated:
            self._unauthenticated_budget.set_charge(connection, 0)
            self._authenticated_budget.set_charge(connection, charge)
        else:
            self._authenticated_budget.set_charge(connection, 0)
            self._unauthenticated_budget.set_charge(connection, charge)
