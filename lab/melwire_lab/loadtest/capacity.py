"""The search for the maximum stream count that meets the thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

from melwire_lab.loadtest.summary import Summary
from melwire_lab.loadtest.thresholds import Thresholds

MAX_STREAMS = 20_000  # about the outgoing ports that one machine has for one server
RELATIVE_PRECISION = 0.05


@dataclass(frozen=True)
class Trial:
    streams: int
    p95_ms: float | None
    failed_streams: int
    held: bool


@dataclass(frozen=True)
class Capacity:
    """With `at_least`, something other than the server ended the search."""

    streams: int
    at_least: bool
    trials: list[Trial]

    def __str__(self) -> str:
        return f"{'at least ' if self.at_least else ''}{self.streams:,} streams"


def find_capacity(
    run_trial: Callable[[int], Summary], initial_streams: int, thresholds: Thresholds
) -> tuple[Capacity, Summary]:
    """Double `initial_streams` until a trial fails, then bisect. Also returns the best passing run, or the last."""
    trials: list[Trial] = []
    passing = None
    failing = None
    streams = initial_streams
    while not (summary := run_trial(streams)).interrupted:
        held = not thresholds.list_violations(summary)
        trials.append(Trial(streams, summary.final_latency_ms.p95, summary.failed_streams, held))
        passing, failing = (summary, failing) if held else (passing, summary)
        low = passing.streams if passing else 0
        high = failing.streams if failing else MAX_STREAMS
        unreachable = summary.failed_streams == streams and not summary.final_latency_ms.count and not passing
        if unreachable or high - low <= max(1, low * RELATIVE_PRECISION):
            break
        streams = (low + high) // 2 if failing else min(2 * low, high)
    at_least = summary.interrupted or failing is None or failing.harness.bottleneck
    return Capacity(passing.streams if passing else 0, at_least, trials), passing or summary
