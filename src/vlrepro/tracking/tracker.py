"""The process that talks to MLflow for one stage. `relay` starts it, and sends it calls."""

import os
import pickle
import signal
import sys
from contextlib import suppress
from functools import partial

from vlrepro.engine.startup import after_imports, before_imports


def _serve() -> None:
    before_imports()
    from vlrepro.tracking.models import log_model
    from vlrepro.tracking.runs import StageRun

    receive, name = partial(pickle.load, sys.stdin.buffer), ""
    run = StageRun(*receive()[1])
    run.start(*receive()[1])
    run.logger.wait()  # so that a store that is down is reported at the start
    after_imports()
    while name != "finish":
        name, arguments = receive()
        (partial(log_model, run) if name == "log_model" else getattr(run, name))(*arguments)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # the stage gets them too, and then finishes
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with suppress(EOFError, pickle.UnpicklingError):  # the stage was killed
        _serve()
    sys.stdout.flush()
    os._exit(0)  # the stage is waiting, and tearing down MLflow's modules takes a while
