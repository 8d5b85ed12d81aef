"""A progress bar on stderr, with the rate and the time left."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str = "") -> None: ...


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        seconds = task.finished_time or task.elapsed
        return Text(f"{task.completed / seconds:.2f} {task.fields['unit']}/s" if seconds and task.completed else "")


@contextmanager
def progress_bar(title: str, total: int, unit: str, *, shown: bool) -> Iterator[Advance]:
    columns = (TextColumn(f"{title:<14}"), BarColumn(20), MofNCompleteColumn(), _RateColumn())
    rest = (TimeRemainingColumn(elapsed_when_finished=True), TextColumn("{task.fields[note]}"))
    with Progress(*columns, *rest, console=Console(stderr=True), disable=not shown, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, unit=unit, note="")
        yield lambda count=1, note="": bar.update(task, advance=count, note=note)
        # Work that ends early, as a converged fit does, is complete too.
        bar.update(task, total=bar.tasks[0].completed)
