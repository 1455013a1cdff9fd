import socket
from contextlib import ExitStack

import openai
import pytest
from openai.types.audio import TranscriptionVerbose

from support.gateways import KEY, build_form, convert_audio, create_delay_server, read_response
from support.gateways import gateway_server as gateway_server
from support.gateways import restricted_server as restricted_server
from support.servers import run_melwire, wait_until
from support.speech import SAMPLE, SAMPLE_TEXT, build_speech, generate_noise, split_words, write_wav


def expect_error(server, file, error_class=openai.BadRequestError, **options):
    with pytest.raises(error_class) as raised:
        server.upload_file(file, **options)
    assert raised.value.body.keys() == {"message", "type", "param", "code"}
    return raised.value


def test_json_text_and_subtitle_formats(gateway_server):
    result = gateway_server.upload_file(SAMPLE, model="anything", temperature=0.2, chunking_strategy="auto")
    assert result.text == SAMPLE_TEXT and (result.usage.type, result.usage.seconds) == ("duration", 6)
    assert gateway_server.upload_file(SAMPLE, response_format="text") == SAMPLE_TEXT + "\n"
    srt, vtt = (gateway_server.upload_file(SAMPLE, response_format=name) for name in ("srt", "vtt"))
    assert srt.startswith("1\n00:00:00,") and vtt.startswith("WEBVTT\n\n00:00:00.")
    for subtitles in (srt, vtt):
        assert " ".join(line for line in subtitles.splitlines() if line != line.upper()) == SAMPLE_TEXT


def test_verbose_json_matches_the_sdk_schema(gateway_server, tmp_path):
    audio, text, starts = build_speech(2)
    options = {"response_format": "verbose_json", "language": "en", "timestamp_granularities": ["word", "segment"]}
    result = gateway_server.upload_file(write_wav(tmp_path / "talk.wav", audio), **options)
    TranscriptionVerbose.model_validate(result.to_dict(), strict=True)
    assert result.language == "english" and result.duration == pytest.approx(len(audio) / 16000, abs=0.001)
    assert split_words(result.text) == split_words(text)
    assert " ".join(word.word for word in result.words) == result.text
    assert "".join(segment.text for segment in result.segments).strip() == result.text
    assert [segment.start for segment in result.segments] == pytest.approx(starts, abs=0.3)
    assert all(-1 < segment.avg_logprob <= 0 and segment.compression_ratio < 2.4 for segment in result.segments)
    assert gateway_server.upload_file(SAMPLE, response_format="verbose_json").words is None


def test_streamed_deltas_concatenate_to_the_text(gateway_server, tmp_path):
    audio, text, _ = build_speech(2, pause=3)
    *deltas, done = gateway_server.upload_file(write_wav(tmp_path / "talk.wav", audio), stream=True)
    assert [event.type for event in [*deltas, done]] == ["transcript.text.delta"] * 2 + ["transcript.text.done"]
    assert "".join(event.delta for event in deltas) == done.text and split_words(done.text) == split_words(text)


def test_a_prompt_and_keywords_are_phrase_hints(gateway_server):
    assert (
        "Northern Ridge"
        in gateway_server.upload_file(SAMPLE, prompt="Today we hear from the hut on Northern Ridge.").text
    )
    assert "Northern Ridge" in gateway_server.upload_file(SAMPLE, keywords=["Northern Ridge"]).text
    assert gateway_server.upload_file(SAMPLE, prompt="Zanzibar, Kubernetes", language="auto").text == SAMPLE_TEXT


def test_list_fields_need_no_brackets(gateway_server):
    fields = [("response_format", "verbose_json"), ("timestamp_granularities", "word"), ("unknown_field", "1")]
    status, body = read_response(gateway_server.post_form(build_form(SAMPLE.read_bytes(), *fields)))
    assert status == 200 and len(body["words"]) == len(SAMPLE_TEXT.split())


def test_silence_and_an_empty_recording_give_an_empty_result(gateway_server, tmp_path):
    files = [write_wav(tmp_path / f"{seconds}.wav", generate_noise(seconds, 0)) for seconds in (0, 7)]
    for file in [*files, ("empty.wav", b"")]:
        assert gateway_server.upload_file(file).text == ""
        verbose = gateway_server.upload_file(file, response_format="verbose_json", timestamp_granularities=["word"])
        assert (verbose.text, verbose.words, verbose.segments) == ("", [], [])
        plain = [gateway_server.upload_file(file, response_format=name) for name in ("text", "srt", "vtt")]
        assert plain == ["\n", "", "WEBVTT\n\n"]
        assert [(event.type, event.text) for event in gateway_server.upload_file(file, stream=True)] == [
            ("transcript.text.done", "")
        ]


def test_a_damaged_upload_is_a_400_that_names_the_cause(gateway_server, tmp_path):
    m4a = convert_audio(tmp_path / "a.m4a").read_bytes()
    video = convert_audio(tmp_path / "a.mp4", "-f", "lavfi", "-i", "color=s=16x16:d=0.1", "-map", "1").read_bytes()
    causes = {
        b"some notes\n" * 100: "not an audio file",
        SAMPLE.read_bytes()[:30]: "header is damaged",
        m4a[: len(m4a) // 2]: "header is damaged",
        video: "no audio track",
    }
    for content, cause in causes.items():
        error = expect_error(gateway_server, ("a.wav", content))
        assert cause in error.message and (error.type, error.param) == ("invalid_request_error", "file")
    assert "not an audio file" in expect_error(gateway_server, ("a.wav", b"some notes\n" * 100), stream=True).message


def test_truncated_upload_returns_its_text_with_a_warning(gateway_server, tmp_path):
    flac = convert_audio(tmp_path / "a.flac").read_bytes()
    *_, done = gateway_server.upload_file(("a.flac", flac[: len(flac) // 2]), stream=True)
    assert done.text.startswith("The weather station") and "cut_short" in done.warnings


def test_error_after_the_first_event_is_the_last_event(restricted_server, tmp_path):
    source = write_wav(tmp_path / "a.wav", generate_noise(30))
    events = restricted_server.upload_file(
        convert_audio(tmp_path / "no-length.webm", "-live", "1", source=source), key=KEY, stream=True
    )
    with pytest.raises(openai.APIError, match="longer than"):
        list(events)


def test_stream_file_is_accepted_and_truncation_sets_warning_header(gateway_server, tmp_path):
    assert run_melwire("encode", SAMPLE, tmp_path / "a.melwire").returncode == 0
    create = gateway_server.create_openai_client().audio.transcriptions.with_raw_response.create
    whole = create(file=tmp_path / "a.melwire", model="whisper-1")
    assert whole.parse().text == SAMPLE_TEXT and "x-melwire-warnings" not in whole.headers
    part = create(file=("a.melwire", (tmp_path / "a.melwire").read_bytes()[:1700]), model="whisper-1")
    assert part.parse().text.startswith("The weather station") and "cut_short" in part.headers["x-melwire-warnings"]


def test_uploaded_playlist_opens_no_file_or_url(gateway_server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"
        for target in (SAMPLE, url):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{target}\n#EXT-X-ENDLIST\n"
            for name, text in {"a.m3u8": playlist, "a.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n"}.items():
                assert "not an audio file" in expect_error(gateway_server, (name, text.encode())).message
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("options", "field", "cause"),
    [
        ({"response_format": "diarized_json"}, "response_format", "must be one of json, verbose_json, text, srt, vtt"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities", "need response_format=verbose_json"),
        ({"timestamp_granularities": ["letter"]}, "timestamp_granularities", "must be one of word, segment"),
        ({"stream": True, "response_format": "srt"}, "stream", "gives only text"),
        ({"language": "ja"}, None, "lacks the language 'ja'"),
    ],
)
def test_invalid_option_is_a_400_with_its_field(gateway_server, options, field, cause):
    error = expect_error(gateway_server, SAMPLE, **options)
    assert error.param == field and cause in error.message


def test_malformed_body_is_a_400_with_its_cause(gateway_server):
    whole = build_form(SAMPLE.read_bytes())
    for connection, cause in [
        (gateway_server.post_form(b"{}", content_type="application/json"), "must be multipart/form-data"),
        (gateway_server.post_form(b"nonsense"), "the form cannot be read"),
        (gateway_server.post_form(whole.replace(b'name="file"', b'name="audio"')), "has no file"),
        (gateway_server.post_form(whole[:50000]), "cut short"),
    ]:
        status, body = read_response(connection)
        assert status == 400 and cause in body["error"]["message"]


def test_model_routes_and_unsupported_translation(gateway_server):
    client = gateway_server.create_openai_client()
    assert {"parakeet-tdt-0.6b-v3", "whisper-1"} < {model.id for model in client.models.list()}
    assert client.models.retrieve("whisper-1").owned_by == "melwire"
    with pytest.raises(openai.NotFoundError, match="no model"):
        client.models.retrieve("gpt-2")
    with pytest.raises(openai.BadRequestError, match="does not translate"):
        client.audio.translations.create(file=SAMPLE, model="whisper-1")


def test_routes_require_the_api_key(restricted_server):
    assert expect_error(restricted_server, SAMPLE, openai.AuthenticationError, key="invalid").code == "invalid_api_key"
    with pytest.raises(openai.AuthenticationError):
        restricted_server.create_openai_client("invalid").models.list()
    assert restricted_server.upload_file(SAMPLE, key=KEY).text.startswith("word")


def test_size_and_duration_limits_return_413(restricted_server, tmp_path):
    large = expect_error(restricted_server, ("a.wav", bytes(20 << 20)), openai.APIStatusError, key=KEY)
    assert large.status_code == 413 and "larger than 1 MB" in large.message
    assert (
        read_response(restricted_server.post_form(b"", content_length=1 << 40))[0] == 413
    )  # before any of the body has come
    source = write_wav(tmp_path / "long.wav", generate_noise(30, 0))
    for file in (source, convert_audio(tmp_path / "no-length.webm", "-live", "1", source=source)):
        long = expect_error(restricted_server, file, openai.APIStatusError, key=KEY)
        assert long.status_code == 413 and "longer than 0.005 hours" in long.message


def test_stalled_upload_times_out(restricted_server):
    status, body = read_response(restricted_server.post_form(build_form(bytes(1000))[:500], content_length=1000))
    assert status == 408 and "stalled" in body["error"]["message"]


def test_stream_limit_returns_429_with_retry_after(restricted_server):
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(restricted_server.connect_vosk()).send(b"")
        wait_until(lambda: restricted_server.get_metric("melwire_streams", gateway="vosk") == 4)
        assert (
            expect_error(restricted_server, SAMPLE, openai.RateLimitError, key=KEY).response.headers["retry-after"]
            == "5"
        )
    wait_until(lambda: restricted_server.get_metric("melwire_streams") == 0)


def test_disconnect_cancels_the_stream(tmp_path):
    with create_delay_server(tmp_path, delay=3600) as server:
        connection = server.post_form(build_form(SAMPLE.read_bytes()))
        wait_until(lambda: server.get_metric("melwire_streams", gateway="openai") == 1)
        connection.close()
        wait_until(lambda: server.get_metric("melwire_streams") == 0)
    assert "Traceback" not in server.log
