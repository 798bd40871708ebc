"""The container's first process. It runs its arguments as the owner of the project's folder.

When its first process ends, a container kills the rest. So after a SIGTERM, which ends DVC at
once, this one stays until the stage has saved its work.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36  # adopts orphans also where this is not process 1


def main(command: list[str]) -> int:
    project = Path.cwd()
    owner = project.stat()
    if os.getuid() == 0 and owner.st_uid != 0:
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    os.environ.setdefault("HF_HOME", str(project / "work" / "huggingface"))
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = os.posix_spawnp(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        sys.exit(f"Error: {command[0]}: {error.strerror}")

    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGTERM)

    signal.signal(signal.SIGTERM, pass_on)
    # A terminal sends Ctrl-C to every process itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN if os.isatty(0) else pass_on)
    code = 0
    with suppress(ChildProcessError):
        while True:
            process, status = os.wait()
            if process == child:
                code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
