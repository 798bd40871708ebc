"""Carries out calls to MLflow in order, in a thread, so that no stage's work waits for a server."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable

from vlrepro.errors import UserError, first_line, say
from vlrepro.io.redaction import redact_urls

_SECONDS_BETWEEN_TRIES = 15
_SECONDS_TO_ANSWER = 30  # only time tells a store that hangs from a slow one
_SECONDS_WHILE_BUSY = 60
_BUSY = "it stays too busy to take a request"
_SAYS_BUSY = re.compile(
    r"many 429 |code 429\b|REQUEST_LIMIT_EXCEEDED|RESOURCE_EXHAUSTED|database is locked"
)


def reason_for(error: BaseException) -> str:
    """Return the first line of an error's root cause, without the password of any URL in it."""
    if error.__cause__:
        return reason_for(error.__cause__)
    return first_line(Exception(redact_urls(str(error)) or type(error).__name__))


def _failure(call: Callable[[], object]) -> str | None:
    """Make the call. Return why it failed, or None if it worked."""
    try:
        call()
    except UserError:
        raise
    except Exception as error:
        return _BUSY if _SAYS_BUSY.search(str(error)) else reason_for(error)
    return None


class _Probe(threading.Thread):
    """Asks whether the store is up, in a thread that a silent server may keep for minutes."""

    def __init__(self, ask: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self._ask = ask
        self._deadline = time.monotonic() + _SECONDS_TO_ANSWER
        self._error: str | None = f"no answer in {_SECONDS_TO_ANSWER} s"
        self.start()

    def run(self) -> None:
        self._error = _failure(self._ask)

    def error(self) -> str | None:
        """Wait for the answer, but never past the deadline. Return None if the store is up."""
        self.join(self._deadline - time.monotonic())
        return self._error


class BackgroundLogger:
    """A queue of calls to MLflow, and the thread that makes them.

    While the store is down, calls pile up. They are made once `ask` stops raising.
    """

    def __init__(self, ask: Callable[[], object]) -> None:
        self._ask = ask
        self._calls: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._try_now = threading.Event()
        self._is_closed = self._is_down = self._has_dropped = False
        self._busy_since: float | None = None
        self._user_error: UserError | None = None
        self._probe: _Probe | None = None  # None once a call has gone through after it
        threading.Thread(target=self._run, daemon=True).start()

    def send(self, call: Callable[[], object]) -> None:
        with self._changed:
            self._calls.append(call)
            self._changed.notify_all()

    def wait(self) -> None:
        """Wait until every call is made, however long that takes, or until the store is down.

        If a call has raised a `UserError`, this raises it again. No call is made after that one.
        """
        pause = 0.5
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._user_error or not self._calls, pause)
                if self._user_error:
                    raise self._user_error
                if not self._calls:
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
        with self._changed:
            if not (self._probe and self._probe.is_alive()):
                self._probe = _Probe(self._ask)
            probe = self._probe
        error = probe.error()
        with self._changed:
            is_busy = (error == _BUSY or self._busy_since) and self._has_patience()
            self._report(None if is_busy or self._probe is None else error)
            return not self._is_down

    def _report(self, error: str | None) -> None:
        """Tell the user when the store goes down, and when it comes back."""
        if error and not self._is_down:
            say(
                f"Warning: MLflow failed ({error}). The stage goes on, and catches up if "
                "MLflow comes back; its results reach models/ and reports/ either way."
            )
        elif self._is_down and not error:
            say("MLflow is back.")
        self._is_down = bool(error)

    def _has_patience(self) -> bool:
        """Say whether to go on waiting for a busy server, which after a while counts as down."""
        self._busy_since = self._busy_since or time.monotonic()
        return time.monotonic() - self._busy_since < _SECONDS_WHILE_BUSY

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._is_closed)
                if self._is_closed:
                    return
            try:
                self._deliver(self._calls[0])
            except UserError as error:
                self._user_error = error
                self._is_closed = True
            with self._changed:
                if not self._is_closed:
                    self._report(None)
                self._busy_since = self._probe = None
                self._calls.popleft()
                self._changed.notify_all()

    def _deliver(self, call: Callable[[], object]) -> None:
        """Make a call, and retry it. One that fails twice while the store is up is dropped."""
        refusals = 0
        pause = 0.25
        while not self._is_closed and (error := _failure(call)):
            if error == _BUSY and self._has_patience():
                pause = min(2 * pause, 8)
                time.sleep(pause)
            elif not self._store_answers():
                self._try_now.wait(_SECONDS_BETWEEN_TRIES)
                self._try_now.clear()
            elif (refusals := refusals + 1) == 2:
                if not self._has_dropped:
                    say(f"Warning: MLflow refused part of this run's record ({error}).")
                self._has_dropped = True
                break
            elif not self._has_dropped:
                time.sleep(1)  # the fault may be brief
