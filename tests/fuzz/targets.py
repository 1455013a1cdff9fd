"""Each target passes bytes to one of melwire's parsers, which may raise only `MelwireError`."""

import asyncio
import io
import tempfile
import warnings
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from melwire import profiles, wire
from melwire.audio.input_options import InputOptions
from melwire.audio.raw_pcm import PcmFormat, RawPcmDecoder
from melwire.errors import MelwireError
from melwire.formats import stream_file
from melwire.recordings import open_recording
from melwire.rtp import results_channel
from melwire.rtp.capture_file import write_capture
from melwire.rtp.depacketizer import Depacketizer
from melwire.rtp.jitter_buffer import JitterBuffer
from melwire.rtp.packet import RtpPacket
from melwire.rtp.payload_format import parse_packet
from melwire.rtp.sdp import PayloadFormat, SessionDescription, StreamStart
from melwire.rtp.statistics import RtpEventCounts
from melwire.streaming.encoder import StreamEncoder
from melwire.v1 import speech_pb2 as pb
from melwire_lab.evaluation.manifest import read_manifest
from melwire_server.gateways.openai.prompts import extract_phrases
from melwire_server.gateways.vosk.commands import parse_command
from melwire_server.service import Service
from melwire_server.stream import Stream, parse_client_message
from support.simulated_backend import SimulatedBackend
from support.speech import SAMPLE, read_samples, write_wav

PROFILE = profiles.shipped("es201108", 16000)
DESCRIPTION = SessionDescription(
    formats=(PayloadFormat(96, 16000, PROFILE.fingerprint),),
    start=StreamStart(ssrc=1, sequence_number=0, timestamp=0),
)
SEPARATOR = b"\n--\n"  # between the messages, datagrams or chunks of one input
MAGIC_BYTES = 4


def parse_stream_messages(data):
    """The stream, the session and the segmenter are real. Only the model is a stub."""
    backend = SimulatedBackend(keeps_segments=False)
    service = Service(backend)
    asyncio.run(service.start())
    stream = Stream(service, "", 0, lambda: None)
    with closing(stream):
        for message in data.split(SEPARATOR):
            stream.receive_message(parse_client_message(message), 0)
            backend.run_until_idle()
    if stream.error:
        raise stream.error


def read_recording(data):
    with closing(open_recording(io.BytesIO(data), InputOptions())) as recording:
        profile = recording.list_offers(lambda _: [PROFILE])[0]
        for channel_index in recording.channels:
            list(recording.iter_messages(profile, channel_index))


def parse_stream_file(data):
    read_recording(stream_file.MAGIC + data[len(stream_file.MAGIC) :])


def parse_capture(data):
    read_recording(build_seeds()[parse_capture][:MAGIC_BYTES] + data[MAGIC_BYTES:])


def parse_wav_file(data):
    read_recording(b"RIFF" + data[MAGIC_BYTES:])


def parse_datagrams(data):
    event_counts = RtpEventCounts()
    jitter_buffer = JitterBuffer(event_counts, DESCRIPTION, timeout_seconds=0.1)
    depacketizer = Depacketizer(PROFILE, DESCRIPTION, event_counts)
    for index, datagram in enumerate(data.split(SEPARATOR)):
        now = index / 20
        with suppress(MelwireError):
            jitter_buffer.push_packet(parse_packet(datagram), now)
        while delivery := jitter_buffer.pop_packet(now):
            depacketizer.push_packet(*delivery)
        depacketizer.pop_messages()


def parse_sdp(data):
    str(SessionDescription.from_text(data.decode(errors="replace")))


def parse_raw_pcm(data):
    decoder = RawPcmDecoder(PcmFormat(16000), 16000)
    for chunk in data.split(SEPARATOR):
        decoder.push(chunk)
    decoder.drain_samples()


def parse_manifest(data):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "a.wav").touch()
        path = Path(directory, "manifest.csv")
        path.write_bytes(data)
        read_manifest(path)


def parse_prompt(data):
    extract_phrases(data.decode(errors="replace"))


def parse_rtp_result(data):
    results_channel.parse_server_message(data)


def parse_vosk_command(data):
    parse_command(data, None)


def build_wav_bytes(samples):
    with tempfile.TemporaryDirectory() as directory:
        return write_wav(Path(directory, "seed.wav"), samples).read_bytes()


@cache
def build_seeds():
    """A valid input for each target."""
    encoder = StreamEncoder(PROFILE)
    samples = read_samples()
    speech = [*encoder.push(samples[:6000]), *encoder.push(samples[6000:12000]), *encoder.flush()]
    open_message = pb.ClientMessage(open=pb.Open(offers=[wire.build_offer(PROFILE)], live=True, partials=True))
    messages = [open_message, *speech, pb.ClientMessage(end=pb.End())]
    records = [stream_file.pack_header(PROFILE), *map(stream_file.pack_message, speech), stream_file.pack_end(0.75)]
    capture = io.BytesIO()
    write_capture(capture, PROFILE, speech)
    packets = [
        RtpPacket(
            payload_type=96,
            sequence_number=index,
            timestamp=640 * index,
            ssrc=1,
            payload=speech[0].frames.payload[:24],
            marker=index == 0,
        )
        for index in (0, 2, 1, 5)
    ]
    return {
        parse_stream_messages: SEPARATOR.join(message.SerializeToString() for message in messages),
        parse_stream_file: b"".join(records),
        parse_capture: capture.getvalue(),
        parse_wav_file: build_wav_bytes(samples[6000:6500]),
        parse_datagrams: SEPARATOR.join(map(bytes, packets)),
        parse_sdp: str(DESCRIPTION).encode(),
        parse_raw_pcm: SAMPLE.read_bytes()[:400],
        parse_manifest: b'Path;Text\r\na.wav;"one; two"\r\n',
        parse_prompt: b"Glossary: Ada Lovelace, RTP. We met in Oslo.",
        parse_rtp_result: b'{"commit":{"done_until":"8","words":[{"text":"a"}]},"ack":{"next":1,"held":[3]}}',
        parse_vosk_command: b'{"config":{"sample_rate":16000.0,"words":1,"phrase_list":["one two"]}}',
    }


def run_target(data):
    """The first byte selects the target."""
    targets = list(build_seeds())
    with suppress(MelwireError), warnings.catch_warnings(action="error", category=RuntimeWarning):
        targets[sum(data[:1]) % len(targets)](data[1:])
