"""Gives an environment `import vlrepro` and the `vlrepro` command, from this copy of the source.

It needs no build tools, and a vlrepro that is installed there, now or later, comes first.
"""

import shlex
import sys
import sysconfig
from pathlib import Path

if __name__ == "__main__":
    source = Path(__file__).resolve().parents[2]
    Path(sysconfig.get_path("purelib"), "vlrepro-project.pth").write_text(f"{source}\n")
    command = Path(sysconfig.get_path("scripts"), "vlrepro")
    if not command.exists():
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m vlrepro "$@"\n')
        command.chmod(0o755)
