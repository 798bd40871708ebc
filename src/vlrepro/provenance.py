"""Where a run happens and what it is made from."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from vlrepro.files import hash_file, hash_value

PACKAGE = Path(__file__).resolve().parent


def _nearest_dvc_root() -> Path:
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), here)


def lasting_root() -> Path:
    """The real DVC root, also for a queued experiment, which runs in a temporary copy."""
    return Path(os.environ.get("DVC_ROOT") or _nearest_dvc_root()).resolve()


def work_folder() -> Path:
    return lasting_root() / Path.cwd().relative_to(_nearest_dvc_root()) / "work"


def _hashes(files: Iterable[Path]) -> dict[str, str]:
    return {file.relative_to(PACKAGE).as_posix(): hash_file(file)[:16] for file in files}


def hash_package() -> str:
    return hash_value(_hashes(PACKAGE.rglob("*.py")))


def imported_code() -> dict[str, str]:
    """A hash of each module that this process uses, so that editing another keeps a checkpoint."""
    modules = [m for name, m in sys.modules.items() if name.startswith(("vlrepro", "__main__"))]
    files = (Path(getattr(module, "__file__", None) or "").resolve() for module in modules)
    return _hashes(file for file in files if file.is_relative_to(PACKAGE) and file.is_file())


def git_commit() -> str | None:
    try:
        answer = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    except FileNotFoundError:
        return None
    return answer.stdout.strip() if answer.returncode == 0 else None
