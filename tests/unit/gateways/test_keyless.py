import asyncio
from unittest.mock import Mock

import pytest

from melwire.errors import BusyError, UnauthorisedError, UsageError
from melwire_server.gateways.keyless import MAX_REJECTED_CONNECTIONS, ConnectionLimiter
from melwire_server.settings import Settings


def create_transport(address="127.0.0.1"):
    return Mock(get_extra_info=lambda _: (address, 1234))


@pytest.mark.parametrize("port", ["vosk_port", "wyoming_port"])
def test_the_keyless_ports_are_off_by_default_and_need_networks_beyond_loopback(port):
    assert getattr(Settings(), port) is None
    with pytest.raises(UsageError, match="--allowed-network"):
        Settings.from_options(host="0.0.0.0", api_key=["key"], allow_plaintext=True, **{port: 2700})


def test_full_limiter_evicts_oldest_connection_without_audio_and_never_an_active_one():
    async def run():
        limiter = ConnectionLimiter(Settings(max_audio_connections=3))
        transports = [create_transport() for _ in range(4)]
        for transport in transports[:3]:
            assert limiter.add_connection(transport) is None
        limiter.mark_active(transports[0])
        assert limiter.add_connection(transports[3]) is None
        assert [transport.abort.called for transport in transports] == [False, True, False, False]
        for transport in transports:
            limiter.mark_active(transport)
        assert isinstance(limiter.add_connection(create_transport()), BusyError)
        limiter.remove_connection(transports[0])
        assert limiter.add_connection(create_transport()) is None

    asyncio.run(run())


def test_peers_outside_allowed_network_are_bounded_and_evict_nobody():
    async def run():
        limiter = ConnectionLimiter(Settings(max_audio_connections=1))
        allowed = create_transport("::ffff:127.0.0.1")
        assert limiter.add_connection(allowed) is None
        rejected = [create_transport("192.0.2.1") for _ in range(MAX_REJECTED_CONNECTIONS + 2)]
        assert all(isinstance(limiter.add_connection(transport), UnauthorisedError) for transport in rejected)
        assert [transport for transport in [allowed, *rejected] if transport.abort.called] == rejected[-2:]

    asyncio.run(run())
