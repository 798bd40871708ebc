"""Makes torch's OpenMP threads get along with other programs on the same cores.

Between two operations a thread spins for some milliseconds. That is quickest on an idle machine.
On a busy one it holds the core for which the awaited thread is queueing, and each operation costs
a time slice. No one length of spin suits both, so it follows the load. The number of threads stays
as it is, and so do the results. A user's own OpenMP settings are left alone.
"""

import ctypes
import os
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

AFFECTS_RESULTS = False

_BRIEF_SPIN = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "1"}  # for GNU's runtime, and LLVM's
_BOUND = {"OMP_PLACES": "cores", "OMP_PROC_BIND": "close"}
_SECONDS_TO_LOOK = 0.05
_SECONDS_THROTTLED = 1.0
_BUSY_SHARE = 0.25  # of the time, spent queueing for a core
_LOOKS = 3  # in a row, since brief work of others, such as our own logging, does no harm
_SHORT_PASS_SECONDS = 0.025
_first_core: set[int] = set()  # which `bind_workers` has left to the main thread
_latest_passes = deque([0.0], maxlen=10)  # their seconds


def spin_only_when_idle() -> None:
    """Start a thread that shortens OpenMP's spin while the cores are contended.

    Call it before torch is imported, which is when OpenMP reads its variables.
    """
    if {"OMP_WAIT_POLICY", *_BRIEF_SPIN} & os.environ.keys():
        return
    if Path("/proc/self/schedstat").is_file():
        threading.Thread(target=_follow_load, daemon=True).start()
    else:  # the load cannot be seen, as on macOS
        os.environ.update(_BRIEF_SPIN)


def _follow_load() -> None:
    streak = 0  # of looks that found contention
    while True:
        streak = streak + 1 if _is_contended() else 0
        if streak >= _LOOKS and (library := sys.modules.get("torch._C")):
            throttle = threading.Thread(target=_throttle, args=[library.__file__], daemon=True)
            throttle.start()
            throttle.join()


def _throttle(torch_library: str) -> None:
    """Keep a team of sleeping threads for a while. It ends with this thread.

    GNU's runtime spins only briefly while it has more threads than there are processors, and
    that is the one way to change its spin after it has started. The load cannot be judged
    meanwhile, since every wake-up counts as queueing.
    """
    openmp = ctypes.CDLL(torch_library)
    do_nothing = ctypes.CDLL(None).getpid
    openmp.GOMP_parallel(do_nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
    time.sleep(_SECONDS_THROTTLED)


def _is_contended() -> bool:
    """Watch for a moment whether this process's threads have to queue for a core."""
    before = _seconds_queued()
    time.sleep(_SECONDS_TO_LOOK)
    return _seconds_queued() - before > _BUSY_SHARE * _SECONDS_TO_LOOK


def _seconds_queued() -> float:
    nanoseconds = 0
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            nanoseconds += int((thread / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9


def bind_workers() -> None:
    """Import torch with each of its worker threads bound to a core, if it is to use them all.

    A convolution's backward pass has barriers of oneDNN's own, which spin whatever OpenMP is
    told. Beside a busy program, Linux puts two of our threads on one core, and each such barrier
    then burns a time slice.
    """
    chosen = {"MKL_NUM_THREADS", "GOMP_CPU_AFFINITY", "KMP_AFFINITY", *_BOUND}
    # A GPU's loaders are threads, and OpenMP would bind them all to the first core.
    may_use_gpu = shutil.which("nvidia-smi") and os.environ.get("VLREPRO_DEVICE") != "cpu"
    if sys.platform != "linux" or may_use_gpu or chosen & os.environ.keys():
        return
    cores = os.sched_getaffinity(0)
    if os.environ.get("OMP_NUM_THREADS", str(len(cores))) != str(len(cores)):
        return
    os.environ.update(_BOUND)
    try:
        import_module("torch")
        _first_core.update(os.sched_getaffinity(0))
    finally:  # or every thread and process that we start would inherit the one core
        os.sched_setaffinity(0, cores)
        for name in _BOUND:
            del os.environ[name]


@contextmanager
def apart_from_workers() -> Iterator[None]:
    """Run a backward pass on the core that `bind_workers` left free, if passes are short.

    A long pass loses less at the barriers than it would by halving a core with a busy program.
    """
    started = time.perf_counter()
    cores: set[int] = set()
    if _first_core and min(_latest_passes) < _SHORT_PASS_SECONDS:
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, _first_core)
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)
        _latest_passes.append(time.perf_counter() - started)
