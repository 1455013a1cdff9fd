"""A live stream: a caller's chunks in, partials and finals out."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from melwire import wire
from melwire.audio.resampler import check_rate
from melwire.results import Event
from melwire.streaming.live_encoder import LiveEncoder
from melwire.streaming.live_feed import Chunks, LiveFeed
from melwire.streaming.resumable_stream import ResumableStream
from melwire.streaming.settings import ClientSettings, StreamOptions, StreamSettings
from melwire.streaming.status import Status


async def stream_chunks(
    client: ClientSettings, chunks: Chunks, rate: int, status: Status | None, options: StreamOptions
) -> AsyncGenerator[Event]:
    check_rate(rate)
    settings = StreamSettings(**options)
    offers = client.list_offers(rate)
    async with AsyncExitStack() as stack:
        if settings.spool is None:
            spool = None
            stream = ResumableStream(client, settings, offers, status)
        else:
            from melwire.streaming.spool import open_spool

            # Speech is encoded before any server responds, so the profile cannot be negotiated.
            spool = await stack.enter_async_context(open_spool(Path(settings.spool), offers[0]))
            stream = ResumableStream(client, settings, offers[:1], status, spool.stream_id)
            stream.restore_buffer(spool.buffer.copy())

        async def feed_stream() -> None:
            encoder = LiveEncoder(await stream.wait_for_profile(), rate, settings, spool.start_frame if spool else 0)
            await LiveFeed(encoder, stream, spool.append_message if spool else None).run(chunks)

        last_partial: Event | None = None
        async for message in await stack.enter_async_context(aclosing(stream.run(feed_stream))):
            if message.HasField("partial"):
                last_partial = wire.parse_partial(message.partial)
                yield last_partial
                continue
            if final := wire.parse_final(message.commit):
                yield final
            elif last_partial and last_partial.text:
                yield Event(False, "", last_partial.start, last_partial.end)  # clears the partial, which was not speech
            last_partial = None
            # Not in a `finally`: a generator cannot tell a `break` from an exception in the caller's loop body.
            if spool:
                await spool.apply_commit(message.commit)
