"""A manifest as a spreadsheet saves it gives the same result, or a message that names the cause, in every command."""

import csv
import io
import json
import shutil

import pytest
from typer.testing import CliRunner

from melwire.cli import create_app
from melwire.errors import UsageError
from melwire_lab.evaluation.manifest import Recording, read_manifest
from support.speech import RECORDINGS

HEADER = ["path", "speaker", "label", "text"]
ROWS = [
    [f"clips/{recording.path.name}", speaker, label, recording.text]
    for recording, speaker, label in zip(RECORDINGS, ["zoë", "zoë", "ann", "ann"], ["a; b", "c"] * 2, strict=False)
]


def format_table(header=HEADER, rows=ROWS, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


PLAIN = format_table(delimiter="\t")
SPREADSHEET = "\ufeff" + format_table(
    ["Path", "SPEAKER", " Label ", "Text"], [*ROWS[:2], [""] * 4, *ROWS[2:], []], lineterminator="\r\n"
)
EQUIVALENT_FORMS = {
    "spreadsheet": SPREADSHEET,
    "commas": format_table(),
    "semicolons": format_table(delimiter=";"),
    "separator line": "sep=;\n" + format_table(delimiter=";"),
    "old Mac line ends": format_table(lineterminator="\r"),
    "no last line end": PLAIN.rstrip(),
    "all quoted": format_table(quoting=csv.QUOTE_ALL),
    "all quoted, with tabs": format_table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "commas quoted between tabs": PLAIN.replace(ROWS[1][3], f'"{ROWS[1][3]}"'),
    "title rows": "Field recordings, May\n,,,\n" + format_table(),
    "other order": format_table(HEADER[::-1], [row[::-1] for row in ROWS]),
    "empty columns": format_table(["", *HEADER, ""], [["", *row, ""] for row in ROWS]),
    "spaces": PLAIN.replace("\t", " \t "),
    "backslashes": PLAIN.replace("/", "\\"),
    "two lists joined": format_table(rows=ROWS[:2]) + format_table(rows=ROWS[2:]),
}
INVALID_FORMS = {
    "UTF-16": (PLAIN.encode("utf-16"), "is not UTF-8 text: save the manifest as CSV in UTF-8"),
    "Windows-1252": (format_table().encode("cp1252"), "is not UTF-8 text"),
    "empty": (b"", "no line names the columns"),
    "no path": (PLAIN.replace("path", "file").encode(), "with one called 'path'"),
    "only a header": (format_table(rows=[]).encode(), "names no recordings"),
    "a column twice": (PLAIN.replace("speaker", "Text").encode(), "more than one column called 'text'"),
    "a total": (f"{PLAIN}Total\t\t4\n".encode(), "line 6: there is no file 'Total'"),
    "an empty path": (f"{PLAIN}\tann\n".encode(), "line 6: the path is empty"),
    "a comma not quoted": (format_table().replace('"', "").encode(), "line 3: more cells than columns"),
    "a quotation left open": (format_table().replace('."', ".").encode(), "unexpected quotation mark"),
    "a line break between tabs": (f'{PLAIN}{ROWS[0][0]}\tann\tc\t"a\nb"\n'.encode(), "holds a line break"),
}


@pytest.fixture
def save_manifest(tmp_path):
    shutil.copytree(RECORDINGS[0].path.parent, tmp_path / "clips")

    def save_manifest(content):
        path = tmp_path / "list.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save_manifest


def invoke_command(*arguments):
    return CliRunner().invoke(create_app(), list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_each_form_reads_the_same(save_manifest, tmp_path, form):
    recordings = read_manifest(save_manifest(EQUIVALENT_FORMS[form]), required_columns=("text",))
    assert recordings == [Recording(tmp_path / path, text, speaker) for path, speaker, _, text in ROWS]
    assert [recording.columns["label"] for recording in recordings] == [row[2] for row in ROWS]


def test_between_tabs_a_quotation_mark_is_text(save_manifest):
    texts = ['"Stop," he said', 'and "went on', 'to the end"']
    manifest = save_manifest("path\ttext\n" + "".join(f"{ROWS[0][0]}\t{text}\n" for text in texts))
    assert [recording.text for recording in read_manifest(manifest)] == texts


@pytest.mark.parametrize("command", ["lab compare", "lab wer", "load"])
@pytest.mark.parametrize("form", INVALID_FORMS)
def test_each_command_names_the_cause(save_manifest, command, form):
    content, message = INVALID_FORMS[form]
    with pytest.raises(UsageError, match=message):
        invoke_command(*command.split(), save_manifest(content))


def test_a_column_that_is_needed_must_be_there_and_filled(save_manifest):
    with pytest.raises(UsageError, match="no column called 'text', only 'path', 'speaker', 'label', 'words'"):
        invoke_command("lab", "wer", save_manifest(PLAIN.replace("text", "Words")))
    with pytest.raises(UsageError, match="the column 'text' is empty"):
        invoke_command("lab", "wer", save_manifest(format_table(rows=[row[:3] for row in ROWS])))


def run_on_both_forms(save_manifest, tmp_path, *command):
    for content in (PLAIN, SPREADSHEET):
        assert invoke_command(*command, save_manifest(content), "--json", tmp_path / "out.json").exit_code == 0
        yield json.loads((tmp_path / "out.json").read_text())


def test_compare_gives_the_same_result(save_manifest, tmp_path):
    options = ["--candidates", "es201108,reflection", "--classifier", "dtw", "--seconds", 1, "--cache", tmp_path]
    plain, saved = run_on_both_forms(save_manifest, tmp_path, "lab", "compare", *options)
    for result in (*plain["results"], *saved["results"]):
        del result["cpu_seconds"]
    assert saved == plain
    assert (saved["tasks"][0]["classes"], saved["tasks"][0]["sources"]) == (["a; b", "c"], 2)


def test_wer_gives_the_same_result(save_manifest, tmp_path, server):
    plain, saved = run_on_both_forms(save_manifest, tmp_path, "lab", "wer", "--server", server.get_url("grpc"))
    assert saved == plain
    assert len(saved["files"]) == len(ROWS)
    assert saved["wer"] < 0.1


def test_load_gives_the_same_result(save_manifest, tmp_path, server):
    options = ["--server", server.get_url("grpc"), "--streams", 1, "--seconds", 5, "--no-partials"]
    plain, saved = run_on_both_forms(save_manifest, tmp_path, "load", *options)
    assert saved["reference_words"] == plain["reference_words"] > 0
    assert saved["word_error_rate"] == plain["word_error_rate"]


def test_a_header_with_mixed_separators_names_its_columns(tmp_path):
    (tmp_path / "list.csv").write_text("Path;T,xt\na.wav\n")
    with pytest.raises(UsageError, match="no column called 'path', only 'path;t', 'xt'"):
        read_manifest(tmp_path / "list.csv")
