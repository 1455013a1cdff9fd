import random

import pytest
from websockets import State
from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from melwire_server.gateways.vosk.fragmenter import MAX_FRAGMENT_BYTES, FrameFragmenter
from support.speech import split_chunks

MAX_MESSAGE_BYTES = 100_000
PAYLOAD_SIZES = [0, 1, 125, 126, *(MAX_FRAGMENT_BYTES + extra for extra in (0, 1, 125, 126)), 1 << 16, 70_001]


def parse_through_fragmenter(data, chunk_size):
    fragmenter = FrameFragmenter(MAX_MESSAGE_BYTES)
    protocol = ServerProtocol(state=State.OPEN, max_size=(MAX_MESSAGE_BYTES, MAX_FRAGMENT_BYTES))
    for chunk in split_chunks(data, chunk_size):
        protocol.receive_data(fragmenter.push(chunk))
    return protocol


def assemble_messages(frames):
    """Return (opcode, payload) pairs. A control frame may arrive between the fragments of a message."""
    messages = []
    fragments = []
    for frame in frames:
        if frame.opcode is Opcode.PING:
            messages.append((frame.opcode, bytes(frame.data)))
            continue
        fragments.append(frame)
        if frame.fin:
            messages.append((fragments[0].opcode, b"".join(fragment.data for fragment in fragments)))
            fragments = []
    return messages


@pytest.mark.parametrize("chunk_size", [7, 4096, 1 << 20])
def test_messages_are_unchanged_and_no_fragment_exceeds_the_limit(chunk_size):
    generator = random.Random(chunk_size)
    frames = [Frame(Opcode.BINARY, generator.randbytes(size)) for size in PAYLOAD_SIZES]
    frames += [
        Frame(Opcode.TEXT, "é".encode() * 20_000, fin=False),
        Frame(Opcode.PING, b"ping"),
        Frame(Opcode.CONT, b"a" * 40_000),
    ]
    protocol = parse_through_fragmenter(b"".join(frame.serialize(mask=True) for frame in frames), chunk_size)
    assert protocol.parser_exc is None
    assert assemble_messages(protocol.events_received()) == assemble_messages(frames)


@pytest.mark.parametrize(("size", "is_masked"), [(MAX_MESSAGE_BYTES + 1, True), (50_000, False)])
def test_oversized_or_unmasked_frame_is_rejected_at_its_header(size, is_masked):
    protocol = parse_through_fragmenter(Frame(Opcode.BINARY, bytes(size)).serialize(mask=is_masked)[:14], 1)
    assert protocol.close_sent.code in (1002, 1009) and protocol.events_received() == []
