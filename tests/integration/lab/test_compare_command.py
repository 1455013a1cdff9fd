"""`melwire lab compare` as a user runs it."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from melwire.cli import create_app
from melwire.errors import MelwireError
from melwire_lab.compare.plan import TaskPlan, build_plan
from melwire_lab.compare.tasks import load_task
from support.servers import run_melwire
from support.speech import ROOT, write_wav

MARKUP_NAME = "<b>[red]:bell:"


def generate_tone(frequency_hz, rate=8000, seconds=0.2, seed=0):
    noise = np.random.default_rng(seed).normal(0, 50, round(rate * seconds))
    return (noise + 3000 * np.sin(2 * np.pi * frequency_hz * np.arange(len(noise)) / rate)).astype(np.int16)


@pytest.fixture
def tone_directory(tmp_path, monkeypatch):
    """tones/CLASS/SITE/0.wav and tones.csv, in the working directory."""
    monkeypatch.chdir(tmp_path)
    rows = ["path,word,speaker"]
    for seed, (label, site, index) in enumerate(np.ndindex(2, 5, 2)):
        name = ("low", "high")[label]
        path = tmp_path / "tones" / name / f"site-{site}" / f"{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_wav(path, generate_tone(500 + 2000 * label, seed=seed), 8000)
        rows.append(f"{path.relative_to(tmp_path)},{name},site-{site}")
    (tmp_path / "tones.csv").write_text("\n".join(rows))
    return tmp_path / "tones"


def invoke_compare(*arguments):
    command = ["lab", "compare", "--cache", "cache", *map(str, arguments)]
    return CliRunner().invoke(create_app(), command, catch_exceptions=False)


def test_writes_terminal_json_and_html_reports(tone_directory, tmp_path):
    directory = tone_directory.rename(tmp_path / MARKUP_NAME)
    names = f"es201108, leaf, {ROOT / 'examples' / 'candidate.py'}:coarse_mfcc"
    options = ["--seeds", 2, "--folds", 2, "--steps", 40, "--bit-budget", 3000, "--cache", "cache"]
    process = run_melwire(
        "lab", "compare", directory, "--candidates", names, *options, "--json", "a/b.json", "--html", "b.html"
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(f"{MARKUP_NAME}\n")
    assert re.search(r"es201108 +[\d.]+ \([\d.]+ to 100\.0\) +(best|tie) +14 +4,800", process.stdout)
    assert "Within 3,000 bit/s, use coarse-mfcc" in process.stdout
    assert "2/3 leaf" in process.stderr

    results = json.loads((tmp_path / "a" / "b.json").read_text())["results"]
    accuracies = {(result["task"], result["candidate"]): result["accuracy"] for result in results}
    assert set(accuracies) == {(MARKUP_NAME, name) for name in ("es201108", "leaf", "coarse-mfcc")}
    assert accuracies[MARKUP_NAME, "es201108"] > 0.85

    report = (tmp_path / "b.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;[red]:bell:" in report
    assert MARKUP_NAME not in report
    assert "Learned filters" in report
    wav_files = [
        base64.b64decode(url.removeprefix("data:audio/wav;base64,")) for url in re.findall('src="(.*?)"', report)
    ]
    assert [(wav_file[:4], len(wav_file)) for wav_file in wav_files] == [(b"RIFF", 44 + 2 * 1600)] * 4


def test_example_plan_runs(tone_directory, tmp_path):
    shutil.copy(ROOT / "examples" / "compare.toml", tmp_path)
    shutil.copytree(tone_directory, tmp_path / "birds")
    shutil.copy("tones.csv", "commands.csv")
    options = ["--candidates", "es201108,log-mel-23", "--classifier", "dtw", "--json", "out.json", "--html", "out.html"]
    stdout = invoke_compare("compare.toml", *options).stdout
    json_report = json.loads((tmp_path / "out.json").read_text())
    assert [task["task"] for task in json_report["tasks"]] == ["birds", "commands"]
    assert json_report["settings"]["bit_budget"] == 2400
    assert list(json_report["results"][0]["loss_without_cue"]) == ["2000-4000 Hz", "timing", "pitch", "phase"]
    for text in (stdout, (tmp_path / "out.html").read_text(encoding="utf-8")):
        assert text.count("Points lost without each cue") == 2
        assert "No candidate fits 2,400 bit/s" in text


def test_results_are_deterministic(tone_directory, tmp_path):
    for index, path in enumerate(sorted(tone_directory.rglob("*.wav"))):
        # Noise only, so that any nondeterminism changes the predictions.
        write_wav(path, generate_tone(0, seed=index), 8000)
    runs = []
    for _ in range(2):
        invoke_compare(
            tone_directory, "--candidates", "es201108,log-mel-23", "--seeds", 2, "--steps", 10, "--json", "out.json"
        )
        runs.append(re.sub('"cpu_seconds".*', "", (tmp_path / "out.json").read_text()))
    assert runs[0] == runs[1]
    assert "No candidate is clearly above chance" in runs[0]


def test_plan_paths_are_relative_to_its_directory(tmp_path):
    plan_path = tmp_path / "plan.toml"
    plan_path.write_text(
        '\ufeffcandidates = ["pcm", "custom.onnx@8000"]\ncache = "features"\n[[tasks]]\nsource = "a"', "utf-8"
    )
    plan = build_plan(plan_path, None, {"seconds": 2, "seeds": None})
    assert plan.candidates == ("pcm", f"{tmp_path / 'custom.onnx'}@8000")
    assert (plan.cache, plan.seeds) == (tmp_path / "features", 3)
    assert plan.tasks == (TaskPlan(source=tmp_path / "a", seconds=2),)


def test_per_class_limit_samples_every_source(tone_directory):
    task = load_task(TaskPlan(source=tone_directory, per_class=5, seconds=0.1))
    assert (len(task.clips), task.source_count, set(task.clip_seconds)) == (10, 5, {0.1})
    assert not task.warnings


def test_missing_source_and_mixed_rates_produce_warnings(tone_directory):
    write_wav(tone_directory / "low" / "no-source.wav", generate_tone(500, 22050, seconds=0.01), 22050)
    task = load_task(TaskPlan(source=tone_directory))
    assert (task.rate, task.source_count) == (22100, 6)
    assert task.clip_seconds.min() == pytest.approx(0.05, abs=1e-3)
    assert task.warnings[0].startswith("1 of the clips have no speaker or source")
    assert "rates from 8000 to 22050 Hz" in task.warnings[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a directory or a manifest"),
        ("absent", "cannot read the manifest absent"),
        ("tones --candidates es201108", "a single candidate ranks nothing"),
        ("tones --candidates pcm,pcm", "a single candidate ranks nothing"),
        ("tones --candidates pcm,mfcc", "unknown candidate 'mfcc': choose from mel-cepstrum"),
        ("tones --candidates pcm,leaf --classifier dtw", "template matching cannot train leaf"),
        ("tones --classifier svm", "classifier: Input should be 'cnn' or 'dtw'"),
        ("tones --seeds 1", "seeds: Input should be greater than or equal to 2"),
        ("tones --seconds nan", "seconds: Input should be a finite number"),
        ("tones --classes low", "has only the class 'low'"),
        ("tones --classes low,middle", "has no class 'middle'"),
        ("tones --label word", "tones is a directory"),
        ("tones/low/site-0", "is in no class directory"),
        ("tones.csv", "no classes in a column called label, class or text"),
        ("tones.csv --label Path", "20 classes in 20 clips"),
        ("tones.csv --label word --split-by room", "no column called 'room'"),
        ("tones.csv --label speaker --split-by speaker", "too few speakers or sources"),
    ],
)
def test_invalid_option_error_names_the_cause(tone_directory, arguments, message):
    with pytest.raises(MelwireError, match=message):
        invoke_compare(*arguments.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = ", "plan.toml is not TOML"),
        ("[cues]\npich = true", "cues.pich: there is no such setting"),
        ("[cues]\nbands = [[300, 100]]", r"cues.bands: a band is \[low, high\] in Hz"),
        ("[cues]\nbands = [[5000, 6000]]", "the band 5000-6000 Hz is above the Nyquist frequency of 4000 Hz"),
    ],
)
def test_invalid_plan_error_names_the_cause(tone_directory, tmp_path, text, message):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(MelwireError, match=message):
        invoke_compare(tone_directory, "--plan", "plan.toml")


def test_corrupt_file_error_names_the_path(tone_directory):
    (tone_directory / "low" / "site-0" / "0.wav").write_text("not audio")
    with pytest.raises(MelwireError, match=r"site-0/0\.wav: not an audio file"):
        invoke_compare(tone_directory)
