"""Progress on standard error, and the results on standard output."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from melwire_lab.compare import tables
from melwire_lab.compare.plan import Plan
from melwire_lab.compare.results import Comparison


def track_progress[T](title: str, items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Yield `items`, and show a progress bar if standard error is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield from items
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        yield from progress.track(items, total, description=title)


def _render_table(table: tables.Table) -> Table:
    name_heading, *value_headings = table.header
    columns = (Column(heading, justify="right", overflow="fold") for heading in value_headings)
    rich_table = Table(Column(name_heading, overflow="fold"), *columns, box=None, pad_edge=False)
    for row in table.rows:
        rich_table.add_row(*row)
    return rich_table


def print_report(plan: Plan, comparisons: Sequence[Comparison]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for index, comparison in enumerate(comparisons):
        console.line(2 if index else 0)
        console.print(comparison.task.name, style="bold")
        console.print(tables.describe_task(comparison.task, plan), end="\n\n")
        console.print(_render_table(tables.build_ranking_table(comparison)))
        if ablation_table := tables.build_ablation_table(comparison):
            console.print(f"\n{ablation_table.title}", _render_table(ablation_table))
        for message in (*comparison.disagreements, comparison.recommendation):
            console.print(f"\n{message}")
