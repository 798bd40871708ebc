"""A stand-in for a project, in which DVC can run without touching the real one."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vlrepro.errors import say
from vlrepro.io.provenance import nearest_dvc_root, repository_root
from vlrepro.paper.mirror import mirror

_ABOUT_THE_STAND_IN = re.compile(
    r"To (track|enable)|\t(git add|dvc config)|Use `dvc push|WARNING: No file hash|> exec env"
    r"|(Generating|Updating) lock file|Experiment results have been applied|Ran experiment"
)


@dataclass(frozen=True)
class Scratch:
    root: Path
    project: Path
    dvc_root: Path
    variables: Mapping[str, str | None]  # None unsets one

    @classmethod
    def make(
        cls, folder: Path, variables: Mapping[str, str | None], more_params: object = None
    ) -> Self:
        """Of the project in the working folder. It has no outputs and no DVC settings."""
        project = Path.cwd()
        root = repository_root(project)
        target = mirror(project, root, folder, more_params)
        dvc_root = target / nearest_dvc_root().relative_to(root)
        (dvc_root / ".dvc").mkdir()
        environment = {"DVC_SITE_CACHE_DIR": str(folder / ".dvc-site"), **variables}
        return cls(target, target / project.relative_to(root), dvc_root, environment)

    def dvc(self, *arguments: str) -> str | None:
        """Shows its output as messages. Returns None, or why it failed."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        variables = {**os.environ, "PATH": path, "DVC_NO_ANALYTICS": "1", **self.variables}
        errors = []
        with subprocess.Popen(
            [sys.executable, "-m", "dvc", *arguments],
            cwd=self.project,
            env={name: value for name, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in map(str.rstrip, process.stdout or []):
                    errors += [line.partition(": ")[2]] * line.lower().startswith("error: ")
                    if line and not _ABOUT_THE_STAND_IN.match(line):
                        say(line)
            except BaseException:
                process.terminate()
                process.communicate()  # until its stage has saved a checkpoint and ended
                raise
        if not process.returncode:
            return None
        return errors[0] if errors else f"DVC ended with the code {process.returncode}."
