"""Opens a container with FFmpeg, and selects its audio track."""

from dataclasses import dataclass
from functools import cache

import av
from av.container import InputContainer

from melwire.audio.size_fields import has_intact_avi_index
from melwire.audio.source import ByteRange
from melwire.errors import AudioError

MAX_CHANNELS = 64  # the limit of FFmpeg's sample format converter

# Demuxers that open other files or URLs, or that synthesize audio from a script.
BLOCKED_DEMUXERS = frozenset(
    {
        "concat",
        "dash",
        "hls",
        "image2",
        "imf",
        "mlv",
        "rtp",
        "rtsp",
        "sap",
        "sbg",
        "sdp",
        "vobsub",
        "webm_dash_manifest",
    }
)
# For a second attempt, when a video's audio starts after the 5 s that FFmpeg probes by default.
LONG_PROBE_OPTIONS = {"analyzeduration": str(3600 * av.time_base), "probesize": str(32 << 20)}


@dataclass(frozen=True)
class RawFormat:
    """Headerless audio: the name of FFmpeg's demuxer, and its options."""

    demuxer: str
    options: dict[str, str]


def create_pcm_format(demuxer: str, rate: int = 8000, channel_count: int = 1) -> RawFormat:
    return RawFormat(demuxer, {"sample_rate": str(rate), "ch_layout": f"{channel_count}C"})


# By the suffixes that Asterisk and SoX use.
RAW_FORMATS = {
    **dict.fromkeys([".ulaw", ".ul", ".ulw", ".mu", ".mulaw", ".pcmu"], create_pcm_format("mulaw")),
    **dict.fromkeys([".alaw", ".al", ".alw", ".pcma"], create_pcm_format("alaw")),
    **dict.fromkeys([".sln", ".slin"], create_pcm_format("s16le")),
    **{
        f"{prefix}{rate // 1000}": create_pcm_format("s16le", rate)
        for prefix in (".sln", ".slin")
        for rate in (8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)
    },
    **{f".g726-{8 * bits}": RawFormat("g726le", {"code_size": str(bits)}) for bits in (2, 3, 4, 5)},
    ".gsm": RawFormat("gsm", {}),
    ".g722": RawFormat("g722", {}),
    ".g723": RawFormat("g723_1", {}),
    ".g729": RawFormat("g729", {}),
}


@cache
def _get_safety_options() -> dict[str, str]:
    """The empty protocol list also stops any allowed demuxer from opening a second file."""
    formats = {name: av.ContainerFormat(name, "r") for name in av.formats_available if _is_demuxer(name)}
    allowed = [name for name, demuxer in formats.items() if not demuxer.no_file and name not in BLOCKED_DEMUXERS]
    return {"format_whitelist": ",".join(allowed), "protocol_whitelist": "none"}


def _is_demuxer(name: str) -> bool:
    return av.ContainerFormat(name).is_input


def _open_container(data: ByteRange, raw_format: RawFormat | None, options: dict[str, str]) -> InputContainer:
    data.seek(0)
    if has_intact_avi_index(data):
        # The demuxer then follows the index, and so keeps its timestamps after a damaged chunk.
        options = {"fflags": "+sortdts", **options}
    options = {**_get_safety_options(), **(raw_format.options if raw_format else {}), **options}
    try:
        return av.open(data, "r", format=raw_format.demuxer if raw_format else None, container_options=options)
    except av.FFmpegError as error:
        raise AudioError("not an audio file, or its header is damaged") from error


def _select_track(container: InputContainer, track_index: int | None) -> av.AudioStream | None:
    """Return None if the track is absent, has no decoder, or has no known sample rate."""
    tracks = container.streams.audio
    if track_index is None:
        best = container.streams.best("audio")
        candidates = sorted(tracks, key=lambda track: best is None or track.index != best.index)
    else:
        candidates = list(tracks[track_index : track_index + 1])
    return next((track for track in candidates if track.cctx and track.cctx.rate), None)


def check_channel_count(channel_count: int) -> None:
    if not 1 <= channel_count <= MAX_CHANNELS:
        raise AudioError(f"the audio has {channel_count} channels; 1 to {MAX_CHANNELS} are supported")


def open_track(
    data: ByteRange, raw_format: RawFormat | None, track_index: int | None
) -> tuple[InputContainer, av.AudioStream]:
    """Open the audio track at `track_index`, or FFmpeg's best one. The caller closes the container."""
    for probe_options in ({}, LONG_PROBE_OPTIONS):
        container = _open_container(data, raw_format, probe_options)
        if container.format.name == "aac":
            # The parser's packet offsets omit the bytes that the demuxer skipped, which would hide damage.
            container.close()
            container = _open_container(data, raw_format, {"fflags": "+noparse"})
        if track := _select_track(container, track_index):
            return container, track
        track_count = len(container.streams.audio)
        container.close()
    if track_index is None or not track_count:
        raise AudioError("the file has no audio track that can be decoded")
    if track_index >= track_count:
        raise AudioError(f"there is no audio track {track_index}: the file has {track_count}, numbered from 0")
    raise AudioError(f"audio track {track_index} cannot be decoded")
