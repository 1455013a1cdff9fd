import asyncio
import io
import json
import struct

import jiwer
import numpy as np
import pytest

import melwire
from melwire import profiles
from melwire.audio.resampler import round_to_samples
from melwire.errors import UnsupportedError
from melwire.profiles import Tables
from melwire.profiles.tables import SHIPPED_DIRECTORY
from support.servers import Server, find_free_port, run_melwire
from support.speech import (
    RECORDINGS,
    SAMPLE,
    SAMPLE_TEXT,
    build_speech,
    generate_noise,
    read_samples,
    split_words,
    write_wav,
)

MAIN_PROFILES = ["es201108", "mel-2400", "pcm"]


@pytest.fixture
def transcribe_samples(server, tmp_path):
    def transcribe(audio, profile="es201108", rate=16000, **options):
        with melwire.Client(server.get_url("grpc"), profile=profile, **options) as client:
            return client.transcribe(write_wav(tmp_path / "audio.wav", audio, rate))

    return transcribe


def get_single_error_line(result):
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "Traceback" not in result.stderr, result.stderr
    return result.stderr


@pytest.mark.parametrize("profile", profiles.PROFILES)
def test_every_profile_gives_the_text_over_each_transport(server, transport, profile):
    with melwire.Client(server.get_url(transport), profile=profile) as client:
        transcript = client.transcribe(SAMPLE)
    assert transcript.text == SAMPLE_TEXT and transcript.profile == profile and not transcript.warnings
    assert transcript.duration == len(read_samples()) / 16000
    bit_rate = transcript.payload_bytes * 8 / transcript.duration
    assert bit_rate == pytest.approx(profiles.shipped(profile, 16000).bits_per_second, rel=0.015)
    times = [time for word in transcript.words for time in (word.start, word.end)]
    assert times == sorted(times) and times[-1] <= transcript.duration
    assert all(0.5 < word.confidence <= 1 for word in transcript.words)


@pytest.mark.parametrize("rate", [8000, 11025, 44100])
@pytest.mark.parametrize("profile", MAIN_PROFILES)
def test_any_sample_rate_gives_the_text(transcribe_samples, profile, rate):
    assert split_words(transcribe_samples(read_samples(rate=rate), profile, rate).text) == split_words(SAMPLE_TEXT)


def test_the_async_client_transcribes_open_files_concurrently(server, transport):
    async def transcribe_concurrently():
        async with melwire.AsyncClient(server.get_url(transport)) as client:
            return await asyncio.gather(*(client.transcribe(io.BytesIO(item.path.read_bytes())) for item in RECORDINGS))

    assert [split_words(result.text) for result in asyncio.run(transcribe_concurrently())] == [
        split_words(item.text) for item in RECORDINGS
    ]


@pytest.mark.parametrize("profile", MAIN_PROFILES)
def test_non_speech_gives_no_text(transcribe_samples, profile):
    times = np.arange(5 * 16000) / 16000
    beeps = round_to_samples(9000 * np.sin(2 * np.pi * 1000 * times) * (times % 1 < 0.3))
    phases = 2 * np.pi * 220 * 2 ** (np.array([0, 4, 7, 12, 7, 4, 2, 5])[(times * 3).astype(int) % 8] / 12) * times
    melody = round_to_samples(5000 * sum(np.sin(n * phases) / n for n in range(1, 6)) * np.exp(-(times * 3 % 1) * 3))
    for audio in (
        generate_noise(0),
        read_samples()[8000:8100],
        read_samples()[8000:8500],
        generate_noise(3, 0),
        generate_noise(8, 3000),
        beeps,
        melody,
    ):
        assert transcribe_samples(audio, profile).text == ""


@pytest.mark.parametrize("profile", MAIN_PROFILES)
def test_text_survives_gain_clipping_and_padding(transcribe_samples, profile):
    speech = read_samples(RECORDINGS[-1].path)
    text = split_words(RECORDINGS[-1].text)
    loud_indices = np.flatnonzero(np.abs(speech) > 300)
    variants = [
        round_to_samples(speech / 100),
        round_to_samples(speech * 8.0),
        speech[loud_indices[0] : loud_indices[-1]],
    ]
    for seconds in (0.2, 0.5, 2):
        variants += [
            np.concatenate([generate_noise(seconds, level), speech, generate_noise(seconds, level)])
            for level in (0, 10)
        ]
    hypotheses = [split_words(transcribe_samples(audio, profile).text) for audio in variants]
    assert [each[: len(text)] for each in hypotheses] == [text] * len(variants)
    assert sum(len(each) - len(text) for each in hypotheses) <= 1  # in a clipped fade, the model can insert one word


def test_speech_without_pauses_is_segmented_without_deletions_or_insertions(transcribe_samples):
    clips = [read_samples(item.path) for item in RECORDINGS]
    clips = [clip[: np.flatnonzero(np.abs(clip) > 500)[-1]] for clip in clips]
    order = np.random.default_rng(1).integers(0, len(clips), 24)
    transcript = transcribe_samples(np.concatenate([clips[index] for index in order]), "pcm")
    assert len(transcript.segments) >= 3
    assert split_words(transcript.text) == split_words(" ".join(RECORDINGS[index].text for index in order))


def test_word_times_do_not_drift(transcribe_samples):
    audio, text, starts = build_speech(5)
    repeated = np.concatenate([audio, generate_noise(1200), audio])
    transcript = transcribe_samples(repeated[::2].copy(), rate=8000)
    assert jiwer.wer(" ".join(split_words(text) * 2), " ".join(split_words(transcript.text))) < 0.05
    word_starts = [word.start for word in transcript.words if word.word.lower() == "nobody"]
    assert word_starts == pytest.approx([starts[3], starts[3] + len(audio) / 16000 + 1200], abs=0.3)


def test_unsupported_language_is_refused_with_the_supported_list(transcribe_samples):
    assert transcribe_samples(read_samples(), language="en-GB").text == SAMPLE_TEXT
    with pytest.raises(UnsupportedError, match=r"lacks the language 'ja': it has bg, cs, .*uk"):
        transcribe_samples(read_samples(), language="ja")


def test_server_selects_the_first_supported_offer_and_serves_several_fingerprints(server, tmp_path):
    import onnx

    tables = Tables.from_file(SHIPPED_DIRECTORY / "es201108-16000.npz")
    custom = Tables("es201108", 16000, {**tables.arrays, "codebook_0": tables.arrays["codebook_0"][::-1]})
    custom.save_file(tmp_path / "custom.npz")
    with melwire.Client(server.get_url("ws"), profile=["es201108", "mel-4800", "pcm"], tables=[tmp_path]) as client:
        assert client.transcribe(SAMPLE).profile == "mel-4800"
    message = get_single_error_line(
        run_melwire("transcribe", SAMPLE, "--server", server.get_url("grpc"), "--tables", tmp_path)
    )
    assert "fingerprint" in message and custom.fingerprint in message and tables.fingerprint in message
    assert "has no feature adapter" in run_melwire("serve", "--port", 0, "--grpc-port", 0, "--tables", tmp_path).stderr

    # The same codebook entries in another order decode to the same frames, so the shipped adapter fits.
    adapter = onnx.load(SHIPPED_DIRECTORY / "es201108-16000.onnx")
    next(entry for entry in adapter.metadata_props if entry.key == "fingerprint").value = custom.fingerprint
    onnx.save(adapter, tmp_path / "custom.onnx")
    with Server(tmp_path, "--tables", tmp_path) as upgraded:
        for options in ({}, {"tables": [tmp_path]}):
            assert melwire.Client(upgraded.get_url("ws"), **options).transcribe(SAMPLE).text == SAMPLE_TEXT


def test_command_starts_an_embedded_server_and_continues_after_an_invalid_file(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio\n" * 100)
    result = run_melwire("transcribe", tmp_path / "absent.wav", SAMPLE, tmp_path / "notes.wav", "--format", "json")
    absent, valid, notes = map(json.loads, result.stdout.splitlines())
    assert result.returncode == 1 and result.stderr.count("\n") == 2
    assert absent == {"file": str(tmp_path / "absent.wav"), "error": "no such file or directory"}
    assert "not an audio file" in notes["error"]
    assert valid["text"] == SAMPLE_TEXT
    assert {"file", "duration", "profile", "payload_bytes", "segments"} < valid.keys()
    assert valid["words"][0].keys() == {"word", "start", "end", "confidence"}


def test_unreachable_server_and_invalid_option_each_give_get_single_error_line(transport):
    url = f"{transport}://127.0.0.1:{find_free_port()}"
    assert f"cannot reach {url}: connection refused" in get_single_error_line(
        run_melwire("transcribe", SAMPLE, "--server", url)
    )
    assert "unknown profile 'mp3'" in get_single_error_line(
        run_melwire("transcribe", SAMPLE, "--server", url, "--profile", "mp3")
    )
    assert "not a server URL" in get_single_error_line(run_melwire("transcribe", SAMPLE, "--server", "localhost:8801"))


def test_features_are_written_as_npy_and_htk(tmp_path):
    assert run_melwire("features", SAMPLE, tmp_path / "a.npy").returncode == 0
    narrowband_path = write_wav(tmp_path / "8k.wav", read_samples(rate=8000), 8000)
    assert run_melwire("features", narrowband_path, tmp_path / "a.htk").returncode == 0
    assert np.array_equal(np.load(tmp_path / "a.npy"), melwire.mfcc(read_samples(), 16000))
    frames = melwire.mfcc(read_samples(rate=8000), 8000)
    htk = (tmp_path / "a.htk").read_bytes()
    assert htk[:12] == struct.pack(">i", len(frames)) + bytes.fromhex("000186a0 0038 2046")
    assert np.array_equal(np.frombuffer(htk[12:], ">f4").reshape(-1, 14), frames)
    assert "must end in .npy or .htk" in get_single_error_line(run_melwire("features", SAMPLE, tmp_path / "a.csv"))


def test_lab_wer_counts_the_errors(server, tmp_path):
    rows = [f"{item.path}\t{item.text}" for item in RECORDINGS]
    (tmp_path / "list.tsv").write_text("\n".join(["path\ttext", *rows]).replace("the lights in", "lamps in"))
    result = run_melwire("lab", "wer", tmp_path / "list.tsv", "--server", server.get_url("ws"), "--profile", "pcm")
    assert "2 errors in 52 words of 5 files" in result.stdout, result
