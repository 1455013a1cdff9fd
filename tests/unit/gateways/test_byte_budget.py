import asyncio
import random
from contextlib import closing

import pytest

from melwire.errors import BusyError
from melwire_server.gateways.byte_budget import ByteBudget, Reservation


def create_budget(timeout_seconds=60):
    return ByteBudget(resource="memory", capacity_bytes=1000, exempt_bytes=10, timeout_seconds=timeout_seconds)


@pytest.mark.parametrize("seed", range(5))
def test_interleaved_reservations_all_complete_within_capacity(seed):
    generator = random.Random(seed)
    budget = create_budget()

    async def receive_message(size):
        with closing(Reservation(budget, size)) as reservation:
            for received in [*range(0, size, generator.randint(20, 200)), size]:
                await reservation.reserve_total(received)
                assert budget.free_bytes >= 0
                await asyncio.sleep(0)

    async def run():
        await asyncio.gather(*(receive_message(generator.randint(1, 1010)) for _ in range(40)))

    asyncio.run(run())
    assert budget.free_bytes == 1000


def test_exhausted_budget_admits_exempt_bytes_and_times_out_beyond_them():
    async def run():
        budget = create_budget(timeout_seconds=0.01)
        await Reservation(budget, 1010).reserve_total(1010)
        reservation = Reservation(budget, 500)
        await reservation.reserve_total(10)
        with pytest.raises(BusyError, match="no memory became free"):
            await reservation.reserve_total(11)

    asyncio.run(run())


def test_declared_size_is_not_charged():
    async def run():
        budget = create_budget()
        await Reservation(budget, 1010).reserve_total(30)
        assert budget.free_bytes == 980

    asyncio.run(run())
