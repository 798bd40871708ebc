"""The version of this copy of vlrepro, and of the copy in a project."""

import re
from pathlib import Path

VERSION = "0.3.0"


def project_version(project: Path) -> str:
    path = project / "src/vlrepro/project/version.py"
    text = path.read_text("utf-8") if path.is_file() else ""
    found = re.search(r'^VERSION = "(.+)"', text, re.M)
    return found[1] if found else "0.1.0"  # which had no such file
