import numpy as np
import pytest

from melwire.profiles import rfc3557

# Derived from the layout in RFC 3557 section 4.1 and CRC-4/G-704, independently of the implementation.
GOLDEN_PAIRS = [
    ([0] * 7, [0] * 7, "00 00 00 00 00 00 00 00 00 00 00 00"),
    ([1, 0, 0, 0, 0, 0, 0], [0] * 7, "01 00 00 00 00 00 00 00 00 00 00 04"),
    ([0] * 7, [0, 0, 0, 0, 0, 0, 128], "00 00 00 00 00 00 00 00 00 00 80 0c"),
    ([63] * 6 + [255], [63] * 6 + [255], "ff ff ff ff ff ff ff ff ff ff ff 03"),
    ([1, 2, 3, 4, 5, 6, 7], [8, 9, 10, 11, 12, 13, 14], "81 30 10 85 71 80 24 ca c2 34 0e 08"),
    ([42, 21, 60, 3, 17, 38, 165], [9, 54, 31, 32, 7, 48, 91], "6a c5 0f 91 59 9a d8 1f 78 c0 5b 07"),
]


@pytest.mark.parametrize(("first_frame", "second_frame", "octets"), GOLDEN_PAIRS)
def test_frame_pairs_match_the_golden_bytes(first_frame, second_frame, octets):
    assert rfc3557.pack_pairs(np.array([first_frame, second_frame], np.uint8)) == bytes.fromhex(octets)
    indices, crc_passed = rfc3557.unpack_pairs(bytes.fromhex(octets))
    assert indices.tolist() == [first_frame, second_frame]
    assert crc_passed.all()


def test_crc_detects_every_single_bit_error():
    pair = int.from_bytes(bytes.fromhex(GOLDEN_PAIRS[-1][2]), "little")
    corrupted = b"".join((pair ^ 1 << bit).to_bytes(12, "little") for bit in range(92))
    assert not rfc3557.unpack_pairs(corrupted)[1].any()


def test_odd_last_frame_is_repeated():
    frame = GOLDEN_PAIRS[-1][0]
    indices, _ = rfc3557.unpack_pairs(rfc3557.pack_pairs(np.array([frame], np.uint8)))
    assert indices.tolist() == [frame, frame]
