"""The asyncio helpers that the client and the server share."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any


async def cancel_and_wait(*tasks: asyncio.Future[Any]) -> None:
    """Cancel `tasks`, wait until they have finished, and discard their results and exceptions."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def iterate_in_thread[T](items: Iterable[T], *, join: bool) -> AsyncGenerator[T]:
    """Iterate over the blocking `items` in a daemon thread, which reads at most two items ahead.

    With `join`, closing this generator closes `items`, if that is a generator, and waits for the thread, so that the
    caller can then close the file that it reads. Pass False for a device, whose read may never return.
    """
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[tuple[T] | BaseException | None] = asyncio.Queue()
    permits = SimpleQueue[None]()  # a semaphore that is implemented in C
    permits.put(None)
    stop_requested = threading.Event()
    thread_finished = asyncio.Event()

    def put_entry(entry: tuple[T] | BaseException | None) -> bool:
        permits.get()
        if not stop_requested.is_set():
            loop.call_soon_threadsafe(queue.put_nowait, entry)
        return not stop_requested.is_set()

    def read_items() -> None:
        try:
            if all(put_entry((item,)) for item in items):
                put_entry(None)
            elif join and isinstance(items, Generator):
                items.close()
        except BaseException as error:
            put_entry(error)
        finally:
            with suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(thread_finished.set)

    threading.Thread(target=read_items, name="melwire-reader", daemon=True).start()
    try:
        while (entry := await queue.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            permits.put(None)
            yield entry[0]
    finally:
        stop_requested.set()
        permits.put(None)  # one for an item, and one for an exception after it
        permits.put(None)
        if join:
            await thread_finished.wait()
