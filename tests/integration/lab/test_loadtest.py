import json
import signal
import subprocess
import time

import pytest

from melwire.streaming.settings import ClientSettings, StreamSettings
from melwire_lab.loadtest import html_report
from melwire_lab.loadtest.capacity import find_capacity
from melwire_lab.loadtest.clips import load_clips
from melwire_lab.loadtest.fleet import Fleet
from melwire_lab.loadtest.plan import Plan
from melwire_lab.loadtest.summary import summarize_run
from melwire_lab.loadtest.thresholds import Thresholds
from support import delay_backend
from support.servers import MELWIRE, Server, find_free_port, run_melwire, wait_until
from support.speech import MANIFEST, SAMPLE

TRANSPORTS = ("grpc", "ws", "rtp")


def run_fleet(urls, plan, on_tick=lambda _: None, profile="es201108"):
    fleet = Fleet(plan, load_clips([SAMPLE], profile), ClientSettings(urls, give_up_after=None), StreamSettings())
    fleet.run(on_tick)
    return fleet


@pytest.fixture(scope="module")
def instant_server(tmp_path_factory):
    """A server that answers at once."""
    directory = tmp_path_factory.mktemp("prompt")
    with Server(directory, "--rtp", env=delay_backend.build_environment(directory, 0)) as server:
        yield server


def test_latencies_agree_with_a_backend_whose_delay_is_known(tmp_path):
    delay = 3  # long, so that a busy machine's own delays fit well within the tenth
    with Server(tmp_path, "--rtp", env=delay_backend.build_environment(tmp_path, delay)) as server:
        summary = summarize_run(
            run_fleet([server.get_url(transport) for transport in TRANSPORTS], Plan(9, 4, ramp=1, pause=0))
        )
        opened = [
            server.get_metric("melwire_streams_opened_total", gateway=name) for name in ("grpc", "websocket", "rtp")
        ]
        assert opened == [3, 3, 3]
        assert summary.final_latency_ms.count == server.get_metric("melwire_finals_total") >= 9 * 4
        assert summary.audio_seconds == pytest.approx(server.get_metric("melwire_audio_seconds_total"))
    half_word = delay_backend.PARTIAL_FRAMES * 10
    assert summary.final_latency_ms.p50 == pytest.approx(delay * 1000, rel=0.1)
    assert summary.first_partial_latency_ms.p50 == pytest.approx(delay * 1000 + half_word, rel=0.1)
    assert summary.partial_gap_ms.p50 == pytest.approx(half_word, rel=0.25)
    assert summary.bits_per_audio_second["sent"] > summary.bits_per_audio_second["payload"] == 4800


def test_a_stalled_server_shows_in_the_percentiles(instant_server):
    def stall_server(fleet):
        instant_server.process.send_signal(signal.SIGSTOP if 2 <= len(fleet.timeline) <= 4 else signal.SIGCONT)

    try:
        summary = summarize_run(
            run_fleet(instant_server.get_url("grpc"), Plan(4, 4, pause=0), stall_server, profile="pcm")
        )
    finally:
        instant_server.process.send_signal(signal.SIGCONT)
    assert summary.failed_streams == 0 and summary.final_latency_ms.p95 > 1500
    assert "the final p95" in Thresholds(p95_ms=1500).list_violations(summary)[0]


def test_speech_that_is_never_answered_counts_as_late_and_as_failed(instant_server):
    def stall_server(fleet):
        if fleet.timeline[-1].connected == 2:
            instant_server.process.send_signal(signal.SIGSTOP)

    try:
        fleet = run_fleet(instant_server.get_url("ws"), Plan(2, 3, pause=0, wait=2), stall_server)
    finally:
        instant_server.process.send_signal(signal.SIGCONT)
    summary = summarize_run(fleet)
    assert summary.failures == {"timeout": 2} and summary.unanswered_utterances == 2
    assert summary.final_latency_ms.p95 >= 2000
    assert "Unanswered utterances" in html_report.render_report(summary, fleet.log, [], None)


def test_the_harness_reports_when_it_is_the_bottleneck(instant_server):
    summary = summarize_run(
        run_fleet(instant_server.get_url("ws"), Plan(1, 1, pause=0), lambda _: time.sleep(0.6), profile="mel-1200")
    )
    assert summary.harness.bottleneck and "itself a bottleneck" in summary.warnings[0]


def test_dropped_connections_resume_on_every_transport(instant_server):
    fleet = run_fleet(
        [instant_server.get_url(transport) for transport in TRANSPORTS], Plan(6, 3, pause=0, drop_all_at=2)
    )
    summary = summarize_run(fleet)
    assert (summary.failed_streams, summary.reconnects, summary.breaks) == (0, 6, {"dropped": 6})
    assert [device.done_until for device in fleet.devices] == [400] * 6  # the speech, and the hangover of DTX


def test_the_search_finds_where_deferrals_begin(tmp_path):
    fleets = {}
    with Server(tmp_path, "--max-talkers", 3, env=delay_backend.build_environment(tmp_path, 0)) as server:

        def run_trial(streams):
            wait_until(lambda: not server.get_metric("melwire_streams"))
            fleets[streams] = run_fleet(server.get_url("ws"), Plan(streams, 1, pause=0))
            return summarize_run(fleets[streams])

        capacity, best = find_capacity(run_trial, 2, Thresholds(deferred=0))
    assert [(trial.streams, trial.held) for trial in capacity.trials] == [(2, True), (4, False), (3, True)]
    assert capacity.streams == best.streams == 3
    overloaded = summarize_run(fleets[4])
    assert overloaded.deferrals == {"server_full": overloaded.deferred_final_latency_ms.count}
    assert overloaded.admitted_final_latency_ms.count == 3 * overloaded.deferred_final_latency_ms.count
    assert "3 streams" in html_report.render_report(best, fleets[3].log, [], capacity)


def test_the_command_scores_real_speech_and_writes_its_reports(server, tmp_path):
    json_path = tmp_path / "out.json"
    report = tmp_path / "out.html"
    options = [
        "--streams",
        3,
        "--seconds",
        6,
        "--ramp",
        0,
        "--drops-per-minute",
        20,
        "--json",
        json_path,
        "--html",
        report,
    ]
    result = run_melwire(
        "load", MANIFEST, "--server", server.get_url("grpc"), *options, "--max-wer", 0.2, "--max-p95-ms", 1
    )
    summary = json.loads(json_path.read_text())
    assert result.returncode == 1 and "over the limit of 1\n" in result.stderr and "Word error rate" in result.stdout
    assert len(summary["missed_thresholds"]) == 1 and summary["reference_words"] > 20 and summary["reconnects"]
    assert (summary["streams"], summary["failed_streams"], summary["empty_utterances"]) == (3, 0, 0)
    assert summary["audio_seconds"] > 12 and summary["wall_seconds"] >= 6
    assert 0 < summary["final_latency_ms"]["p50"] <= summary["final_latency_ms"]["p99"]
    html = report.read_text()
    assert html.count("<svg") >= 4 and "<script" not in html and "http" not in html.replace("http-equiv", "")


def test_ctrl_c_keeps_what_was_measured(instant_server, tmp_path):
    before = instant_server.get_metric("melwire_finals_total")
    json_path = tmp_path / "out.json"
    command = [*MELWIRE, "load", SAMPLE, "--server", instant_server.get_url("grpc"), "--json", json_path]
    with subprocess.Popen(
        [*command, "--streams", "2", "--ramp", "0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as process:
        wait_until(lambda: instant_server.get_metric("melwire_finals_total") > before + 3)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
    summary = json.loads(json_path.read_text())
    assert process.returncode == 130 and "interrupted" in stdout and "Traceback" not in stderr
    assert summary["interrupted"] and summary["final_latency_ms"]["count"] and not summary["failed_streams"]


def test_an_absent_server_ends_the_search_and_is_named(tmp_path):
    url = f"ws://127.0.0.1:{find_free_port()}"
    result = run_melwire(
        "load", SAMPLE, "--server", url, "--ramp", 0, "--find-capacity", "--html", tmp_path / "out.html"
    )
    assert result.returncode == 1 and "Capacity: 0 streams" in result.stdout
    assert f"10 of 10 streams failed: cannot reach {url}: connection refused" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SAMPLE, "--pause", 1, "--duty", 0.5], "give one of them"),
        ([SAMPLE, "--seconds", "inf"], "--seconds must be a finite number"),
        ([SAMPLE, "--json", "absent/out.json"], "no such directory"),
        ([SAMPLE, "--drop-all-at", 99], "before the run ends, at 35 s"),
        ([__file__], "test_loadtest.py: "),
    ],
)
def test_bad_options_get_one_line(arguments, cause):
    result = run_melwire("load", *arguments, "--server", f"ws://127.0.0.1:{find_free_port()}")
    assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
