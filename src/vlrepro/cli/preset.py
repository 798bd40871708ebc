import difflib
import shutil
import time
from pathlib import Path
from typing import Annotated

from typer import Argument

from vlrepro.errors import say
from vlrepro.families import family_of_project
from vlrepro.files import write_text


def preset(name: Annotated[str, Argument(help="Such as smoke, default or gpu.")]) -> None:
    """Rewrite this project's params.yaml to a preset, and show the difference."""
    from vlrepro.presets import render_preset

    path = Path("params.yaml")
    new = render_preset(family_of_project(Path()), name)
    old = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    if old == new:
        say(f"{path} already is the {name} preset.")
        return
    if old:
        backup = Path("work", f"params-{time.strftime('%Y%m%d-%H%M%S')}-before-{name}.yaml")
        backup.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, backup)
        say(f"The old file is kept as {backup}.")
    write_text(path, new)
    lines = difflib.unified_diff(
        old.splitlines(), new.splitlines(), str(path), name, n=1, lineterm=""
    )
    print("\n".join(lines))
