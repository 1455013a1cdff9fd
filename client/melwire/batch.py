"""Transcribes many files concurrently through one client, and yields the results in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

from melwire.async_client import AsyncClient
from melwire.audio.source import Source
from melwire.concurrency import cancel_and_wait
from melwire.errors import MelwireError, StreamError
from melwire.results import Transcript

MAX_CONCURRENT_FILES = 24  # enough short files to fill a small server's batches
MAX_PENDING_RESULTS = 1000


def is_outage(error: MelwireError) -> bool:
    """Whether the cause is the server or the API key, so that every file would fail with the same error."""
    return isinstance(error, StreamError) and error.code in ("unavailable", "unauthorised")


async def transcribe_batch(
    client: AsyncClient,
    paths: Iterable[Path],
    on_progress: Callable[[Path, float, float | None], None] | None = None,
    resolve_source: Callable[[Path], Source] = lambda path: path,
) -> AsyncGenerator[tuple[Path, Transcript | MelwireError]]:
    """Yield each path with its transcript or its error. After an outage, the remaining files fail immediately."""
    semaphore = asyncio.Semaphore(MAX_CONCURRENT_FILES)
    outage: MelwireError | None = None

    async def transcribe_file(path: Path) -> tuple[Path, Transcript | MelwireError]:
        nonlocal outage
        async with semaphore:
            try:
                return path, outage or await client.transcribe(
                    resolve_source(path), on_progress=on_progress and partial(on_progress, path)
                )
            except MelwireError as error:
                if is_outage(error):
                    outage = error
                return path, error

    tasks = (asyncio.create_task(transcribe_file(path)) for path in paths)
    pending = deque(islice(tasks, MAX_PENDING_RESULTS))
    try:
        while pending:
            yield await pending[0]
            pending.popleft()
            pending.extend(islice(tasks, 1))
    finally:
        await cancel_and_wait(*pending)
