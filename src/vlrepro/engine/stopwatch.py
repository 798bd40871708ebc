"""Where a run's time goes, as the host sees it: a GPU's work shows where it is waited for."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

AFFECTS_RESULTS = False


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._running: list[str] = []
        self._since = 0.0

    def _book(self) -> None:
        now = time.perf_counter()
        if self._running:
            self.seconds[self._running[-1]] += now - self._since
        self._since = now

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Phases nest, and time counts for the innermost only."""
        self._book()
        self._running.append(phase)
        try:
            yield
        finally:
            self._book()
            self._running.pop()
