"""The statistics of a finished run. `dataclasses.asdict` gives the JSON that docs/load.md describes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import UsageError
from melwire_lab.loadtest.device import Device, Latency
from melwire_lab.loadtest.fleet import Fleet, TimelineSample
from melwire_lab.loadtest.plan import Plan

MAX_LAG_MS = 100  # at p95; above this, the harness may cause much of a measured latency


@dataclass(frozen=True)
class Percentiles:
    """In milliseconds. Each is one of the samples, or None if there are none."""

    count: int = 0
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None


def compute_percentiles(seconds: Sequence[float]) -> Percentiles:
    if not seconds:
        return Percentiles()
    values = np.percentile(seconds, [50, 95, 99, 100], method="inverted_cdf")
    return Percentiles(len(seconds), *(values * 1000).round(1).tolist())


def summarize_latencies(latencies: Iterable[Latency]) -> Percentiles:
    return compute_percentiles([latency.seconds for latency in latencies])


@dataclass(frozen=True)
class Harness:
    cpu_cores: float
    lag_ms: Percentiles
    bottleneck: bool


def measure_harness(fleet: Fleet, seconds: int | None = None) -> Harness:
    """Over the whole run, or its last `seconds`."""
    timeline = fleet.timeline[-seconds - 1 :] if seconds else fleet.timeline
    first = timeline[0]
    last = timeline[-1]
    lag = compute_percentiles(fleet.clock.lag_seconds[round(first.seconds * FRAMES_PER_SECOND) :])
    cores = (last.cpu_seconds - first.cpu_seconds) / max(last.seconds - first.seconds, 0.1)
    return Harness(round(cores, 3), lag, (lag.p95 or 0) > MAX_LAG_MS)


@dataclass(frozen=True)
class Summary:
    streams: int
    failed_streams: int
    audio_seconds: float
    speech_seconds: float
    wall_seconds: float
    final_latency_ms: Percentiles
    admitted_final_latency_ms: Percentiles
    deferred_final_latency_ms: Percentiles
    first_partial_latency_ms: Percentiles
    partial_gap_ms: Percentiles
    utterances: int
    unanswered_utterances: int
    empty_utterances: int
    word_error_rate: float | None
    reference_words: int
    failures: dict[str, int]
    deferrals: dict[str, int]
    reconnects: int
    breaks: dict[str, int]
    refusals: dict[str, int]
    bits_per_audio_second: dict[str, int]
    harness: Harness
    warnings: list[str]
    interrupted: bool
    servers: list[str]
    profile: str
    plan: Plan
    timeline: list[TimelineSample]


def _sum_counts(counts: Iterable[Counter[str]]) -> dict[str, int]:
    return dict(sum(counts, Counter[str]()).most_common())


def _count_fleet_errors(devices: Sequence[Device]) -> tuple[int, int]:
    """Errors and words, over complete utterances with a reference. An unanswered one counts as deletions."""
    pairs = [
        (utterance.clip.recording, " ".join(device.hypotheses[index]))
        for device in devices
        for index, utterance in enumerate(device.utterances)
        if utterance.is_complete
        and utterance.clip.recording.text
        and (device.error or utterance.end <= device.done_until)
    ]
    if not pairs:
        return 0, 0
    from melwire_lab.evaluation.scoring import count_word_errors

    count_errors = cache(count_word_errors)  # most devices get the same hypothesis
    counts = [count_errors(recording.text, hypothesis, recording.language) for recording, hypothesis in pairs]
    return sum(errors for errors, _ in counts), sum(words for _, words in counts)


def summarize_run(fleet: Fleet) -> Summary:
    devices = fleet.devices
    log = fleet.log
    profile = fleet.clips[0].profile
    harness = measure_harness(fleet)
    errors = [device.error for device in devices if device.error]
    messages_by_code = {error.code: str(error) for error in errors}
    failures = Counter(error.code for error in errors)
    warnings = [
        f"{count} of {len(devices)} streams failed: {messages_by_code[code]}" for code, count in failures.items()
    ]
    if harness.bottleneck:
        warnings.append(
            f"the load test is itself a bottleneck: it ran {harness.lag_ms.p95:,.0f} ms behind its schedule (p95), "
            f"on {harness.cpu_cores:.2f} of a core. Give it a core of its own, or share the streams among processes"
        )
    try:
        word_errors, words = _count_fleet_errors(devices)
    except UsageError as error:
        word_errors = 0
        words = 0
        warnings.append(str(error))
    totals = {
        "payload": sum(device.status.payload_bytes for device in devices),
        "sent": sum(device.status.bytes_sent for device in devices),
        "received": sum(device.status.bytes_received for device in devices),
    }
    audio_seconds = totals["payload"] * 8 / profile.bits_per_second
    utterances = [utterance for device in devices for utterance in device.utterances]
    return Summary(
        streams=len(devices),
        failed_streams=len(errors),
        audio_seconds=round(audio_seconds, 2),
        speech_seconds=sum(utterance.end - utterance.start for utterance in utterances) / FRAMES_PER_SECOND,
        wall_seconds=fleet.timeline[-1].seconds,
        final_latency_ms=summarize_latencies(log.finals + log.unanswered),
        admitted_final_latency_ms=summarize_latencies(final for final in log.finals if not final.deferral),
        deferred_final_latency_ms=summarize_latencies(final for final in log.finals if final.deferral),
        first_partial_latency_ms=summarize_latencies(log.first_partials),
        partial_gap_ms=summarize_latencies(log.partial_gaps),
        utterances=len(utterances),
        unanswered_utterances=len(log.unanswered),
        empty_utterances=sum(
            utterance.is_complete and utterance.end <= device.done_until and not device.hypotheses[index]
            for device in devices
            for index, utterance in enumerate(device.utterances)
        ),
        word_error_rate=round(word_errors / words, 4) if words else None,
        reference_words=words,
        failures=dict(failures),
        deferrals=dict(Counter(final.deferral for final in log.finals if final.deferral)),
        reconnects=sum(max(0, device.injector.connection_count - 1) for device in devices),
        breaks=_sum_counts(device.status.breaks for device in devices),
        refusals=_sum_counts(device.injector.refusals for device in devices),
        bits_per_audio_second={
            name: round(size * 8 / audio_seconds) if audio_seconds else 0 for name, size in totals.items()
        },
        harness=harness,
        warnings=warnings,
        interrupted=fleet.interrupted,
        servers=list(map(str, fleet.client.endpoints)),
        profile=profile.name,
        plan=fleet.plan,
        timeline=fleet.timeline,
    )
