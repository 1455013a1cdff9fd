import io
import struct

import numpy as np
import pytest

from melwire.audio.input_options import InputOptions
from melwire.audio.reader import AudioFile, read_audio
from melwire.errors import AudioError
from support.media import RATE, assert_contains, decode_with_warnings, locate_signal, run_ffmpeg
from support.speech import RECORDINGS, SAMPLE, read_samples, write_wav

VIDEO_INPUT = "-f lavfi -i color=s=32x32:r=25:d=6"


def convert_sample(directory, name, options=""):
    return run_ffmpeg(directory / name, "-i", SAMPLE, options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("24.wav", "-c:a pcm_s24le"),
        ("32.wav", "-c:a pcm_s32le"),
        ("float.wav", "-c:a pcm_f32le"),
        ("int_scale.caf", "-af aformat=flt,volume=32768 -c:a pcm_f32le"),
        ("double.wav", "-c:a pcm_f64le -rf64 always -write_bext 1"),
        ("stereo.wav", "-af pan=stereo|c0=c0|c1=c0"),
        ("a.flac", ""),
        ("a.aiff", ""),
        ("a.tta", ""),
        ("a.sln16", "-f s16le"),
    ],
)
def test_lossless_formats_give_identical_samples(tmp_path, name, options):
    samples, warnings = decode_with_warnings(convert_sample(tmp_path, name, options))
    assert np.array_equal(samples, read_samples()) and not warnings


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("8.wav", "-c:a pcm_u8"),
        ("mu.wav", "-c:a pcm_mulaw -ar 8000"),
        ("cd.wav", "-ar 44100 -ac 2"),
        ("surround.wav", "-ar 96000 -ac 6"),
        ("array.wav", "-af pan=hexadecagonal|c9=c0"),
        ("inverted.wav", "-af pan=stereo|c0=c0|c1=-1*c0"),
        ("a.mp3", "-ar 44100 -ac 2"),
        ("a.ogg", "-ar 22050"),
        ("a.opus", ""),
        ("a.m4a", "-ar 48000"),
        ("a.webm", ""),
        ("a.dts", "-strict -2 -ar 48000"),
        ("a.mxf", f"{VIDEO_INPUT} -ar 48000 -shortest"),
        ("a.ogv", VIDEO_INPUT),
        ("a.ulaw", "-ar 8000 -f mulaw"),
        ("a.ALAW", "-ar 8000 -f alaw"),
        ("a.sln", "-ar 8000 -f s16le"),
        ("a.g722", ""),
        ("a.g726-32", "-ar 8000 -c:a g726le -f g726le"),
        ("header.ulaw", "-f wav"),
    ],
)
def test_other_formats_give_correlated_samples(tmp_path, name, options):
    samples, warnings = decode_with_warnings(convert_sample(tmp_path, name, options))
    assert locate_signal(samples, read_samples())[1] > 0.93
    assert abs(len(samples) - len(read_samples())) < 1600 and not warnings


def test_headerless_gsm_gives_the_samples_of_ffmpeg(tmp_path):
    path = convert_sample(tmp_path, "a.gsm", "-ar 8000")
    assert np.array_equal(read_audio(path, 8000), read_audio(run_ffmpeg(tmp_path / "a.wav", "-i", path), 8000))


def test_non_utf8_tags_and_wrong_suffix_are_ignored(tmp_path):
    wav = write_wav(tmp_path / "plain.wav", read_samples()).read_bytes()
    tag = b"LIST" + struct.pack("<I", 18) + b"INFOINAM" + struct.pack("<I", 6) + b"caf\xe9\xff\0"
    for content in (wav[8:36] + tag + wav[36:], wav[8:] + tag):
        (tmp_path / "http:tagged.mp3").write_bytes(b"RIFF" + struct.pack("<I", len(content)) + content)
        assert np.array_equal(read_audio(tmp_path / "http:tagged.mp3", RATE), read_samples())


def test_trailing_tag_of_mp3_is_not_damage(tmp_path):
    mp3 = convert_sample(tmp_path, "a.mp3").read_bytes() + b"LYRICSBEGIN" + bytes(range(200)) * 9
    samples, warnings = decode_with_warnings(io.BytesIO(mp3))
    assert locate_signal(samples, read_samples())[1] > 0.93 and not warnings


def test_files_without_samples_are_empty(tmp_path):
    (tmp_path / "nothing.wav").touch()
    assert len(read_audio(tmp_path / "nothing.wav", RATE)) == 0
    assert len(read_audio(write_wav(tmp_path / "header.wav", read_samples()[:0]), RATE)) == 0


def test_default_track_is_read_unless_another_is_selected(tmp_path):
    options = "-map 0 -map 1 -c:a flac -disposition:a:0 0 -disposition:a:1 default"
    path = run_ffmpeg(tmp_path / "a.mkv", "-i", SAMPLE, "-i", RECORDINGS[0].path, options)
    samples, warnings = decode_with_warnings(path)
    assert np.array_equal(samples, read_samples(RECORDINGS[0].path)) and warnings == ["multiple_tracks"]
    samples, warnings = decode_with_warnings(path, InputOptions(track=0))
    assert np.array_equal(samples, read_samples()) and not warnings
    with pytest.raises(AudioError, match="no audio track 2: the file has 2"):
        AudioFile(path, InputOptions(track=2))


@pytest.mark.parametrize(("name", "delay"), [("a.mkv", 3), ("a.mp4", 3), ("a.ts", 12), ("a.flv", 12)])
def test_audio_that_starts_after_the_video_keeps_its_time(tmp_path, name, delay):
    video_input = f"-f lavfi -i color=s=32x32:r=5:d={delay + 6} -itsoffset {delay} -i"
    samples, warnings = decode_with_warnings(run_ffmpeg(tmp_path / name, video_input, SAMPLE, "-c:a aac"))
    assert_contains(samples, read_samples(), delay)
    assert not warnings


def test_invalid_files_name_the_cause(tmp_path):
    many_channels = bytearray(SAMPLE.read_bytes())
    struct.pack_into("<HIIH", many_channels, 22, 65, RATE, RATE * 130, 130)
    for content, cause in [
        (b"These are notes, not audio.\n" * 50, "not an audio file"),
        (SAMPLE.read_bytes()[:20], "header is damaged"),
        (many_channels, "65 channels; 1 to 64 are supported"),
    ]:
        (tmp_path / "a.wav").write_bytes(content)
        with pytest.raises(AudioError, match=cause):
            read_audio(tmp_path / "a.wav", RATE)
    with pytest.raises(AudioError, match="no such file"):
        AudioFile(tmp_path / "absent.wav")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.wav", "ffconcat version 1.0\nfile part.ts\n"),
        ("a.ffconcat", "ffconcat version 1.0\nfile part.ts\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\npart.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlists_do_not_open_other_files(tmp_path, monkeypatch, name, content):
    monkeypatch.chdir(tmp_path)
    convert_sample(tmp_path, "part.ts")
    (tmp_path / name).write_text(content)
    with pytest.raises(AudioError, match="not an audio file"):
        read_audio(tmp_path / name, RATE)
