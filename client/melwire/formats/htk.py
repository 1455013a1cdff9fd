"""HTK parameter files, as the ES 201 108 reference implementation writes them."""

import struct

from melwire.arrays import Floats

HEADER = struct.Struct(">iihh")  # frame count, frame period, bytes per frame, parameter kind
FRAME_PERIOD_100_NS = 100_000
MFCC_0_E = 0x2046


def serialize_htk(frames: Floats) -> bytes:
    """Serialize float32 (frames, 14) as a big-endian file."""
    frame_count, coefficient_count = frames.shape
    header = HEADER.pack(frame_count, FRAME_PERIOD_100_NS, coefficient_count * frames.itemsize, MFCC_0_E)
    return header + frames.astype(">f4").tobytes()
