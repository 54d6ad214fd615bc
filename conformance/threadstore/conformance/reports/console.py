"""Prints styled lines, without wrapping or markup, and displays progress."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from threadstore.conformance.reports.values import escape_non_ascii
from threadstore.conformance.results.report import Status
from threadstore.conformance.support.streams import print_text, write_stream

STATUS_STYLES: dict[Status, str] = {
    "pass": "green",
    "fail": "bold red",
    "inconclusive": "yellow",
    "waived": "magenta",
    "skipped": "dim",
}
_ASCII_FALLBACKS = str.maketrans("×µ", "xu")


def print_lines(lines: Iterable[Text | str]) -> None:
    """Print `lines`. Characters that the console's encoding lacks are replaced or escaped."""
    console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
    with console.capture() as capture:
        for line in lines:
            console.print(line)
    text = capture.get() if console.encoding.startswith("utf") else capture.get().translate(_ASCII_FALLBACKS)
    write_stream(text)


@contextmanager
def show_progress_lines() -> Iterator[Callable[[int, int, str], None]]:
    """Yield a progress callback that prints a line to standard error at each 10%, for logs."""
    printed_tenths = -1

    def update_progress(completed_count: int, total: int, activity: str) -> None:
        nonlocal printed_tenths
        if printed_tenths < (tenths := 10 * completed_count // total) < 10:
            printed_tenths = tenths
            print_text(f"{tenths / 10:4.0%} {escape_non_ascii(activity)}", to_stderr=True)

    yield update_progress


@contextmanager
def show_progress_bar(*, animated: bool = True) -> Iterator[Callable[[int, int, str], None]]:
    """Yield a progress callback that draws a bar on standard error, if that is a terminal.

    If `animated` is false, the bar is redrawn only when the callback is called.
    """
    if not sys.stderr.isatty():
        yield lambda completed_count, total, activity: None
        return
    progress_bar = Progress(
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, overflow="crop")),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=animated,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    )
    with progress_bar:
        task = progress_bar.add_task("starting", total=None)
        yield lambda completed_count, total, activity: progress_bar.update(
            task,
            completed=completed_count,
            total=total,
            description=escape_non_ascii(activity),
            refresh=not animated,
        )
