"""A run's statistics as rows of text, for the terminal and the HTML report alike."""

from melwire_lab.loadtest.summary import Percentiles, Summary

LATENCY_HEADER = ("Latency in ms", "count", "p50", "p95", "p99", "max")


def format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def format_latency_row(name: str, latencies: Percentiles) -> list[str]:
    return [name, *map(format_number, vars(latencies).values())]


def format_latency_rows(summary: Summary) -> list[list[str]]:
    rows = {"Final": summary.final_latency_ms}
    if summary.deferrals:
        rows["Final, admitted"] = summary.admitted_final_latency_ms
        rows["Final, deferred"] = summary.deferred_final_latency_ms
    if summary.first_partial_latency_ms.count:
        rows["First partial"] = summary.first_partial_latency_ms
        rows["Between partials"] = summary.partial_gap_ms
    return [format_latency_row(name, latencies) for name, latencies in rows.items()]


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in counts.items()) or "none"


def format_summary_rows(summary: Summary) -> list[tuple[str, str]]:
    bits = summary.bits_per_audio_second
    harness = summary.harness
    rows = {
        "Streams": f"{summary.streams:,} in {summary.profile} to {', '.join(summary.servers)}",
        "Audio": f"{summary.audio_seconds:,.0f} s in {summary.wall_seconds:,.1f} s"
        + (", until it was interrupted" if summary.interrupted else ""),
        "Utterances": f"{summary.utterances:,}, with {summary.unanswered_utterances:,} unanswered "
        f"and {summary.empty_utterances:,} empty",
        "Failed streams": _format_counts(summary.failures),
        "Deferred finals": _format_counts(summary.deferrals),
        "Reconnects": f"{summary.reconnects:,} (breaks: {_format_counts(summary.breaks)}; "
        f"refusals: {_format_counts(summary.refusals)})",
        "Bits a second": f"{bits['sent']:,} up ({bits['payload']:,} of payload), {bits['received']:,} down",
        "Load test": f"{harness.cpu_cores:.2f} of a core, {format_number(harness.lag_ms.p95)} ms behind schedule (p95)",
    }
    if summary.word_error_rate is not None:
        rows["Word error rate"] = f"{summary.word_error_rate:.1%} of {summary.reference_words:,} words"
    return list(rows.items())
