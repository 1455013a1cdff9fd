"""Progress bars on a terminal's standard error: one for each long file, and one for the batch."""

import sys
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

MIN_DURATION_SECONDS = 30  # of a file that gets its own bar


class ProgressBars:
    def __init__(self, file_count: int) -> None:
        console = Console(stderr=True, soft_wrap=True)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(max_width=40, no_wrap=True)),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[label]}"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            disable=not console.is_terminal,
        )
        self._file_count = file_count
        self._finished_count = 0
        self._batch_task = self._progress.add_task(
            "files", total=file_count, visible=file_count > 1, label=f"0 of {file_count}"
        )
        self._file_tasks: dict[Path, TaskID] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def update_file(self, path: Path, done_seconds: float, duration: float | None) -> None:
        if (duration or done_seconds) < MIN_DURATION_SECONDS:
            return
        if path not in self._file_tasks:
            name = "".join(character if character.isprintable() else "?" for character in path.name)
            self._file_tasks[path] = self._progress.add_task(name, total=duration, label="")
        minutes, seconds = divmod(int(done_seconds), 60)
        # A finished file is hidden here, since `finish_file` waits for the results of earlier files.
        is_running = duration is None or done_seconds < duration - 1
        self._progress.update(
            self._file_tasks[path], completed=done_seconds, label=f"{minutes}:{seconds:02}", visible=is_running
        )

    def finish_file(self, path: Path) -> None:
        if path in self._file_tasks:
            self._progress.remove_task(self._file_tasks.pop(path))
        self._finished_count += 1
        label = f"{self._finished_count} of {self._file_count}"
        self._progress.update(self._batch_task, completed=self._finished_count, label=label)
