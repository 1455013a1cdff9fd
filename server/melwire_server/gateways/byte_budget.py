"""A limit on the bytes that many connections hold together."""

import asyncio

from melwire.errors import BusyError


class ByteBudget:
    """`capacity_bytes` shared by reservations, beyond the first `exempt_bytes` of each.

    The exemption means that small requests never wait for large ones. `resource` is the name used in errors.
    """

    def __init__(self, *, resource: str, capacity_bytes: int, exempt_bytes: int, timeout_seconds: float) -> None:
        self.free_bytes = capacity_bytes
        self.exempt_bytes = exempt_bytes
        self._resource = resource
        self._timeout_seconds = timeout_seconds
        self._released = asyncio.Event()

    async def wait_until_free(self, byte_count: int) -> None:
        try:
            async with asyncio.timeout(self._timeout_seconds):
                while self.free_bytes < byte_count:
                    self._released.clear()
                    await self._released.wait()
        except TimeoutError:
            raise BusyError(f"no {self._resource} became free within {self._timeout_seconds:g} s") from None

    def release_bytes(self, byte_count: int) -> None:
        if byte_count:
            self.free_bytes += byte_count
            self._released.set()


class Reservation:
    """One connection's share of a budget. The caller keeps it within `max_bytes`.

    Only bytes that have arrived are charged, so declaring a large size blocks nobody. A reservation grows only while
    all of its `max_bytes` would fit. The one that grew last can therefore always complete, which rules out deadlock.
    """

    def __init__(self, budget: ByteBudget, max_bytes: int) -> None:
        self._budget = budget
        self._max_charge = max_bytes - budget.exempt_bytes
        self._charge = 0

    async def reserve_total(self, size_bytes: int) -> None:
        """Wait for capacity if necessary. Raises `BusyError` after the budget's timeout."""
        charge = size_bytes - self._budget.exempt_bytes
        if charge > self._charge:
            await self._budget.wait_until_free(self._max_charge - self._charge)
            self._budget.free_bytes -= charge - self._charge
            self._charge = charge

    def close(self) -> None:
        self._budget.release_bytes(self._charge)
        self._charge = 0
