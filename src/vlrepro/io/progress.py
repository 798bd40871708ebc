"""Progress with the time left: a bar on a terminal, plain lines in a log or beside a debugger."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache
from typing import Self, TypeVar

from rich import progress as bars
from rich.console import Console

from vlrepro.errors import say

AFFECTS_RESULTS = False

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 20


class _Terminal:
    """Takes the bars off the terminal for good once a debugger starts.

    A bar would hide the cursor, and keep drawing itself over the debugger's prompt.
    """

    def __init__(self) -> None:
        self.bars: list[bars.Progress] = []
        self.is_debugging = sys.gettrace() is not None
        # Unlike a wrapper of `sys.breakpointhook`, this leaves the debugger in the user's frame.
        sys.addaudithook(self._notice)

    def _notice(self, event: str, _: object) -> None:
        is_breakpoint = event == "builtins.breakpoint" and os.getenv("PYTHONBREAKPOINT") != "0"
        if is_breakpoint or event == "pdb.Pdb":
            self.is_debugging = True
            while self.bars:
                self.bars.pop().stop()


@cache
def _terminal() -> _Terminal:
    return _Terminal()


class Progress:
    """A context that shows how much of `total` is done. Set `note` to add text, such as a loss."""

    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self.title = title
        self.total = total
        self.note = ""
        self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self._bar: bars.Progress | None = None
        if sys.stderr.isatty():
            self._bar = bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.TextColumn("{task.fields[status]}", markup=False),
                console=Console(stderr=True),
                refresh_per_second=2,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task(title, total=total, completed=done, status="")

    def __enter__(self) -> Self:
        if self._bar and not _terminal().is_debugging:
            self._bar.start()
            _terminal().bars.append(self._bar)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar and self._bar in _terminal().bars:
            _terminal().bars.remove(self._bar)
            self._bar.stop()

    def update(self, done: int) -> None:
        now = time.monotonic()
        elapsed = now - self._started
        finished = done == self.total
        if self.total is None:
            count, clock = str(done), ""
        else:
            left = elapsed / max(done - self._done_at_start, 1) * (self.total - done)
            count = f"{done}/{self.total}"
            clock = f"took {_clock(elapsed)}" if finished else f"{_clock(left)} left"
        status = ", ".join(filter(None, [count, self.note, clock]))
        if self._bar and not _terminal().is_debugging:
            self._bar.update(self._task, completed=done, status=status)
        elif finished or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(f"{self.title}: {status}")


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def in_batches(items: Sequence[T], batch_size: int, title: str) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of `items`, and show progress counted in items."""
    if not items:
        return
    with Progress(title, len(items)) as progress:
        for start in range(0, len(items), batch_size):
            yield items[start : start + batch_size]
            progress.update(min(start + batch_size, len(items)))
