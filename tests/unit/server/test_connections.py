import asyncio
from contextlib import ExitStack, contextmanager
from contextvars import copy_context

from melwire_server.connections import ConnectionLimiter, mark_request_authenticated

MIB = 1 << 20


def create_limiter(max_connections=1000):
    return ConnectionLimiter(max_connections=max_connections, max_unauthenticated=1000)


@contextmanager
def open_authenticated_connection(limiter):
    connection = limiter.add_connection("192.0.2.1")
    with connection.track_request():
        mark_request_authenticated()
        yield connection


def find_evicted_indices(connections):
    return [index for index, connection in enumerate(connections) if connection.is_released]


def test_count_limit_evicts_the_oldest_unauthenticated_connection_of_the_largest_source():
    async def run_scenario():
        limiter = create_limiter(max_connections=4)
        with open_authenticated_connection(limiter) as authenticated:
            hosts = ["192.0.2.2", *(f"2001:db8::{index}" for index in range(1, 5))]
            connections = [authenticated, *map(limiter.add_connection, hosts)]
            assert find_evicted_indices(connections) == [2, 3]

    asyncio.run(run_scenario())


def test_unauthenticated_buffers_evict_only_each_other_and_the_oldest_first():
    async def run_scenario():
        limiter = create_limiter()
        with open_authenticated_connection(limiter) as authenticated:
            connections = [authenticated, *(limiter.add_connection("192.0.2.2") for _ in range(19))]
            for index, connection in enumerate(connections):
                connection.buffered_bytes = 300 if index == 1 else MIB
            assert find_evicted_indices(connections) == [2, 3]

    asyncio.run(run_scenario())


def test_authenticated_buffers_evict_the_newest_large_one():
    async def run_scenario():
        limiter = create_limiter()
        with ExitStack() as stack:
            connections = [stack.enter_context(open_authenticated_connection(limiter)) for _ in range(34)]
            for connection in connections[:33]:
                connection.buffered_bytes = MIB
            assert find_evicted_indices(connections) == [32]
            connections[33].buffered_bytes = MIB // 4
            assert find_evicted_indices(connections) == [31, 32]

    asyncio.run(run_scenario())


def test_authentication_ends_with_its_request():
    async def run_scenario():
        with open_authenticated_connection(create_limiter()) as connection:
            assert connection.is_authenticated
            handler_context = copy_context()
        handler_context.run(mark_request_authenticated)
        assert not connection.is_authenticated

    asyncio.run(run_scenario())
