from pathlib import Path

import pytest

from melwire.cli.inputs import find_inputs
from melwire.cli.outputs import ResultWriter
from melwire.errors import UsageError
from support.transcripts import build_transcript, build_words


def test_no_output_replaces_another_output_or_an_input(tmp_path):
    for paths in (["a/x.wav", "b/x.wav"], [tmp_path / "x.txt"]):
        with pytest.raises(UsageError, match="both need"):
            ResultWriter(find_inputs(map(Path, paths)), "text", tmp_path)


def test_write_error_fails_only_its_file_and_silence_gives_an_empty_result(tmp_path, capsys):
    (tmp_path / "a.vtt").mkdir()
    paths = [Path("a.wav"), Path("b.wav")]
    writer = ResultWriter(find_inputs(paths), "vtt", tmp_path)
    for path in paths:
        writer.write_transcript(path, build_transcript())
    assert writer.has_failures and "a.wav: cannot write" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()} == {"b.vtt": "WEBVTT\n\n"}


@pytest.mark.parametrize(
    ("existing", "overwrite", "expected"),
    [("notes\n", False, "notes\n"), ("notes\n", True, "hello\n"), ("hello\n", False, "hello\n")],
)
def test_different_content_is_replaced_only_with_overwrite(tmp_path, capsys, existing, overwrite, expected):
    (tmp_path / "talk.txt").write_text(existing)
    writer = ResultWriter(find_inputs([Path("talk.wav")]), "text", tmp_path, overwrite=overwrite)
    writer.write_transcript(Path("talk.wav"), build_transcript(build_words("hello")))
    assert (tmp_path / "talk.txt").read_text() == expected
    assert writer.has_failures == ("--overwrite" in capsys.readouterr().err) == (expected != "hello\n")
