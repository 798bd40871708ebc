"""The process that talks to MLflow for one stage. `relay` starts it, and sends it calls.

The first call has the arguments of a `StageRun`, and the second those of its `start`. The tracker
answers once, with a line: why it refuses MLflow's environment variables, or an empty one.
"""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

from vlrepro.engine.startup import after_imports, before_imports
from vlrepro.errors import UserError, say

_STAGE_IS_GONE = EOFError, pickle.UnpicklingError


def _serve() -> None:
    answer = os.dup(1)
    os.dup2(2, 1)  # what libraries print must not mix with it
    before_imports()
    from vlrepro.tracking.models import log_model
    from vlrepro.tracking.runs import StageRun

    receive = partial(pickle.load, sys.stdin.buffer)
    run = StageRun(*receive()[1])
    try:
        run.check_store()
    except UserError as error:
        os.write(answer, f"{error}\n".encode())
        return

    def await_start() -> None:
        with suppress(UserError):  # `finish` raises it again
            run.logger.wait()  # so that a store that hangs is noticed while the stage works
        after_imports()

    run.start(*receive()[1])
    threading.Thread(target=await_start, daemon=True).start()
    with suppress(BrokenPipeError):
        os.write(answer, b"\n")
    name = ""
    try:
        while name != "finish":
            name, arguments = receive()
            (partial(log_model, run) if name == "log_model" else getattr(run, name))(*arguments)
    except _STAGE_IS_GONE:
        run.finish("KILLED")


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # the stage gets them too, and then finishes
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        with suppress(*_STAGE_IS_GONE, BrokenPipeError):  # before it had anything to record
            _serve()
    except UserError as error:  # from a store that was down at the start
        say(f"Warning: this stage has no record in MLflow. {error}")
    sys.stdout.flush()
    os._exit(0)  # the stage is waiting, and tearing down MLflow's modules takes a while
