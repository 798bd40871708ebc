"""Replaces a file that a user may have edited."""

import difflib
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from vlrepro.errors import listed, say
from vlrepro.io.files import atomic_write, write_text


def rewrite(path: Path, new: str, label: str) -> None:
    """Prints the difference, and keeps the old file under `work/`."""
    old = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    if old == new:
        say(f"{path} is already as it would be written.")
        return
    if old:
        backup = Path("work", f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}-before-{label}.yaml")
        with atomic_write(backup) as file:
            file.write(path.read_bytes())
        say(f"The old file is kept as {backup}.")
    write_text(path, new)
    sides = old.splitlines(), new.splitlines()
    print("\n".join(difflib.unified_diff(*sides, str(path), label, n=1, lineterm="")))


def set_aside(paths: Iterable[str], label: str) -> None:
    """Outputs that no stage owns any more would be logged and handed over with the next model."""
    folder = Path("work", f"outputs-{time.strftime('%Y%m%d-%H%M%S')}-before-{label}")
    if stale := sorted(path for path in paths if Path(path).exists()):
        for path in stale:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, folder / path)
        say(f"The new pipeline does not make {listed(stale)}, which are now in {folder}.")
