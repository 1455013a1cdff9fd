"""Every gateway returns the same words for any audio format and any chunk size."""

import numpy as np
import pytest

import melwire
from melwire.audio.raw_pcm import PcmFormat, RawPcmDecoder
from melwire.audio.reader import read_audio
from melwire.errors import AudioError
from support.gateways import WAV_OPTIONS, build_wyoming_events, convert_audio, join_vosk_text
from support.gateways import gateway_server as gateway_server
from support.speech import RECORDINGS, read_samples, split_chunks, split_words

SPEECH = RECORDINGS[0]
CONTAINERS = {
    "a.flac": ("", "FLAC"),
    "a.mp3": ("", "MP3"),
    "bare.mp3": ("-id3v2_version 0", "MP3"),
    "a.aac": ("", "AAC"),
    "a.m4a": ("", "MP4 or M4A"),
    "a.webm": ("", "WebM"),
    "a.ogg": ("", "Ogg"),
    "mu-law.wav": ("-c:a pcm_mulaw", "mu-law"),
}


def decode_chunks(chunks, rate=16000):
    decoder = RawPcmDecoder(PcmFormat(rate), 16000)
    return np.concatenate([*map(decoder.push, chunks), decoder.drain_samples()])


@pytest.mark.parametrize("wav_format", WAV_OPTIONS)
def test_every_gateway_gives_the_same_words_for_a_wav_file(gateway_server, tmp_path, wav_format):
    path = convert_audio(tmp_path / "a.wav", *WAV_OPTIONS[wav_format].split(), source=SPEECH.path)
    chunks = split_chunks(path.read_bytes(), 4001)
    with melwire.Client(gateway_server.get_url("grpc"), profile="pcm") as client:
        texts = [client.transcribe(path).text, gateway_server.upload_file(path).text]
    texts += [
        join_vosk_text(gateway_server.run_vosk_client(chunks)),
        gateway_server.run_wyoming_client(*build_wyoming_events(chunks))[0].data["text"],
    ]
    assert list(map(split_words, texts)) == [split_words(SPEECH.text)] * 4


@pytest.mark.parametrize("name", CONTAINERS)
def test_compressed_file_is_transcribed_as_upload_and_rejected_as_raw_pcm(gateway_server, tmp_path, name):
    options, container = CONTAINERS[name]
    content = convert_audio(tmp_path / name, *options.split(), source=SPEECH.path).read_bytes()
    assert split_words(gateway_server.upload_file(("no-suffix", content)).text) == split_words(SPEECH.text)
    for size in (1, len(content)):
        with pytest.raises(AudioError, match=container):
            decode_chunks(split_chunks(content, size))


@pytest.mark.parametrize("wav_format", WAV_OPTIONS)
def test_a_streamed_wav_file_gives_the_samples_that_ffmpeg_reads(tmp_path, wav_format):
    path = convert_audio(tmp_path / "a.wav", *WAV_OPTIONS[wav_format].split(), source=SPEECH.path)
    assert np.abs(decode_chunks(split_chunks(path.read_bytes(), 999), 8000) - read_audio(path, 16000)).max() <= 1


def test_raw_pcm_with_odd_chunk_size_and_unusual_rate(gateway_server):
    chunks = split_chunks(read_samples(SPEECH.path, 12345).tobytes(), 777)
    vosk_text = join_vosk_text(gateway_server.run_vosk_client(chunks, {"sample_rate": 12345}))
    (transcript,) = gateway_server.run_wyoming_client(*build_wyoming_events(chunks, rate=12345))
    assert split_words(vosk_text) == split_words(transcript.data["text"]) == split_words(SPEECH.text)
