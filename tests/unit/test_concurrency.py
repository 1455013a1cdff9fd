import asyncio
import threading
from contextlib import aclosing

import pytest

from melwire.concurrency import cancel_and_wait, iterate_in_thread


def test_cancel_and_wait_returns_after_cleanup_and_discards_exceptions():
    cleaned_up = []

    async def fail_during_cleanup():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned_up.append(True)
            raise OSError

    async def run_test():
        tasks = [asyncio.create_task(fail_during_cleanup()) for _ in range(2)]
        await asyncio.sleep(0)
        await cancel_and_wait(*tasks)
        assert cleaned_up == [True, True]

    asyncio.run(run_test())


@pytest.mark.parametrize("join", [False, True])
def test_items_arrive_in_order_before_the_exception(join):
    received = []

    def generate_items():
        yield from (None, 0, 1)
        raise OSError("read failed")

    async def run_test():
        async for item in iterate_in_thread(generate_items(), join=join):
            received.append(item)

    with pytest.raises(OSError, match="read failed"):
        asyncio.run(run_test())
    assert received == [None, 0, 1]


def test_join_closes_the_generator_before_it_returns():
    last_indices = []

    def generate_items():
        index = 0
        try:
            while True:
                yield (index := index + 1)
        finally:
            last_indices.append(index)

    async def run_test():
        async with aclosing(iterate_in_thread(generate_items(), join=True)) as items:
            assert await anext(items) == 1
        assert last_indices in ([1], [2], [3])  # the thread reads up to two items ahead

    asyncio.run(run_test())


def test_without_join_a_blocked_read_does_not_delay_closing():
    unblocked = threading.Event()
    finished = threading.Event()

    def generate_items():
        yield 1
        unblocked.wait(60)
        finished.set()

    async def run_test():
        async with aclosing(iterate_in_thread(generate_items(), join=False)) as items:
            assert await anext(items) == 1

    asyncio.run(run_test())
    assert not finished.is_set()
    unblocked.set()
