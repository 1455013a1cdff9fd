"""The pass criteria of a run."""

from dataclasses import dataclass

from melwire_lab.loadtest.summary import Summary


@dataclass(frozen=True)
class Thresholds:
    """The maximum of each statistic. None sets no limit."""

    p95_ms: float | None = None
    partial_p95_ms: float | None = None
    partial_gap_p95_ms: float | None = None
    failed: int = 0
    deferred: float | None = None
    wer: float | None = None

    def list_violations(self, summary: Summary) -> list[str]:
        """A message for each exceeded threshold. A statistic that could not be measured is a violation."""
        final_count = summary.final_latency_ms.count
        checks = [
            ("the final p95 in ms", summary.final_latency_ms.p95, self.p95_ms),
            ("the first-partial p95 in ms", summary.first_partial_latency_ms.p95, self.partial_p95_ms),
            ("the p95 between partials in ms", summary.partial_gap_ms.p95, self.partial_gap_p95_ms),
            ("the number of failed streams", summary.failed_streams, self.failed),
            (
                "the deferred share",
                summary.deferred_final_latency_ms.count / final_count if final_count else None,
                self.deferred,
            ),
            ("the word error rate", summary.word_error_rate, self.wer),
        ]
        return [
            f"{name} could not be measured" if value is None else f"{name} is {value:,g}, over the limit of {limit:,g}"
            for name, value, limit in checks
            if limit is not None and (value is None or value > limit)
        ]
