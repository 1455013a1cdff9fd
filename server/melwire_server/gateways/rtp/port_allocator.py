"""Allocates a UDP port for each session."""

import errno
import random
import socket
from contextlib import ExitStack

from melwire.errors import BusyError, UnavailableError, UsageError
from melwire.rtp.sdp import MAX_PORT

DYNAMIC_PORT_RANGE = "49152-65535"
RECEIVE_BUFFER_BYTES = 1 << 20  # for a burst after a stall: the kernel accounts almost 1 KiB for each small packet


class PortAllocator:
    """`port_range` is LOW-HIGH, inclusive, or empty for the dynamic ports."""

    def __init__(self, host: str, port_range: str) -> None:
        self._host = host
        self._port_range = port_range or DYNAMIC_PORT_RANGE
        low, high = map(int, self._port_range.split("-"))
        if not 0 < low <= high <= MAX_PORT:
            raise UsageError(f"--rtp-ports must be LOW-HIGH, from 1 to {MAX_PORT}, not {self._port_range}")
        self._even_ports = range(low + low % 2, high + 1, 2)
        self._odd_ports = range(low | 1, high + 1, 2)

    def allocate_socket(self) -> socket.socket:
        """Prefer an even port (RFC 3550, 11). The search starts at random, so a port is seldom reused immediately."""
        for ports in filter(None, (self._even_ports, self._odd_ports)):
            start_index = random.randrange(len(ports))
            for offset in range(len(ports)):
                try:
                    return self._bind_socket(ports[start_index - offset])
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        raise UnavailableError(f"the server cannot open a UDP port: {error.strerror}") from error
        raise BusyError(f"all of the server's RTP ports, {self._port_range}, are in use")

    def _bind_socket(self, port: int) -> socket.socket:
        with ExitStack() as on_failure:
            family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
            udp_socket = on_failure.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            if self._host == "::":
                udp_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
            udp_socket.bind((self._host, port))
            on_failure.pop_all()
        return udp_socket
