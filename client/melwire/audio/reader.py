"""Reads audio files of any format that FFmpeg decodes, in chunks."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from melwire.arrays import Samples
from melwire.audio.channel_grouping import plan_downmixes
from melwire.audio.channel_statistics import ChannelStatistics
from melwire.audio.concatenation import has_container_signature, split_parts
from melwire.audio.container import RAW_FORMATS, RawFormat, check_channel_count, create_pcm_format
from melwire.audio.decoder import TrackDecoder
from melwire.audio.input_options import InputOptions
from melwire.audio.mixing import Block, BlockFormat, Downmix, create_default_downmix, create_mean_downmix
from melwire.audio.resampler import Resampler, check_rate
from melwire.audio.sample_scale import compute_float_gain
from melwire.audio.source import ByteRange, Source, open_source
from melwire.audio.timeline import Gap
from melwire.errors import AudioError

DEFAULT_RATE = 16000
INT16_FULL_SCALE = np.float32(32768)
MAX_BLOCK_SAMPLES = 1 << 16  # per channel
MAX_BLOCK_VALUES = 1 << 18  # over all channels
MAX_SCALED_MAGNITUDE = 4.0
MAX_FILLED_GAP_SECONDS = 60.0
PCM_DEMUXERS = {"uint8": "u8", "int16": "s16le", "float32": "f32le", "float64": "f64le"}

# The downmix for each format that occurs in a file. Blocks of any other format are silent in this output.
ChannelPlan = Mapping[BlockFormat, Downmix]


def convert_array(array: NDArray[Any], rate: int) -> tuple[bytes, RawFormat]:
    """Interleave an array of shape (samples,), (samples, channels) or (channels, samples)."""
    if array.dtype.name in ("float16", "int32", "int64"):
        array = array.astype(np.float32)  # which is rescaled: a wide integer may hold 16, 24 or 32 bits
    if array.dtype.name not in PCM_DEMUXERS or array.ndim not in (1, 2):
        raise AudioError(f"expected int16 or float samples in 1 or 2 dimensions, not {array.dtype} {array.shape}")
    if array.ndim == 2 and 0 < array.shape[0] < array.shape[1]:
        array = array.T
    channel_count = array.shape[1] if array.ndim == 2 and array.size else 1
    check_channel_count(channel_count)
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return data, create_pcm_format(PCM_DEMUXERS[array.dtype.name], rate, channel_count)


def open_input(source: Source, options: InputOptions, resources: ExitStack) -> tuple[ByteRange, RawFormat | None]:
    """Return the bytes of `source`, and their format if they have no header."""
    raw_format = None
    if options.rate is not None:
        check_rate(options.rate)
    rate = round(options.rate or DEFAULT_RATE)
    if isinstance(source, np.ndarray):
        source, raw_format = convert_array(source, rate)
    data = open_source(source, resources, options.filename, lambda: options.check_duration(0))
    if raw_format or has_container_signature(data):
        return data, raw_format
    if options.rate and isinstance(source, bytes | bytearray | memoryview):
        return data, create_pcm_format("s16le", rate)
    return data, RAW_FORMATS.get(data.suffix)


class AudioFile:
    """One audio track of a file or an array. It can be read several times.

    `seconds` is the duration that the header declares, if any. `warnings` are final once the audio has been read.
    """

    def __init__(
        self, source: Source | ByteRange, options: InputOptions | None = None, raw_format: RawFormat | None = None
    ) -> None:
        self.rate = DEFAULT_RATE
        self.channel_count = 1
        self.seconds: float | None = None
        self.is_format_certain = False  # whether the content identifies the format, or at least the suffix
        self.warnings: dict[str, None] = {}  # an ordered set
        self._options = options or InputOptions()
        self._has_float_samples = False
        self._unread_decoder: TrackDecoder | None = None
        with ExitStack() as resources:
            if not isinstance(source, ByteRange):
                source, raw_format = open_input(source, self._options, resources)
            self._raw_format = raw_format
            self._parts = [] if not source.size else [source] if raw_format else split_parts(source)
            if self._parts:
                self._unread_decoder = resources.enter_context(closing(self._open_decoder(self._parts[0])))
                self._read_header(self._unread_decoder)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def _open_decoder(self, part: ByteRange) -> TrackDecoder:
        return TrackDecoder(replace(part), self._raw_format, self._options.track)

    def _read_header(self, decoder: TrackDecoder) -> None:
        codec = decoder.track.cctx
        check_channel_count(codec.channels)
        check_rate(codec.rate)
        self.is_format_certain = decoder.is_format_certain
        self.rate = codec.rate
        self.channel_count = codec.channels
        self.seconds = decoder.duration if len(self._parts) == 1 else None
        # Only these codecs store floats as they were written.
        self._has_float_samples = codec.name.startswith("pcm_f") or (
            codec.name == "wavpack" and codec.format is not None and codec.format.name == "fltp"
        )
        if decoder.track_count > 1 and self._options.track is None:
            self.warnings["multiple_tracks"] = None

    def _iter_frames(self) -> Iterator[av.AudioFrame | Gap]:
        for part in self._parts:
            try:
                decoder = self._unread_decoder or self._open_decoder(part)
                self._unread_decoder = None
                with closing(decoder):
                    yield from decoder.iter_frames()
            except AudioError:
                if len(self._parts) == 1:
                    raise
                self.warnings["damaged"] = None
                continue
            if decoder.is_damaged:
                self.warnings["damaged"] = None
            if decoder.is_truncated:
                self.warnings["cut_short"] = None

    def iter_blocks(self) -> Generator[Block | Gap]:
        """Yield the audio at its own rate and scale."""
        sample_counts = Counter[BlockFormat]()
        decoded_seconds = 0.0
        for _, items in groupby(self._iter_frames(), _get_frame_format):
            first = next(items)
            if isinstance(first, Gap):
                yield Gap(first.seconds + sum(gap.seconds for gap in items if isinstance(gap, Gap)))
                continue
            channel_count = first.layout.nb_channels
            check_channel_count(channel_count)
            check_rate(first.rate)
            block_format = BlockFormat(first.rate, tuple(channel.name for channel in first.layout.channels))
            converter = av.AudioResampler("flt", frame_size=min(MAX_BLOCK_SAMPLES, MAX_BLOCK_VALUES // channel_count))
            for frame in chain([first], items, [None]):
                assert not isinstance(frame, Gap)
                try:
                    converted_frames = converter.resample(frame)
                except av.FFmpegError as error:
                    raise AudioError(f"cannot convert audio with the channel layout {first.layout.name}") from error
                for converted in converted_frames:
                    samples = np.asarray(converted.to_ndarray(), np.float32).reshape(converted.samples, -1).T
                    decoded_seconds += converted.samples / block_format.rate
                    self._options.check_duration(decoded_seconds)
                    yield Block(format=block_format, samples=samples, sample_index=sample_counts[block_format])
                    sample_counts[block_format] += converted.samples

    @cached_property
    def _float_gain(self) -> np.float32:
        return np.float32(compute_float_gain(item.samples for item in self.iter_blocks() if isinstance(item, Block)))

    def _iter_scaled_blocks(self) -> Iterator[Block | Gap]:
        gain = self._float_gain if self._has_float_samples else None
        for item in self.iter_blocks():
            if gain is None or isinstance(item, Gap):
                yield item
            else:
                limit = np.float32(min(MAX_SCALED_MAGNITUDE / float(gain), float(np.finfo(np.float32).max)))
                yield replace(item, samples=np.nan_to_num(item.samples).clip(-limit, limit) * gain)

    @cached_property
    def _channel_statistics(self) -> list[ChannelStatistics]:
        statistics: dict[BlockFormat, ChannelStatistics] = {}
        duration = 0.0
        for item in self._iter_scaled_blocks():
            if isinstance(item, Gap):
                duration += item.seconds
                continue
            if item.format not in statistics:
                statistics[item.format] = ChannelStatistics(item.format)
            statistics[item.format].add_block(item)
            duration += item.samples.shape[1] / item.format.rate
        self.seconds = duration
        for format_statistics in statistics.values():
            format_statistics.flush()
        return list(statistics.values())

    def _plan_channels(self, mode: str | int) -> dict[int | None, ChannelPlan | None]:
        """Return a plan for each output, by its channel index, or by None if the channels are not split."""
        if self.channel_count == 1 and len(self._parts) <= 1 and mode in ("auto", "mix", "split", 0):
            return {0 if mode == "split" else None: None}
        plans: dict[int, dict[BlockFormat, Downmix]] = {}
        for statistics in self._channel_statistics:
            if mode in ("auto", "mix"):
                downmixes = plan_downmixes(statistics, allow_split=mode == "auto")
            else:
                downmixes = {index: create_mean_downmix([index]) for index in range(len(statistics.levels_db))}
            for index, downmix in downmixes.items():
                plans.setdefault(index, {})[statistics.format] = downmix
        if isinstance(mode, int):
            if mode >= (channel_count := max(self.channel_count, len(plans))):
                raise AudioError(f"there is no channel {mode}: the audio has {channel_count}, numbered from 0")
            return {None: plans.get(mode)}
        if len(plans) > 1 or (plans and mode == "split"):
            return {index: plans[index] for index in sorted(plans)}
        return {None: plans.get(0)}

    @cached_property
    def _plans(self) -> dict[int | None, ChannelPlan | None]:
        return self._plan_channels(self._options.channels)

    def list_channels(self) -> list[int | None]:
        """Return the indices of the channels to recognize separately, or only None if they are not split.

        The first call decodes all of a multichannel file, since a second speaker may start anywhere in it.
        """
        return list(self._plans)

    def select_plan(self, channel: int | None) -> ChannelPlan | None:
        """`channel` is from `list_channels`, or None for the mix."""
        return (self._plans if channel in self._plans else self._plan_channels("mix"))[channel]

    def iter_chunks_and_gaps(
        self, rate: int, plan: ChannelPlan | None = None, *, max_filled_seconds: float
    ) -> Iterator[Samples | Gap]:
        """Yield mono int16 at `rate`. Gaps of up to `max_filled_seconds` are filled with zeros."""
        for block_format, items in groupby(self._iter_scaled_blocks(), lambda item: getattr(item, "format", None)):
            downmix = block_format and (
                create_default_downmix(block_format) if plan is None else plan.get(block_format)
            )
            if block_format and downmix:
                resampler = Resampler(block_format.rate, rate)
                for block in items:
                    assert isinstance(block, Block)
                    yield resampler.push_floats(downmix.mix_block(block) * INT16_FULL_SCALE)
                yield resampler.drain_samples()
                continue
            seconds = sum(
                item.seconds if isinstance(item, Gap) else item.samples.shape[1] / item.format.rate for item in items
            )
            yield np.zeros(round(seconds * rate), np.int16) if seconds <= max_filled_seconds else Gap(seconds)

    def iter_chunks(self, rate: int, plan: ChannelPlan | None = None) -> Iterator[Samples]:
        """Yield mono int16 at `rate`, with each gap as at most `MAX_FILLED_GAP_SECONDS` of zeros.

        Without a `plan`, the channels are mixed without analysis.
        """
        for item in self.iter_chunks_and_gaps(rate, plan, max_filled_seconds=MAX_FILLED_GAP_SECONDS):
            yield np.zeros(round(MAX_FILLED_GAP_SECONDS * rate), np.int16) if isinstance(item, Gap) else item


def _get_frame_format(item: av.AudioFrame | Gap) -> tuple[int, str, str] | None:
    return None if isinstance(item, Gap) else (item.rate, item.layout.name, item.format.name)


def read_audio(source: Source, rate: int) -> Samples:
    """Read a whole file as mono int16 at `rate`."""
    with AudioFile(source) as audio:
        return np.concatenate([np.zeros(0, np.int16), *audio.iter_chunks(rate)])
