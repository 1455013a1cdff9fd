"""A server's URL and credentials, and the transport that its scheme selects."""

import importlib
import ipaddress
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from melwire.errors import UsageError
from melwire.transports.base import Connection
from melwire.transports.tls import get_tls_context

DEFAULT_HTTP_PORT = 8800
DEFAULT_GRPC_PORT = 8801


@dataclass(frozen=True, kw_only=True)
class Scheme:
    transport: str  # the module in this package that defines its `Connection`
    uses_tls: bool
    default_port: int


SCHEMES = {
    "grpc": Scheme(transport="grpc", uses_tls=False, default_port=DEFAULT_GRPC_PORT),
    "grpcs": Scheme(transport="grpc", uses_tls=True, default_port=DEFAULT_GRPC_PORT),
    "ws": Scheme(transport="websocket", uses_tls=False, default_port=DEFAULT_HTTP_PORT),
    "wss": Scheme(transport="websocket", uses_tls=True, default_port=DEFAULT_HTTP_PORT),
    "rtp": Scheme(transport="rtp", uses_tls=False, default_port=DEFAULT_HTTP_PORT),
    # TLS protects the key and the text. The RTP packets are not encrypted.
    "rtp+https": Scheme(transport="rtp", uses_tls=True, default_port=DEFAULT_HTTP_PORT),
}
TLS_SCHEME_BY_TRANSPORT = {scheme.transport: name for name, scheme in SCHEMES.items() if scheme.uses_tls}

# Substrings of the errors that grpcio, OpenSSL and websockets raise for a wrong port or scheme, and their causes.
_NOT_A_GRPC_PORT = "that is an HTTP port. Use the gRPC port, or WebSocket."
CAUSE_BY_ERROR_SUBSTRING = {
    "Connection refused": "connection refused",
    "WRONG_VERSION_NUMBER": "that port has no TLS",
    "valid HTTP response": "no HTTP response. Is that its gRPC port, or does it require TLS (wss://)?",
    "connect an http1.x server": _NOT_A_GRPC_PORT,
    "missing selected ALPN": _NOT_A_GRPC_PORT,
    ": Socket closed": "the connection closed during the handshake. Does the server require TLS (grpcs://)?",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _split_url(url: str) -> tuple[str, str, int]:
    """Return the scheme, the host and the port."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in SCHEMES and parts.hostname and not parts.path.strip("/") and not parts.query:
            parts.hostname.encode("idna")  # as the resolver will: it raises for an empty label or a surrogate
            return parts.scheme, parts.hostname, parts.port or SCHEMES[parts.scheme].default_port
    except ValueError:
        pass
    raise UsageError(
        f"{url!r} is not a server URL: write {', '.join(f'{name}://' for name in SCHEMES)}, then host:port"
    )


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    api_key: str = field(default="", repr=False)
    ca_file: Path | None = None

    @classmethod
    def from_url(
        cls,
        url: str,
        api_key: str = "",
        ca_file: str | os.PathLike[str] | None = None,
        *,
        allow_plaintext: bool = False,
    ) -> Endpoint:
        """Without `allow_plaintext`, an `api_key` requires TLS or a loopback host."""
        endpoint = cls(*_split_url(url), api_key=api_key, ca_file=Path(ca_file) if ca_file else None)
        if not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("the API key must be printable ASCII")
        if api_key and not (endpoint.uses_tls or is_loopback(endpoint.host) or allow_plaintext):
            tls_scheme = TLS_SCHEME_BY_TRANSPORT[SCHEMES[endpoint.scheme].transport]
            raise UsageError(
                f"refusing to send the API key to {endpoint} without TLS: "
                f"use {tls_scheme}://, or --allow-plaintext (allow_plaintext=True) on a trusted network"
            )
        if ca_file:
            try:
                ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise UsageError(f"cannot read certificates from {ca_file}: {error.strerror}") from error
        return endpoint

    @property
    def uses_tls(self) -> bool:
        return SCHEMES[self.scheme].uses_tls

    @property
    def tls_context(self) -> ssl.SSLContext | None:
        return get_tls_context(self.ca_file) if self.uses_tls else None

    @property
    def address(self) -> str:
        return format_address(self.host, self.port)

    @property
    def headers(self) -> list[tuple[str, str]]:
        return [("authorization", f"Bearer {self.api_key}")] if self.api_key else []

    def describe_failure(self, library_error: str) -> str:
        causes = (cause for substring, cause in CAUSE_BY_ERROR_SUBSTRING.items() if substring in library_error)
        return f"cannot reach {self}: {next(causes, library_error)}"

    def create_connection(self) -> Connection:
        module = importlib.import_module(f"melwire.transports.{SCHEMES[self.scheme].transport}")
        connection: Connection = module.Connection(self)
        return connection

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"
