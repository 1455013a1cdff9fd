"""The live view on standard error, and the results on standard output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from melwire_lab.loadtest import tables
from melwire_lab.loadtest.fleet import Fleet
from melwire_lab.loadtest.summary import Summary, measure_harness, summarize_latencies

RECENT_SAMPLE_COUNT = 200  # latencies in the live view


def _build_latency_table(rows: Iterable[Sequence[str]]) -> Table:
    name, *headings = tables.LATENCY_HEADER
    table = Table(name, *(Column(heading, justify="right") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def _render_progress(fleet: Fleet) -> Group:
    sample = fleet.timeline[-1]
    duration = fleet.plan.ramp + fleet.plan.seconds
    harness = measure_harness(fleet, seconds=5)
    stage = f"{sample.seconds:.0f} of {duration:.0f} s" if sample.seconds < duration else "waiting for the last text"
    recent = {"Recent finals": fleet.log.finals, "Recent first partials": fleet.log.first_partials}
    lag_notice = ": it cannot keep to its schedule" if harness.bottleneck else ""
    return Group(
        ProgressBar(duration, sample.seconds, width=60),
        Text(f" {stage}"),
        Text(
            f"{sample.connected:,} of {fleet.plan.streams:,} connected, {sample.speaking:,} speaking, "
            f"{sample.waiting:,} deferred, {sample.failed:,} failed"
        ),
        _build_latency_table(
            tables.format_latency_row(name, summarize_latencies(latencies[-RECENT_SAMPLE_COUNT:]))
            for name, latencies in recent.items()
        ),
        Text(f"The load test takes {harness.cpu_cores:.2f} of a core{lag_notice}", "yellow" if lag_notice else "dim"),
    )


@contextmanager
def open_live_view() -> Iterator[Callable[[Fleet], None]]:
    """Yields an `on_tick` for `Fleet.run`. It draws nothing unless standard error is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda _: None
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda fleet: live.update(_render_progress(fleet), refresh=True)


def print_summary(summary: Summary) -> None:
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for row in tables.format_summary_rows(summary):
        table.add_row(*map(Text, row))
    Console().print(table, "", _build_latency_table(tables.format_latency_rows(summary)))
