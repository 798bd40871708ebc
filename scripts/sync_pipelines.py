"""Lists each stage's source files from its imports, and copies each pipeline to its project."""

import importlib
import re
import sys
from pathlib import Path

from vlrepro.families import DEFAULT_FAMILY, PACKAGES

ROOT = Path(__file__).resolve().parent.parent
# A stage's module, the lines up to the end of its other deps, their indent, and its source files.
STAGE = re.compile(
    r"(python -m (\S+)(?s:.*?)\n( +)deps:\n(?:\3  - (?!src/).*\n)*)(?:\3  - src/.*\n)*"
)


def imported_files(module: str) -> list[str]:
    for name in [name for name in sys.modules if name.startswith("vlrepro")]:
        del sys.modules[name]
    importlib.import_module(module)
    files = (each.__file__ for name, each in sys.modules.items() if name.startswith("vlrepro"))
    return sorted(Path(str(file)).relative_to(ROOT).as_posix() for file in files)


def with_sources(stage: re.Match[str]) -> str:
    start, module, indent = stage.groups()
    return start + "".join(f"{indent}  - {file}\n" for file in imported_files(module))


def main() -> None:
    for family, package in PACKAGES.items():
        original = ROOT / "src" / "vlrepro" / package / "pipeline.yaml"
        pipeline = STAGE.sub(with_sources, original.read_text(encoding="utf-8"))
        original.write_text(pipeline, encoding="utf-8")
        project = ROOT
        if family != DEFAULT_FAMILY:
            project = ROOT / "pipelines" / family
            pipeline = re.sub(r"(PYTHONPATH=|- )src\b", r"\1../../src", pipeline)
        project.mkdir(parents=True, exist_ok=True)
        (project / "dvc.yaml").write_text(pipeline, encoding="utf-8")


if __name__ == "__main__":
    main()
