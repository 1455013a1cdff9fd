"""Push-to-talk with asyncio: a 16-bit mono WAV file simulates the speech while the button is pressed.

python examples/stream_async.py ws://127.0.0.1:8800 examples/sample.wav
"""

import asyncio
import sys
import wave
from collections.abc import AsyncIterator

import melwire


async def simulate_button_press(file: wave.Wave_read) -> AsyncIterator[bytes | melwire.Signal]:
    while chunk := file.readframes(file.getframerate() // 10):
        await asyncio.sleep(0.1)
        yield chunk
    yield melwire.FLUSH  # the button is released: end the utterance without waiting for silence


async def main() -> None:
    with wave.open(sys.argv[2]) as file:
        async with melwire.AsyncClient(sys.argv[1], profile="mel-2400") as client:
            async for event in client.stream(simulate_button_press(file), rate=file.getframerate(), partials=False):
                print(f"{event.start:.2f} to {event.end:.2f} s: {event.text}")


if len(sys.argv) != 3:
    sys.exit(__doc__)
asyncio.run(main())
