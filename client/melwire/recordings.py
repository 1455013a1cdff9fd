"""Converts any input of `transcribe` (audio, a .melwire file or a packet capture) to the messages of a stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO, cast

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.audio.concatenation import MAX_PARTS
from melwire.audio.container import MAX_CHANNELS, RAW_FORMATS
from melwire.audio.discovery import has_audio_suffix
from melwire.audio.input_options import InputOptions
from melwire.audio.reader import AudioFile, open_input
from melwire.audio.source import ByteRange, Source
from melwire.audio.timeline import Gap
from melwire.errors import AudioError, LimitError, MelwireError
from melwire.formats import stream_file
from melwire.formats.stream_file import StreamFileReader
from melwire.profiles import Profile
from melwire.streaming.encoder import StreamEncoder
from melwire.v1 import speech_pb2 as pb

PCAP_MAGICS = [bytes.fromhex(magic)[::order] for magic in ("a1b2c3d4", "a1b23c4d") for order in (1, -1)]
CAPTURE_MAGICS = (*PCAP_MAGICS, b"\n\r\r\n")  # the last is pcapng's
ENCODED_SUFFIXES = frozenset({stream_file.SUFFIX, ".pcap", ".pcapng"})

MAX_FILLED_GAP_SECONDS = 2.0  # a longer gap is sent as a gap message, which ends the segment
MAX_MESSAGE_SECONDS = 10

ListOffers = Callable[[int], list[Profile]]
Messages = Generator[pb.ClientMessage]


class OpenRecording(ABC):
    """One stream per entry of `channels`: the channel indices if they are split, else only None.

    `seconds`, the duration, and `warnings` are final once the messages have been read.
    """

    channels: Sequence[int | None] = (None,)
    declared_seconds: float | None = None
    seconds = 0.0
    warnings: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.resources = ExitStack()

    @abstractmethod
    def list_offers(self, list_offers_for_rate: ListOffers) -> list[Profile]:
        """Return the profiles that it can be sent in, given the client's preferences for a sample rate."""

    @abstractmethod
    def iter_messages(self, profile: Profile, channel: int | None = None) -> Messages:
        """Yield frames and gaps, ending with a gap. If the channels are split, None stands for their mix."""

    def close(self) -> None:
        self.resources.close()


class AudioRecording(OpenRecording):
    def __init__(self, audio: AudioFile, options: InputOptions) -> None:
        super().__init__()
        self._audio = audio
        try:
            options.check_duration(audio.seconds or 0)
        except LimitError:
            # The declared duration includes gaps, which cost nothing. Decoding checks the audio alone.
            for _ in audio.iter_blocks():
                pass
        self.channels = audio.list_channels()
        self.declared_seconds = audio.seconds

    def list_offers(self, list_offers_for_rate: ListOffers) -> list[Profile]:
        return list_offers_for_rate(self._audio.rate)

    def iter_messages(self, profile: Profile, channel: int | None = None) -> Messages:
        plan = self._audio.select_plan(channel)
        encoder = StreamEncoder(profile)
        sample_count = 0
        max_samples = MAX_MESSAGE_SECONDS * profile.rate
        for item in self._audio.iter_chunks_and_gaps(profile.rate, plan, max_filled_seconds=MAX_FILLED_GAP_SECONDS):
            if isinstance(item, Gap):
                yield from encoder.flush()
                sample_count += round(item.seconds * profile.rate)
                encoder = StreamEncoder(profile, position=round(sample_count * FRAMES_PER_SECOND / profile.rate))
                continue
            sample_count += len(item)
            for start in range(0, len(item), max_samples):
                yield from encoder.push(item[start : start + max_samples])
        yield from encoder.flush()
        self.seconds = sample_count / profile.rate
        self.warnings = tuple(self._audio.warnings)


class StoredRecording(OpenRecording):
    """A .melwire file. Streams with a channel are simultaneous; others are files that were concatenated."""

    def __init__(self, data: ByteRange, options: InputOptions) -> None:
        super().__init__()
        offsets = [0, *islice(data.find_all(stream_file.STREAM_SIGNATURE, 1), MAX_PARTS - 1), data.size]
        first_part, *other_parts = (data.create_subrange(start, end) for start, end in pairwise(offsets))
        first = self._open_stream(first_part)
        self._profile = first.profile
        self._parts = {first.channel: [first_part]}
        for part in other_parts:
            try:
                stream = self._open_stream(part)
            except AudioError:
                self._add_warning("damaged")
                continue
            if stream.profile != first.profile or (stream.channel is None) != (first.channel is None):
                raise AudioError("the concatenated .melwire files differ in their profiles or channels")
            self._parts.setdefault(stream.channel, []).append(part)
        if len(self._parts) > MAX_CHANNELS:
            raise AudioError(f"the .melwire file has more than {MAX_CHANNELS} channels")
        if len(self._parts) < first.stream_count:
            self._add_warning("cut_short")
        if isinstance(options.channels, int) and (first.channel is not None or options.channels):
            if options.channels not in self._parts:
                raise AudioError(f"the .melwire file has no channel {options.channels}")
            self._parts = {None: self._parts[options.channels]}
        self.channels = list(self._parts)

    @staticmethod
    def _open_stream(part: ByteRange) -> StreamFileReader:
        part.seek(0)
        return StreamFileReader(cast(BinaryIO, part))

    def _add_warning(self, warning: str) -> None:
        self.warnings = tuple(dict.fromkeys([*self.warnings, warning]))

    def list_offers(self, list_offers_for_rate: ListOffers) -> list[Profile]:
        return [self._profile]

    def iter_messages(self, profile: Profile, channel: int | None = None) -> Messages:
        if channel not in self._parts:
            raise AudioError("the channels of a .melwire file cannot be mixed: select one with --channels N")
        frame_offset = 0
        for part in self._parts[channel]:
            stream = self._open_stream(part)
            for message in stream:
                if message.HasField("frames"):
                    yield wire.build_frames_message(frame_offset + message.frames.first_frame, message.frames.payload)
                else:
                    yield wire.build_gap_message(frame_offset + message.gap.from_frame)
            self.seconds = frame_offset / FRAMES_PER_SECOND + stream.seconds
            frame_offset += max(stream.position, round(stream.seconds * FRAMES_PER_SECOND))
            if stream.is_damaged:
                self._add_warning("damaged")
            if not stream.has_end_record:
                self._add_warning("cut_short")


class CapturedRecording(OpenRecording):
    def __init__(self, data: ByteRange) -> None:
        from melwire.rtp.capture_file import CaptureReader

        super().__init__()
        self._capture = CaptureReader(cast(BinaryIO, data))

    def list_offers(self, list_offers_for_rate: ListOffers) -> list[Profile]:
        return [self._capture.choose_profile(list_offers_for_rate(self._capture.rate))]

    def iter_messages(self, profile: Profile, channel: int | None = None) -> Messages:
        for message in self._capture.iter_messages(profile):
            self.seconds = max(self.seconds, message.gap.from_frame / FRAMES_PER_SECOND)
            yield message
        self.warnings = self._capture.warnings


def open_recording(source: Source, options: InputOptions | None = None) -> OpenRecording:
    """Identify `source` by its first bytes. This blocks while multichannel audio is analyzed."""
    options = options or InputOptions()
    with ExitStack() as resources:
        data, raw_format = open_input(source, options, resources)
        head = data.read_at(0, len(stream_file.MAGIC))
        recording: OpenRecording
        if head == stream_file.MAGIC:
            recording = StoredRecording(data, options)
        elif head.startswith(CAPTURE_MAGICS):
            recording = CapturedRecording(data)
        else:
            recording = AudioRecording(resources.enter_context(AudioFile(data, options, raw_format)), options)
        recording.resources = resources.pop_all()
        return recording


def is_recording(path: Path) -> bool:
    """Whether `path` has a recording's suffix or, failing that, opens as a recording."""
    if has_audio_suffix(path) or path.suffix.lower() in {*ENCODED_SUFFIXES, *RAW_FORMATS}:
        return True
    try:
        with ExitStack() as resources:
            data, _ = open_input(path, InputOptions(), resources)
            if data.read_at(0, len(stream_file.MAGIC)).startswith((stream_file.MAGIC, *CAPTURE_MAGICS)):
                return True
            with AudioFile(data) as audio, closing(audio.iter_blocks()) as blocks:
                return audio.is_format_certain and next(blocks, None) is not None
    except MelwireError:
        return False
