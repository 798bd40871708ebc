"""Runs a model's own copy of vlrepro in a child process, as one interpreter cannot hold two.

The child runs this file as a script, and needs of that copy only the public `vlrepro.load`.
"""

import os
import pickle
import shlex
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator, KeysView, ValuesView
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import vlrepro

_METHOD = "<method>"


def environment_for(code: Path) -> dict[str, str]:
    """Return the variables for running a model's `code`. Bytecode would change its folder."""
    path = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}


def _sendable(value: object) -> object:
    """Turn the iterables that cannot be pickled into lists."""
    return list(value) if isinstance(value, Iterator | KeysView | ValuesView) else value


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    child.communicate()


class HostedModel:
    """Forwards the public methods and properties of a model that runs in a child process."""

    def __init__(self, folder: Path, code: Path) -> None:
        command = [sys.executable, "-P", __file__, str(folder.resolve())]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._child: Any = subprocess.Popen(command, env=environment_for(code), **pipes)
        self._code, self._lock = code, threading.Lock()
        weakref.finalize(self, _end, self._child)
        self._ask("predict", None)  # so that a model that cannot load fails here

    @property
    def networks(self) -> NoReturn:
        raise vlrepro.UserError(
            "This model runs its own code in another process, so its networks are not in this one. "
            "Start Python again in its project's folder, if that is up to date, or else anywhere "
            f"with PYTHONPATH={shlex.quote(str(self._code))}, and load the model there."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = self._ask(name, None)
        return partial(self._call, name) if isinstance(value, str) and value == _METHOD else value

    def _call(self, name: str, /, *args: object, **kwargs: object) -> Any:
        keywords = {key: _sendable(value) for key, value in kwargs.items()}
        return self._ask(name, ([_sendable(value) for value in args], keywords))

    def _ask(self, name: str, arguments: object) -> Any:
        """Call a method of the child's model, or without `arguments` read an attribute."""
        from vlrepro.io.serving import is_serving

        request = pickle.dumps((name, arguments, Path.cwd(), is_serving()))
        with self._lock:
            try:
                self._child.stdin.write(request)
                self._child.stdin.flush()
                error, value = pickle.load(self._child.stdout)
            except (EOFError, BrokenPipeError):
                raise vlrepro.UserError("The model's process has ended. Load it again.") from None
            except BaseException:  # such as Ctrl-C, after which its answers would be one behind
                self._child.kill()
                raise
        if error:
            raise error
        return value


def _serve(folder: str) -> None:
    """Answer the parent's requests, which come pickled on standard input, until it is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers, model = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # what the model prints must not mix with the answers
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            name, arguments, here, is_served = pickle.load(sys.stdin.buffer)
            os.chdir(here)
            model = vlrepro.load(folder) if model is None else model
            value = getattr(model, name)
            if arguments:
                # Only a logged model is served, and its own copy has that module.
                with import_module("vlrepro.io.serving").serving() if is_served else nullcontext():
                    value = value(*arguments[0], **arguments[1])
            elif callable(value):
                value = _METHOD
            answer = pickle.dumps((None, value))
        except (vlrepro.UserError, AttributeError, TypeError, OSError) as error:
            answer = pickle.dumps((error, None))
        except Exception:
            answer = pickle.dumps((RuntimeError(traceback.format_exc()), None))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
