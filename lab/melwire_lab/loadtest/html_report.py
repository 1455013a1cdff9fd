"""The HTML report of a run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from melwire_lab.loadtest import tables
from melwire_lab.loadtest.capacity import Capacity
from melwire_lab.loadtest.device import Latency, LatencyLog
from melwire_lab.loadtest.summary import Summary, summarize_latencies
from melwire_lab.reporting import html
from melwire_lab.reporting.html import Html, Line

WINDOW_COUNT = 40
TIME_AXIS_LABEL = "seconds into the run"


def _build_time_series(latencies: Sequence[Latency], seconds: float) -> list[Line]:
    window_seconds = max(2, math.ceil(seconds / WINDOW_COUNT))
    windows = defaultdict(list)
    for latency in latencies:
        windows[int(latency.origin_seconds // window_seconds)].append(latency)
    indices = range(max(windows) + 1)
    times = [(index + 0.5) * window_seconds for index in indices]
    window_percentiles = [summarize_latencies(windows[index]) for index in indices]
    return [
        Line(
            name,
            times,
            [getattr(percentiles, name) if percentiles.count else math.nan for percentiles in window_percentiles],
        )
        for name in ("p50", "p95")
    ]


def _build_distribution(name: str, latencies: Sequence[Latency]) -> Line:
    percentages = np.linspace(0, 100, 201)
    return Line(
        name,
        np.percentile([latency.seconds * 1000 for latency in latencies], percentages).tolist(),
        percentages.tolist(),
    )


def _render_latency_plots(log: LatencyLog, seconds: float) -> list[Html]:
    series = {
        "Admitted finals": [final for final in log.finals if not final.deferral],
        "Deferred finals": [final for final in log.finals if final.deferral],
        "Unanswered utterances": log.unanswered,
        "First partials": log.first_partials,
    }
    series = {name: latencies for name, latencies in series.items() if latencies}
    if not series:
        return []
    percentages = [_build_distribution(name, latencies) for name, latencies in series.items()]
    return [
        html.render_line_plot("Cumulative distribution of latency", percentages, "ms", "%"),
        *(
            html.render_line_plot(
                f"{name}, by when the words were spoken", _build_time_series(latencies, seconds), TIME_AXIS_LABEL, "ms"
            )
            for name, latencies in series.items()
        ),
    ]


def _render_traffic_plots(summary: Summary) -> list[Html]:
    timeline = summary.timeline[:-1]  # the last sample is taken after every device has disconnected
    times = [sample.seconds for sample in timeline]
    states = [
        Line(state, times, [getattr(sample, state) for sample in timeline])
        for state in ("connected", "speaking", "waiting", "failed")
    ]
    rates = [
        (later.bytes_sent - earlier.bytes_sent) * 8 / 1000 / (later.seconds - earlier.seconds)
        for earlier, later in pairwise(timeline)
    ]
    return [
        html.render_line_plot("Streams", states, TIME_AXIS_LABEL, "streams"),
        html.render_line_plot(
            "Sent, without the transport's headers", [Line("all streams", times[1:], rates)], TIME_AXIS_LABEL, "kbit/s"
        ),
    ]


def _render_capacity_search(capacity: Capacity) -> Html:
    trials = sorted(capacity.trials, key=lambda trial: trial.streams)
    line = Line("final p95", [trial.streams for trial in trials], [trial.p95_ms or math.nan for trial in trials])
    rows = [
        (trial.streams, tables.format_number(trial.p95_ms), trial.failed_streams, "held" if trial.held else "missed")
        for trial in trials
    ]
    return html.render_section(
        f"Capacity: {capacity}",
        html.render_line_plot("Latency against load", [line], "streams", "ms"),
        html.render_table(("Streams", "Final p95 in ms", "Failed", "Thresholds"), rows, text_columns=0),
    )


def render_report(summary: Summary, log: LatencyLog, violations: Sequence[str], capacity: Capacity | None) -> str:
    plan = summary.plan
    return html.render_document(
        "melwire load test",
        *(html.render_warning(line[0].upper() + line[1:]) for line in (*summary.warnings, *violations)),
        _render_capacity_search(capacity) if capacity else "",
        html.render_section(
            f"{summary.streams:,} streams for {plan.seconds:g} s",
            html.render_table((), tables.format_summary_rows(summary), text_columns=2),
            html.render_note(
                f"A ramp of {plan.ramp:g} s, pauses of about {plan.pause:.1f} s, and the seed {plan.seed}."
            ),
        ),
        html.render_section(
            "Latency",
            html.render_table(tables.LATENCY_HEADER, tables.format_latency_rows(summary)),
            html.render_note(
                "A final is timed from the end of its last word, and a first partial from the start of its first. "
                "Both count from when the schedule says that the word was spoken."
            ),
            *_render_latency_plots(log, plan.ramp + plan.seconds),
        ),
        html.render_section("Traffic", *_render_traffic_plots(summary)),
    )
