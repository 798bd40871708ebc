"""This copy's version, and another's."""

import re
from pathlib import Path

VERSION = "0.3.0"


def project_version(project: Path) -> str:
    path = project / "src/vlrepro/project/version.py"
    found = (
        re.search(r'^VERSION = "(.+)"', path.read_text("utf-8"), re.M) if path.is_file() else None
    )
    return found[1] if found else "0.1.0"  # which had no such file
