"""Carries out calls to MLflow in order, in a thread, so that no stage's work waits for a server."""

import threading
import time
from collections import deque
from collections.abc import Callable

from vlrepro.errors import first_line, say

_SECONDS_BETWEEN_TRIES = 15
_SECONDS_FOR_LAST_TRY = 2


class Courier:
    """While the store is down, calls pile up. They are made when `probe` works again."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe = probe
        self._calls: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._is_down = self._is_closed = self._has_dropped = False
        self._hurry = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def send(self, call: Callable[[], None]) -> None:
        with self._changed:
            self._calls.append(call)
            self._changed.notify_all()

    def wait(self) -> None:
        """Until all is delivered, or the store is found to be down."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_down or not self._calls)

    def close(self) -> None:
        with self._changed:
            if self._is_down:
                self._hurry.set()
                self._changed.wait_for(lambda: not self._is_down, _SECONDS_FOR_LAST_TRY)
            self.wait()
            self._is_closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._is_closed)
                if self._is_closed:
                    return
            if not self._deliver(self._calls[0]):
                return
            with self._changed:
                self._calls.popleft()
                self._changed.notify_all()

    def _deliver(self, call: Callable[[], None]) -> bool:
        """A call that fails twice while the store answers is dropped, lest it block the rest."""
        for _ in range(2):
            started = time.monotonic()
            if (error := _failure(call)) is None:
                return True
            # After a long silence, probing would only cost another.
            is_silent = time.monotonic() - started > _SECONDS_FOR_LAST_TRY
            if (is_silent or _failure(self._probe)) and not self._await_store(error):
                return False
        if not self._has_dropped:
            say(f"Warning: MLflow refused part of this run's record ({error}).")
        self._has_dropped = True
        return True

    def _await_store(self, error: str) -> bool:
        say(
            f"Warning: MLflow failed ({error}). The stage goes on, and catches up if MLflow comes "
            "back; its results reach models/ and reports/ either way."
        )
        self._set_down(True)
        while not self._is_closed:
            self._hurry.wait(_SECONDS_BETWEEN_TRIES)
            self._hurry.clear()
            if _failure(self._probe) is None:
                say("MLflow is back.")
                self._set_down(False)
                return True
        return False

    def _set_down(self, is_down: bool) -> None:
        with self._changed:
            self._is_down = is_down
            self._changed.notify_all()


def _failure(call: Callable[[], object]) -> str | None:
    try:
        call()
    except Exception as error:
        return first_line(error)
    return None
