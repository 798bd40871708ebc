"""Carries out calls to MLflow in order, in a thread, so that no stage's work waits for a server."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable

from vlrepro.errors import first_line, say

_SECONDS_BETWEEN_TRIES = 15
_SECONDS_TO_ANSWER = 3
_SECONDS_WHILE_BUSY = 60
_BUSY = "it answers 429, too many requests"
_SAYS_BUSY = re.compile(r"many 429 |code 429\b|REQUEST_LIMIT_EXCEEDED|RESOURCE_EXHAUSTED")


def _root(error: BaseException) -> BaseException:
    return _root(error.__cause__) if error.__cause__ else error


def _failure(call: Callable[[], object]) -> str | None:
    try:
        call()
    except Exception as error:
        return _BUSY if _SAYS_BUSY.search(str(error)) else first_line(_root(error))
    return None


class BackgroundLogger:
    """While the store is down, calls pile up. They are made when `probe` works again."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe = probe
        self._calls: deque[Callable[[], None]] = deque()
        self._changed, self._try_now = threading.Condition(), threading.Event()
        self._is_closed = self._is_down = self._has_dropped = False
        self._busy_since: float | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def send(self, call: Callable[[], None]) -> None:
        with self._changed:
            self._calls.append(call)
            self._changed.notify_all()

    def wait(self) -> None:
        """Until all is delivered, however long an upload takes, but only while the store is up."""
        pause = 0.5
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: not self._calls, pause):
                    return
            if not self._store_answers():
                return
            self._try_now.set()
            pause = 2

    def close(self) -> None:
        self.wait()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _store_answers(self) -> bool:
        """From a thread of its own, which a silent server may keep for minutes."""
        errors: list[str | None] = [f"no answer in {_SECONDS_TO_ANSWER} s"]
        asking = threading.Thread(target=lambda: errors.append(_failure(self._probe)), daemon=True)
        asking.start()
        asking.join(_SECONDS_TO_ANSWER)
        with self._changed:
            error = errors[-1]
            if (error == _BUSY or self._busy_since) and self._has_patience():
                error = None
            if error and not self._is_down:
                say(
                    f"Warning: MLflow failed ({error}). The stage goes on, and catches up if "
                    "MLflow comes back; its results reach models/ and reports/ either way."
                )
            elif self._is_down and not error:
                say("MLflow is back.")
            self._is_down = bool(error)
        return not error

    def _has_patience(self) -> bool:
        """A busy server is waited for. If it takes nothing for long, it counts as down."""
        self._busy_since = self._busy_since or time.monotonic()
        return time.monotonic() - self._busy_since < _SECONDS_WHILE_BUSY

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._is_closed)
                if self._is_closed:
                    return
            self._deliver(self._calls[0])
            with self._changed:
                self._calls.popleft()
                self._changed.notify_all()

    def _deliver(self, call: Callable[[], None]) -> None:
        """A call that fails twice while the store answers is dropped, lest it block the rest."""
        refusals, pause = 0, 0.25
        while not self._is_closed and (error := _failure(call)):
            if error == _BUSY and self._has_patience():
                time.sleep(pause := min(2 * pause, 8))
            elif not self._store_answers():
                self._try_now.wait(_SECONDS_BETWEEN_TRIES)
                self._try_now.clear()
            elif (refusals := refusals + 1) == 2:
                if not self._has_dropped:
                    say(f"Warning: MLflow refused part of this run's record ({error}).")
                self._has_dropped = True
                break
            elif not self._has_dropped:
                time.sleep(1)  # its trouble may have been a moment's
        self._busy_since = None
        if self._is_down and not self._is_closed:
            self._store_answers()
