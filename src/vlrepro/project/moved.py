"""Where the modules of version 0.1.0 are now, so that an upgrade can follow a user's edits."""

import ast
import re
from itertools import groupby
from pathlib import Path

_IO = "files", "git", "locks", "parallel", "pickles", "progress", "provenance", "textfiles"
_PIPELINE = "downloading", "preprocessing", "publishing", "reports", "training"
_FAMILIES = "autoencoder", "captioner", "reasoning", "sign", "text_to_image"
MOVED = {
    **{name: f"io.{name}" for name in _IO},
    **{name: f"pipeline.{name}" for name in _PIPELINE},
    **{name: f"families.{name}" for name in _FAMILIES},
    **{name: f"engine.{name}" for name in ("allocator", "startup", "stopping")},
    **{name: f"plotting.{name}" for name in ("curves", "figures")},
    **{name: f"config.{name}" for name in ("params", "schema")},
    **{f"engine.{name}": f"nn.{name}" for name in ("attention", "linear", "recompute")},
    **{f"paper.{name}": f"pipeline.{name}" for name in ("card", "record")},
    "check": "cli.check",
    "data.pieces": "data.tokenization",
    "engine.averaging": "engine.ema",
    "families": "families.registry",
    "presets": "project.presets",
    "project": "project.creation",
    "stages": "io.layout",
    "text_to_image.drawing": "families.text_to_image.sampling",
    "tracking.courier": "tracking.background",
}
# The hash of that version's code, by which its project's first commit is known to be unedited.
RELEASED_CODE = "b93bbf226d7bc9aa4a10f770d4ec3caebf05940d0c6d79052cdcb0b79595fa05"
_OLD_NAMES = "|".join(sorted((name.replace(".", "[./]") for name in MOVED), key=len, reverse=True))
_OLD = re.compile(rf"\bvlrepro([./])({_OLD_NAMES})\b")


def with_new_names(text: str) -> str:
    """Of modules, and of their files."""

    def moved(old: re.Match[str]) -> str:
        return f"vlrepro.{MOVED[old[2].replace('/', '.')]}".replace(".", old[1])

    return _OLD.sub(moved, text)


def with_new_imports(code: str) -> str:
    """Sorted anew, as the new version's are, or git would see a conflict in every block of them."""
    code = with_new_names(code)
    try:
        statements = ast.parse(code).body
    except SyntaxError:
        return code
    lines = code.split("\n")
    for is_ours, group in groupby(statements, lambda node: _module(node).startswith("vlrepro")):
        block = list(group)
        start, end = block[0].lineno - 1, block[-1].end_lineno or 0
        by_name = sorted(block, key=_module)
        ordered = [line for node in by_name for line in lines[node.lineno - 1 : node.end_lineno]]
        if is_ours and len(ordered) == end - start:  # no comment stands between them
            lines[start:end] = ordered
    return "\n".join(lines)


def _module(node: ast.AST) -> str:
    return (node.module or "") if isinstance(node, ast.ImportFrom) else ""


def lost_imports(file: Path, source: Path) -> list[str]:
    """What `file` imports from vlrepro that is neither a module nor a word in one."""

    def exists(module: str, name: str) -> bool:
        path = source.joinpath(*module.split("."))
        files = filter(Path.is_file, [path.with_suffix(".py"), path / "__init__.py"])
        is_module = (path / name).is_dir() or (path / f"{name}.py").is_file()
        return is_module or any(name in re.findall(r"\w+", f.read_text("utf-8")) for f in files)

    try:
        nodes = [node for node in ast.walk(ast.parse(file.read_bytes())) if _module(node)]
    except (OSError, SyntaxError, ValueError):
        return []
    wanted = ((_module(node), alias.name) for node in nodes for alias in node.names)  # type: ignore[attr-defined]
    ours = (pair for pair in wanted if pair[0].startswith("vlrepro") and pair[1] != "*")
    return [".".join(pair) for pair in ours if not exists(*pair)]
