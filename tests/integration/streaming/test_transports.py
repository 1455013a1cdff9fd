"""The trust store and proxies, against the stub model."""

import asyncio
import shutil
import socket
import struct
import subprocess
from contextlib import suppress

import pytest

import melwire
from melwire.errors import UnavailableError, UsageError
from support.servers import create_certificate
from support.speech import SAMPLE
from support.stub_model import create_stub_server

SOCKS_ACCEPT_NO_AUTHENTICATION = b"\x05\x00"
SOCKS_CONNECTED = b"\x05\x00\x00\x01" + bytes(6)


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls_server")
    certificate, tls_flags = create_certificate(directory)
    with create_stub_server(directory, *tls_flags) as server:
        yield server, certificate


@pytest.mark.parametrize("scheme", ["grpcs", "wss"])
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_the_systems_certificates_are_trusted(tls_server, tmp_path, monkeypatch, scheme, variable):
    server, certificate = tls_server
    shutil.copy(certificate, tmp_path)
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    monkeypatch.setenv(variable, str(certificate if variable == "SSL_CERT_FILE" else tmp_path))
    assert melwire.Client(server.get_url(scheme)).transcribe(SAMPLE).words


def test_an_unknown_certificate_is_refused(tls_server):
    with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        melwire.Client(tls_server[0].get_url("grpcs")).transcribe(SAMPLE)


@pytest.fixture
def set_proxy(monkeypatch):
    """The proxy must resolve the host name: a local lookup of any host but 127.0.0.1 fails the test."""
    resolve_address = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        assert host == "127.0.0.1"
        return resolve_address(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    for name in ("no_proxy", "NO_PROXY", "ws_proxy", "WS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return lambda url: monkeypatch.setenv("socks_proxy", url)


async def copy_stream(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()


def test_a_socks_proxy_carries_a_websocket(stub_server, set_proxy):
    requested_hosts = []

    async def handle_socks_client(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(SOCKS_ACCEPT_NO_AUTHENTICATION)
        requested_hosts.append(await reader.readexactly((await reader.readexactly(5))[4]))
        (port,) = struct.unpack("!H", await reader.readexactly(2))
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(SOCKS_CONNECTED)
        await asyncio.gather(copy_stream(reader, server_writer), copy_stream(server_reader, writer))

    async def transcribe_through_proxy():
        async with await asyncio.start_server(handle_socks_client, "127.0.0.1") as proxy:
            set_proxy(f"socks5h://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
            return await melwire.AsyncClient(f"ws://server.invalid:{stub_server.port}").transcribe(SAMPLE)

    assert asyncio.run(transcribe_through_proxy()).words
    assert requested_hosts == [b"server.invalid"]


def test_an_invalid_proxy_is_a_usage_error_that_hides_its_password(set_proxy):
    set_proxy("socks://user:secret@127.0.0.1:1")
    with pytest.raises(UsageError, match=r"cannot use the proxy .*: scheme socks isn't supported$") as raised:
        melwire.Client("ws://server.invalid").transcribe(SAMPLE)
    assert "secret" not in str(raised.value)
