"""How many devices servers hold, and what happens beyond that. docs/load.md explains each scenario.

It starts its own servers and HAProxy on loopback, and keeps them and the load test on two cores. Linux only.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from melwire_lab.loadtest.tables import format_number

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import delay_backend
from support.haproxy import Balancer, create_workers
from support.servers import run_melwire

DUTY = 0.03
ROW = "{:10}{:>8}{:>7}{:>8}{:>8}{:>9}{:>9}{:>8}{:>8}{:>7}{:>7}{:>8}{:>6}{:>7}{:>8}{:>6}  {}"
HEADER = (
    "scenario streams speech p50 p95 admitted deferred latest partial gap failed missing empty WER harness MiB holds"
)

LoadSummary = dict[str, Any]  # the JSON of `melwire load`


class Scenario(StrEnum):
    HOLD = auto()
    IDLE = auto()
    CAPACITY = auto()
    PARTIALS = auto()
    OVERLOAD = auto()
    SURGE = auto()
    RECONNECT = auto()
    ONE = auto()
    DIRECT = auto()
    BALANCED = auto()
    HARNESS = auto()


OVERLOADS = (Scenario.OVERLOAD, Scenario.SURGE, Scenario.RECONNECT)


@contextmanager
def pin_to_cores(cores: Sequence[int]) -> Iterator[None]:
    """Child processes that start in this context inherit the affinity."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


@dataclass
class CapacityBenchmark:
    speech: Path
    directory: Path
    transport: str
    streams: int
    devices: int
    seconds: float
    trial_seconds: float
    pause: float
    p95_ms: int
    capacities: dict[Scenario, int] = field(default_factory=dict)  # by the searches so far

    def build_options(self, scenario: Scenario) -> list[object]:
        capacity = self.capacities.get(Scenario.CAPACITY) or self.streams
        full_run = ["--seconds", self.seconds, "--max-p95-ms", self.p95_ms, "--wait", 600 + 5 * self.seconds]
        continuous = [*full_run, "--pause", self.pause]
        fleet = [*full_run, "--streams", self.devices, "--duty", DUTY]
        # A trial that leaves a backlog has already exceeded the latency threshold, so the backlog is not drained.
        search = ["--find-capacity", "--seconds", self.trial_seconds, "--pause", self.pause, "--wait", 10]
        search += ["--max-p95-ms", self.p95_ms]
        partial_thresholds = ["--max-partial-p95-ms", self.p95_ms, "--max-partial-gap-ms", self.p95_ms]
        options: dict[Scenario, list[object]] = {
            Scenario.HOLD: [*continuous, "--streams", self.streams],
            Scenario.IDLE: [*fleet],
            Scenario.CAPACITY: [*search, "--streams", self.streams],
            Scenario.PARTIALS: [*search, *partial_thresholds, "--streams", max(1, capacity // 4)],
            Scenario.OVERLOAD: [*continuous, "--streams", 3 * capacity],
            Scenario.SURGE: [*fleet, "--all-speak-at", self.seconds / 2],
            Scenario.RECONNECT: [*fleet, "--drop-all-at", self.seconds / 2],
            Scenario.ONE: [*search, "--streams", max(1, capacity // 3)],
            Scenario.DIRECT: [*search, "--streams", capacity],
            Scenario.BALANCED: [*search, "--streams", self.capacities.get(Scenario.DIRECT) or capacity],
            Scenario.HARNESS: ["--seconds", self.trial_seconds, "--pause", 0, "--streams", max(1, self.devices // 2)],
        }
        return options[scenario]

    def run(self, scenario: Scenario) -> tuple[LoadSummary, float]:
        """Run on new servers. Also returns the final resident bytes of the largest."""
        first, second = sorted(os.sched_getaffinity(0))[:2]
        pair = [[first], [second]]
        layouts = {Scenario.ONE: pair[:1], Scenario.DIRECT: pair, Scenario.BALANCED: pair}
        layout = layouts.get(scenario, [[first, second]])
        flags = ["--partial-ms", 1000] if scenario is Scenario.PARTIALS else []
        env = delay_backend.build_environment(self.directory, 0) if scenario is Scenario.HARNESS else None
        out = self.directory / f"{scenario}.json"
        out.unlink(missing_ok=True)
        with pin_to_cores([first, second]), ExitStack() as stack:
            targets = servers = create_workers(self.directory, len(layout), *flags, env=env)
            for server, cores in zip(servers, layout, strict=True):
                with pin_to_cores(cores):
                    stack.enter_context(server)
            if scenario is Scenario.BALANCED:
                targets = [stack.enter_context(Balancer(self.directory, servers))]
            urls = [f"--server={target.get_url(self.transport)}" for target in targets]
            reports = ["--json", out, "--html", out.with_suffix(".html")]
            result = run_melwire("load", self.speech, *urls, *self.build_options(scenario), *reports, timeout=None)
            if not out.exists():
                sys.exit(result.stderr.strip())
            memory = max(server.get_metric("process_resident_memory_bytes") for server in servers)
        summary = json.loads(out.read_text())
        if summary["capacity"]:
            self.capacities[scenario] = summary["capacity"]["streams"]
        return summary, memory


def format_row(scenario: Scenario, summary: LoadSummary, memory: float, p95_ms: int) -> str:
    final, admitted, deferred = (summary[f"{prefix}final_latency_ms"] for prefix in ("", "admitted_", "deferred_"))
    if scenario in OVERLOADS:
        holds = bool(admitted["count"]) and admitted["p95"] <= p95_ms and not summary["failed_streams"]
    elif scenario is Scenario.HARNESS:
        holds = not summary["harness"]["bottleneck"] and not summary["failed_streams"]
    else:
        holds = not summary["missed_thresholds"]
    at_least = summary["capacity"] and summary["capacity"]["at_least"]
    error_rate = None if scenario is Scenario.HARNESS else summary["word_error_rate"]
    return ROW.format(
        scenario,
        f"{summary['streams']}{'+' if at_least else ''}",
        f"{summary['speech_seconds'] / summary['plan']['seconds']:.1f}",
        *map(format_number, (final["p50"], final["p95"], admitted["p95"])),
        f"{deferred['count'] / max(final['count'], 1):.1%}",
        *map(
            format_number, (final["max"], summary["first_partial_latency_ms"]["p95"], summary["partial_gap_ms"]["p95"])
        ),
        *(summary[name] for name in ("failed_streams", "unanswered_utterances", "empty_utterances")),
        "-" if error_rate is None else f"{error_rate:.1%}",
        f"{summary['harness']['cpu_cores']:.2f}{'!' if summary['harness']['bottleneck'] else ''}",
        round(memory / 2**20),
        "yes" if holds else "no",
    )


def main(
    speech: Annotated[Path, Argument(exists=True, help="A manifest, with text for the word error rate.")],
    scenarios: Annotated[list[Scenario] | None, Argument(help="[all]")] = None,
    seconds: Annotated[float, Option(min=2, help="The length of a run.")] = 300,
    trial_seconds: Annotated[float, Option(min=1, help="Of each trial of a search, or --seconds if less.")] = 30,
    streams: Annotated[int, Option(min=1, help="For hold. Also the capacity, unless that scenario runs.")] = 45,
    devices: Annotated[int, Option(min=1, help="For idle, surge and reconnect. Half, for harness.")] = 1000,
    pause: Annotated[float, Option(min=0, help="Mean seconds between the recordings of continuous speech.")] = 1,
    p95_ms: Annotated[int, Option(min=1, help="The latency objective.")] = 1500,
    transport: Literal["grpc", "ws"] = "grpc",
    out: Annotated[Path | None, Option(file_okay=False, help="A directory to keep the reports and logs in.")] = None,
) -> None:
    """Print a row for each scenario. Latencies are in ms, and are p95 unless the heading says otherwise."""
    chosen = [scenario for scenario in Scenario if not scenarios or scenario in scenarios]
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("this needs two cores")
    if Scenario.BALANCED in chosen and not shutil.which("haproxy"):
        sys.exit("the scenario `balanced` needs haproxy")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = out or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        benchmark = CapacityBenchmark(
            speech, directory, transport, streams, devices, seconds, min(trial_seconds, seconds), pause, p95_ms
        )
        print(ROW.format(*HEADER.split()), flush=True)
        for scenario in chosen:
            print(format_row(scenario, *benchmark.run(scenario), p95_ms), flush=True)
    if benchmark.capacities.get(Scenario.DIRECT) and Scenario.BALANCED in benchmark.capacities:
        print(
            f"balanced / direct: {benchmark.capacities[Scenario.BALANCED] / benchmark.capacities[Scenario.DIRECT]:.2f}"
        )


if __name__ == "__main__":
    typer.run(main)
