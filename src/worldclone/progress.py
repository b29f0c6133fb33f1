"""Progress bars and remarks on standard error, which leaves standard output to results."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")

LOG_INTERVAL_S = 20.0

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """Tell the user something in passing."""
    console.print(message)


@contextmanager
def muted(quiet: bool) -> Iterator[None]:
    """Among several processes, only one should speak."""
    before, console.quiet = console.quiet, console.quiet or quiet
    try:
        yield
    finally:
        console.quiet = before


@contextmanager
def task(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show the share done and the time left. Yields `advance(amount)`."""
    if not console.is_terminal:
        yield _logger(description, total)
        return
    label = TextColumn("{task.description}", markup=False)
    left = TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(label, BarColumn(), TaskProgressColumn(), left, console=console) as bar:
        row = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(row, amount)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate over `items` under a progress bar."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with task(description, total) as advance:
        for item in items:
            yield item
            advance(1)


def _logger(description: str, total: float | None) -> Callable[[float], None]:
    """A log file cannot redraw a bar, so it gets a line now and then."""
    start = last = monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last
        done += amount
        now = monotonic()
        if now - last < LOG_INTERVAL_S or not done:
            return
        last = now
        if total:
            left = (now - start) * (total - done) / done
            say(f"{description}: {done / total:.0%}, {left:.0f} s left")
        else:
            say(f"{description}: {done:.0f}")

    return advance
