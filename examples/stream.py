"""Live text from a microphone, or from a 16-bit mono WAV file read in real time.

python examples/stream.py grpc://127.0.0.1:8801 [examples/sample.wav]
"""

import sys
import time
import wave
from collections.abc import Iterable, Iterator

import melwire


def read_in_real_time(file: wave.Wave_read) -> Iterator[bytes]:
    while chunk := file.readframes(file.getframerate() // 10):
        time.sleep(0.1)
        yield chunk


def print_events(chunks: Iterable[bytes], rate: int) -> None:
    with melwire.Client(sys.argv[1]) as client:
        for event in client.stream(chunks, rate=rate):
            print("final  " if event.is_final else "partial", event.text)


if len(sys.argv) < 2:
    sys.exit(__doc__)
if len(sys.argv) > 2:
    with wave.open(sys.argv[2]) as recording:
        print_events(read_in_real_time(recording), recording.getframerate())
else:
    with melwire.Microphone() as microphone:
        print_events(microphone, microphone.rate)
