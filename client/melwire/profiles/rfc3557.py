"""Frame pairs, the unit of an RFC 3557 payload: two frames of seven indices, a CRC and padding, in 12 octets."""

import numpy as np

from melwire.arrays import Flags, Octets
from melwire.errors import ProtocolError
from melwire.simd.jit import compile_kernel

INDEX_BITS = (6, 6, 6, 6, 6, 6, 8)  # of each codeword index in a frame, packed least significant bit first
PAIR_FRAMES = 2
PAIR_BYTES = 12
NULL_PAIR = bytes(PAIR_BYTES)

_FRAME_INDICES = len(INDEX_BITS)
_PAIR_INDICES = PAIR_FRAMES * _FRAME_INDICES
_CRC_OFFSET = PAIR_BYTES - 1  # the CRC covers the octets before this one
_CRC_MASK = 0x0F  # the other four bits are padding
_CRC_POLYNOMIAL = 0xC  # X^4 + X + 1, reflected


@compile_kernel
def _compute_crc4(octets: Octets) -> int:
    """Takes the least significant bit of each octet first."""
    remainder = 0
    for octet in octets:
        remainder ^= octet
        for _ in range(8):
            remainder = (remainder >> 1) ^ (_CRC_POLYNOMIAL * (remainder & 1))
    return remainder


@compile_kernel
def _pack_indices(indices: Octets) -> Octets:
    """uint8 (pairs, 14) to uint8 (pairs, 12)."""
    pairs = np.zeros((len(indices), PAIR_BYTES), np.uint8)
    for pair in range(len(pairs)):
        bit_buffer = 0
        bit_count = 0
        offset = 0
        for field in range(_PAIR_INDICES):
            bit_buffer |= indices[pair, field] << bit_count
            bit_count += INDEX_BITS[field % _FRAME_INDICES]
            if bit_count >= 8:
                pairs[pair, offset] = bit_buffer & 0xFF
                bit_buffer >>= 8
                bit_count -= 8
                offset += 1
        pairs[pair, _CRC_OFFSET] = _compute_crc4(pairs[pair, :_CRC_OFFSET])
    return pairs


@compile_kernel
def _unpack_indices(pairs: Octets) -> tuple[Octets, Flags]:
    """uint8 (pairs, 12) to uint8 (pairs, 14), and whether each pair passed its CRC."""
    indices = np.empty((len(pairs), _PAIR_INDICES), np.uint8)
    crc_passed = np.empty(len(pairs), np.bool_)
    for pair in range(len(pairs)):
        bit_buffer = 0
        bit_count = 0
        offset = 0
        for field in range(_PAIR_INDICES):
            field_bits = INDEX_BITS[field % _FRAME_INDICES]
            if bit_count < field_bits:
                bit_buffer |= pairs[pair, offset] << bit_count
                bit_count += 8
                offset += 1
            indices[pair, field] = bit_buffer & ((1 << field_bits) - 1)
            bit_buffer >>= field_bits
            bit_count -= field_bits
        crc_passed[pair] = _compute_crc4(pairs[pair, :_CRC_OFFSET]) == pairs[pair, _CRC_OFFSET] & _CRC_MASK
    return indices, crc_passed


def pack_pairs(indices: Octets) -> bytes:
    """Codeword indices, uint8 (frames, 7), to a payload. An odd last frame is repeated to complete its pair."""
    if len(indices) % PAIR_FRAMES:
        indices = np.concatenate([indices, indices[-1:]])
    return _pack_indices(np.ascontiguousarray(indices, np.uint8).reshape(-1, _PAIR_INDICES)).tobytes()


def split_pairs(payload: bytes) -> Octets:
    """View `payload` as uint8 (pairs, 12)."""
    if len(payload) % PAIR_BYTES:
        raise ProtocolError(f"a payload of {len(payload)} bytes is not a whole number of {PAIR_BYTES}-byte frame pairs")
    return np.frombuffer(payload, np.uint8).reshape(-1, PAIR_BYTES)


def unpack_pairs(payload: bytes) -> tuple[Octets, Flags]:
    """A payload to its codeword indices, uint8 (frames, 7), and whether each pair passed its CRC, bool (pairs,)."""
    indices, crc_passed = _unpack_indices(split_pairs(payload))
    return indices.reshape(-1, _FRAME_INDICES), crc_passed


def find_null_pairs(payload: bytes) -> Flags:
    """bool (pairs,). A null pair marks the end of a talkspurt, and holds no features."""
    return np.asarray(~split_pairs(payload).any(axis=1))
