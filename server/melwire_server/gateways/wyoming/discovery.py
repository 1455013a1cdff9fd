"""Announces the Wyoming port by zeroconf. The wyoming library's helper uses every interface and never unregisters."""

import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import ifaddr
from zeroconf import Error
from zeroconf.asyncio import AsyncServiceInfo, AsyncZeroconf

from melwire.errors import UsageError
from melwire_server.gateways.keyless import is_address_allowed
from melwire_server.settings import Settings

SERVICE_TYPE = "_wyoming._tcp.local."


def _select_addresses(settings: Settings, bind_address: str) -> list[str]:
    """For a wildcard `bind_address`, prefer the local IPv4 addresses that are within --allowed-network."""
    if not ipaddress.ip_address(bind_address).is_unspecified:
        return [bind_address]
    adapter_addresses = (entry.ip for adapter in ifaddr.get_adapters() for entry in adapter.ips)
    ipv4_addresses = (address for address in adapter_addresses if isinstance(address, str))
    external_addresses = [address for address in ipv4_addresses if not ipaddress.ip_address(address).is_loopback]
    return [address for address in external_addresses if is_address_allowed(settings, address)] or external_addresses


@asynccontextmanager
async def announce_service(settings: Settings, bind_address: str, port: int) -> AsyncIterator[None]:
    addresses = _select_addresses(settings, bind_address)
    name = f"melwire-{socket.gethostname().partition('.')[0][:40]}-{port}"
    service_info = AsyncServiceInfo(
        SERVICE_TYPE, f"{name}.{SERVICE_TYPE}", port, server=f"{name}.local.", parsed_addresses=addresses
    )
    async with AsyncExitStack() as stack:
        try:
            zeroconf = await stack.enter_async_context(AsyncZeroconf(interfaces=addresses))
            await zeroconf.async_register_service(service_info, allow_name_change=True)
        except (OSError, RuntimeError, Error) as error:
            raise UsageError(f"cannot announce the Wyoming port by zeroconf: {error!r}") from error
        yield
