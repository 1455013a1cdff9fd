import shutil

import pytest

import melwire
from support.servers import run_melwire
from support.speech import ROOT, SAMPLE_TEXT, build_speech, split_words, write_wav

RELEASED_DIRECTORY = "cases/released-97bbbdf"


@pytest.fixture(scope="module")
def stream_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    audio_path = write_wav(directory / "talk.wav", build_speech(6)[0])
    assert run_melwire("encode", audio_path, directory / "talk.melwire", "--profile", "mel-2400").returncode == 0
    return directory / "talk.melwire"


def test_stream_file_gives_the_same_transcript_as_its_audio(server, stream_path):
    expected = melwire.Client(server.get_url("ws"), profile="mel-2400").transcribe(stream_path.with_suffix(".wav"))
    assert melwire.Client(server.get_url("grpc")).transcribe(stream_path) == expected
    assert split_words(expected.text) == split_words(build_speech(6)[1])
    assert stream_path.stat().st_size / expected.duration * 60 < 18_500


def test_truncated_stream_file_gives_its_text_and_a_warning(server, stream_path, tmp_path):
    (tmp_path / "cut.melwire").write_bytes(stream_path.read_bytes()[:3001])
    result = run_melwire("transcribe", tmp_path / "cut.melwire", "--server", server.get_url("ws"))
    assert split_words(result.stdout) == split_words(build_speech(2)[1]) and "cut short" in result.stderr


def test_damaged_record_does_not_shift_later_words(server, stream_path):
    content = stream_path.read_bytes()
    transcript = melwire.Client(server.get_url("ws")).transcribe(content[:500] + b"\xff\x00" + content[502:])
    assert transcript.warnings == ("damaged",) and transcript.words[0].start >= 10
    starts = [word.start for word in transcript.words if word.word == "Nobody"]
    assert starts == pytest.approx([build_speech(6)[2][3]], abs=0.3)


@pytest.mark.parametrize("profile", ["es201108", "mel-1200", "mel-2400", "mel-4800"])
def test_version_1_files_are_transcribed(server, profile):
    transcript = melwire.Client(server.get_url("ws")).transcribe(ROOT / "tests" / "stored" / f"{profile}.melwire")
    assert (transcript.text, transcript.profile, transcript.warnings) == (SAMPLE_TEXT, profile, ())


def test_released_files_captures_and_spools_give_the_text_of_their_audio(server, data, tmp_path):
    client = melwire.Client(server.get_url("ws"))
    # This WAV file has the same sentence as the released files.
    expected = split_words(client.transcribe(data / "cases" / "input" / "stale_header.wav").text)
    paths = [path for path in (data / RELEASED_DIRECTORY).rglob("*") if path.is_file()]
    assert len(expected) == 17 and len(paths) == 8
    assert {path: split_words(client.transcribe(path).text) for path in paths} == dict.fromkeys(paths, expected)
    spool = shutil.copytree(data / RELEASED_DIRECTORY / "spool", tmp_path / "spool", copy_function=shutil.copyfile)
    spool.chmod(0o700)
    assert split_words(" ".join(event.text for event in client.stream([], spool=spool) if event.is_final)) == expected
