import asyncio

import pytest

from melwire import profiles
from melwire.audio.raw_pcm import PcmFormat
from melwire.errors import LimitError
from melwire.results import Event, Transcript, Word
from melwire.streaming.settings import StreamSettings
from melwire.v1 import speech_pb2 as pb
from melwire_server.auth import AUTHENTICATED
from melwire_server.gateways.audio_stream.open_message import build_open_message
from melwire_server.gateways.audio_stream.pcm_encoder import PcmStreamEncoder
from melwire_server.gateways.audio_stream.runner import transcribe_messages
from melwire_server.gateways.openai.responses import build_verbose_body
from melwire_server.settings import Settings
from melwire_server.stream import CLIENT_ACTIVE

PCM = profiles.shipped("pcm", 16000)


class ScriptedService:
    """Consumes a stream, then sends `commits`."""

    settings = Settings(max_upload_hours=10 / 3600)

    def __init__(self, commits):
        self._commits = commits

    async def run_stream(self, _gateway, _credential, incoming, send):
        async for _ in incoming:
            pass
        for commit in self._commits:
            await send(pb.ServerMessage(commit=commit))
        await send(pb.ServerMessage(done=pb.Done()))


def transcribe_spans(frame_spans, commits=()):
    async def generate_messages():
        yield build_open_message(PCM)
        for start_frame, end_frame in frame_spans:
            yield pb.ClientMessage(frames=pb.Frames(first_frame=start_frame))
            yield CLIENT_ACTIVE
            yield pb.ClientMessage(frames=pb.Frames(first_frame=(start_frame + end_frame) // 2))
            yield pb.ClientMessage(gap=pb.Gap(from_frame=end_frame))

    return asyncio.run(transcribe_messages(ScriptedService(commits), "test", AUTHENTICATED, generate_messages()))


def test_lone_surrogates_are_replaced_in_every_string_of_open():
    message = build_open_message(PCM, "\ud800", phrases=["a\udfffb", "\U0001f600"], api_key="key\udc00", live=True)
    assert (message.open.language, message.open.api_key) == ("\ufffd", "key\ufffd")
    assert message.open.phrases == ["a\ufffdb", "\U0001f600"]


def test_duration_limit_counts_audio_and_not_gaps():
    assert transcribe_spans([(10**6, 10**6 + 400), (10**8, 10**8 + 400)]).duration == 10**6 + 4
    with pytest.raises(LimitError, match="--max-upload-hours"):
        transcribe_spans([(0, 600), (10**8, 10**8 + 600)])


def test_warning_of_a_segment_without_words_is_dropped_as_in_the_client():
    commits = [pb.Commit(warnings=["no_speech"]), pb.Commit(words=[pb.Word(text="yes")], warnings=["very_quiet"])]
    assert transcribe_spans([], commits).warnings == ("very_quiet",)


def test_silence_signals_activity_and_sends_no_ping():
    encoder = PcmStreamEncoder(PCM, PcmFormat(16000), StreamSettings())
    assert list(encoder.push(bytes(64_000))) == [CLIENT_ACTIVE] * 2


def test_low_rate_audio_is_encoded_one_second_at_a_time():
    encoder = PcmStreamEncoder(PCM, PcmFormat(1000, width=1), StreamSettings(gate=False))
    sizes = [message.ByteSize() for message in encoder.push(bytes(20_000)) if message is not CLIENT_ACTIVE]
    assert max(sizes) < 3 * 32_000


@pytest.mark.parametrize("channels", [(None, None), (0, 1)])
def test_verbose_json_has_channel_only_when_channels_are_split(channels):
    words = [Word("Hello.", 0, 2, 0.9, channels[0]), Word("Hi.", 1, 3, 0.9, channels[1])]
    finals = tuple(Event(True, word.word, word.start, word.end, (word,)) for word in words)
    body = build_verbose_body(Transcript(finals, 3, "pcm", 0), "en", ["word"])
    extras = [{} if channel is None else {"channel": channel} for channel in channels]
    assert body["words"] == [
        {"word": "Hello.", "start": 0, "end": 2, **extras[0]},
        {"word": "Hi.", "start": 1, "end": 3, **extras[1]},
    ]
    assert {segment.get("channel", "absent") for segment in body["segments"]} == {
        extra.get("channel", "absent") for extra in extras
    }
