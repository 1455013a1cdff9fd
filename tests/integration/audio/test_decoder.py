"""Damaged, truncated, concatenated and discontinuous files."""

import re
import struct
from contextlib import closing

import numpy as np
import pytest

from melwire import profiles
from melwire.recordings import open_recording
from support.media import RATE, assert_contains, decode_with_warnings, run_ffmpeg
from support.speech import build_speech, write_wav

SPEECH = build_speech(3, pause=0.2)[0]
DURATION = len(SPEECH) / RATE
HEAD = SPEECH[: 2 * RATE]
TAIL = SPEECH[-2 * RATE :]
FFMPEG_OPTIONS = {
    "m4a": "-movflags faststart",
    "webm": "-cluster_time_limit 1000",
    "dts": "-strict -2 -ar 48000",
    "ts": "-c:a aac",
    "avi": "-f lavfi -i color=s=32x32:r=5:d=12",
}


@pytest.fixture(scope="module")
def encode_speech(tmp_path_factory):
    directory = tmp_path_factory.mktemp("media")
    source = write_wav(directory / "speech.wav", SPEECH)

    def encode(suffix, options=""):
        path = directory / f"{re.sub(r'\W', '', options)}_.{suffix}"
        if not path.exists():
            run_ffmpeg(path, "-i", source, FFMPEG_OPTIONS.get(suffix, ""), options)
        return path.read_bytes()

    return encode


@pytest.mark.parametrize("suffix", ["flac", "mp3", "aac", "ac3", "dts", "ogg", "opus", "m4a", "webm", "ts", "avi"])
def test_damage_loses_only_the_damaged_part(encode_speech, suffix):
    content = encode_speech(suffix)
    start = len(content) * 2 // 5
    size = len(content) // 30
    for replacement in (bytes(size), np.random.default_rng(0).bytes(size)):
        samples, warnings = decode_with_warnings(content[:start] + replacement + content[start + size :])
        assert warnings == ["damaged"]
        assert_contains(samples, HEAD, 0)
        assert_contains(samples, TAIL, DURATION - 2, tolerance_seconds=0.2)


@pytest.mark.parametrize("suffix", ["ogg", "opus"])
def test_audio_directly_after_lost_ogg_page_keeps_its_time(encode_speech, suffix):
    content = encode_speech(suffix)
    offsets = [match.start() for match in re.finditer(b"OggS", content)]
    samples, warnings = decode_with_warnings(content[: offsets[5]] + content[offsets[6] :])  # from 3 s to 4 s
    assert warnings == ["damaged"]
    assert_contains(samples, SPEECH[round(4.3 * RATE) : 5 * RATE], 4.3)


@pytest.mark.parametrize("suffix", ["ogg", "opus"])
def test_last_ogg_page_keeps_its_time_after_a_lost_page(encode_speech, suffix):
    content = encode_speech(suffix, "-t 6.9")
    offsets = [match.start() for match in re.finditer(b"OggS", content)]
    samples, warnings = decode_with_warnings(content[: offsets[-2]] + content[offsets[-1] :])
    assert warnings == ["damaged"]
    assert_contains(samples, SPEECH[round(6.3 * RATE) : round(6.8 * RATE)], 6.3)


def test_opus_that_starts_in_mid_stream_has_no_gap(encode_speech):
    samples, warnings = decode_with_warnings(encode_speech("opus", "-output_ts_offset 500"))
    assert warnings == []
    assert_contains(samples, TAIL, DURATION - 2)


def test_late_audio_in_ogg_video_is_not_damage(encode_speech, tmp_path):
    (source := tmp_path / "speech.wav").write_bytes(encode_speech("wav"))
    path = run_ffmpeg(tmp_path / "late.ogv", "-f lavfi -i color=s=32x32:r=5:d=12 -itsoffset 3 -i", source)
    samples, warnings = decode_with_warnings(path)
    assert warnings == []
    assert_contains(samples, HEAD, 3)


@pytest.mark.parametrize("suffix", ["mp3", "aac"])
def test_trailing_zeros_are_not_damage(encode_speech, suffix):
    content = encode_speech(suffix)
    assert decode_with_warnings(content + bytes(30_000))[1] == []
    assert decode_with_warnings(content + bytes(30_000) + b"\x55" * 30_000)[1] == ["damaged"]


@pytest.mark.parametrize("suffix", ["m4a", "webm", "aiff", "flac"])
def test_prepended_id3_tag_is_skipped(encode_speech, suffix):
    samples, warnings = decode_with_warnings(b"ID3\3\0\0\0\0\1\0" + bytes(128) + encode_speech(suffix))
    assert warnings == []
    assert_contains(samples, SPEECH, 0)


@pytest.mark.parametrize("suffix", ["wav", "w64", "aiff", "caf", "au"])
def test_file_from_a_writer_that_cannot_seek_is_read_whole(encode_speech, suffix):
    samples, warnings = decode_with_warnings(encode_speech(suffix, "-seekable 0"))
    assert np.array_equal(samples, SPEECH) and warnings == []


@pytest.mark.parametrize(
    "suffix", ["wav", "w64", "aiff", "au", "caf", "flac", "mp3", "ogg", "m4a", "webm", "wma", "wv", "avi"]
)
def test_truncated_file_gives_its_audio_and_cut_short(encode_speech, suffix):
    content = encode_speech(suffix)
    assert decode_with_warnings(content)[1] == []
    samples, warnings = decode_with_warnings(content[: len(content) * 9 // 10])
    assert warnings == ["cut_short"]
    assert_contains(samples, SPEECH[: 6 * RATE], 0)


@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "mp3", "aac", "ogg", "opus", "m4a", "webm", "ts", "wv"])
def test_concatenated_files_are_read_in_sequence(encode_speech, suffix):
    samples, warnings = decode_with_warnings(encode_speech(suffix) + encode_speech(suffix, "-ar 48000 -ac 2"))
    assert warnings == []
    assert_contains(samples[: len(SPEECH)], HEAD, 0)
    assert_contains(samples[len(SPEECH) :], TAIL, DURATION - 2, tolerance_seconds=0.2)


def test_chained_ogg_may_change_its_codec(encode_speech):
    samples, warnings = decode_with_warnings(encode_speech("ogg") + encode_speech("opus"))
    assert_contains(samples[len(SPEECH) :], SPEECH, 0)
    assert warnings == []


@pytest.mark.parametrize("suffix", ["flac", "mp3", "opus", "m4a", "webm"])
def test_file_trimmed_by_stream_copy_has_no_warning(encode_speech, tmp_path, suffix):
    (source := tmp_path / f"source.{suffix}").write_bytes(encode_speech(suffix))
    samples, warnings = decode_with_warnings(run_ffmpeg(tmp_path / f"a.{suffix}", "-i", source, "-ss 3 -t 4 -c copy"))
    assert_contains(samples, SPEECH[4 * RATE : 6 * RATE], 1, tolerance_seconds=0.3)
    assert warnings == []


@pytest.mark.parametrize(
    ("suffix", "options", "chunk_id", "field_offset", "field_format", "size"),
    [
        ("wav", "", b"data", 4, "<I", 0),
        ("wav", "", b"data", 4, "<I", 32000),
        ("wav", "", b"data", 4, "<I", 0x7FFFF000),
        ("wav", "", b"data", 4, "<I", 0xFFFFFFFF),
        ("wav", "-rf64 always", b"ds64", 16, "<Q", 32000),
        ("w64", "", b"data", 16, "<Q", 32024),
        ("aiff", "", b"SSND", 4, ">I", 32008),
        ("caf", "", b"data", 4, ">Q", 32004),
        ("au", "", b".snd", 8, ">I", 32000),
    ],
)
def test_stale_size_hides_no_audio(encode_speech, suffix, options, chunk_id, field_offset, field_format, size):
    content = bytearray(encode_speech(suffix, options))
    struct.pack_into(field_format, content, content.index(chunk_id) + field_offset, size)
    samples, warnings = decode_with_warnings(content)
    assert np.array_equal(samples[: len(SPEECH)], SPEECH) and warnings == []


@pytest.mark.parametrize("jump_seconds", [0.5, 6, 360_000])
def test_timestamp_jump_is_sent_as_silence_or_gap(encode_speech, jump_seconds):
    content = encode_speech("mka", f"-c:a flac -af asetpts=PTS+gte(T\\,4)*{jump_seconds}/TB")
    profile = profiles.shipped("pcm", RATE)
    with closing(open_recording(content)) as recording:
        messages = list(recording.iter_messages(profile))
    assert recording.seconds == pytest.approx(DURATION + jump_seconds, abs=0.01) and not recording.warnings
    assert messages[-1].gap.from_frame / 100 == pytest.approx(DURATION + jump_seconds, abs=0.03)
    sent_seconds = sum(profile.count_frames(message.frames.payload) for message in messages) / 100
    assert sent_seconds == pytest.approx(DURATION + (jump_seconds if jump_seconds < 2 else 0), abs=0.03)
