"""Writes the checkout's files that are copies of, or follow from, something in the package.

With the argument `defaults` it also resets each params.yaml. With `check` it writes nothing.
"""

import re
import sys
from pathlib import Path

from vlrepro.families.registry import DEFAULT_FAMILY, family_packages, find_family, with_variants
from vlrepro.io.files import write_text
from vlrepro.pipeline.dvc_yaml import render_pipeline
from vlrepro.pipeline.family import Family
from vlrepro.project.creation import TEMPLATE, template_files

ROOT = Path(__file__).resolve().parent.parent


def _row(family: Family) -> str:
    lists = [stage.name for stage in family.stages], family.presets
    name = f"`{family.name}`" + f", {family.variant}" * bool(family.variant)
    return f"| {name} | {' | '.join(', '.join(map('`{}`'.format, x)) for x in lists)} |\n"


def generated(with_params: bool) -> dict[Path, str]:
    families, template = list(map(find_family, family_packages())), template_files(DEFAULT_FAMILY)
    files = {ROOT / name: template[name] for name in ("Dockerfile", ".dockerignore", ".dvcignore")}
    files[TEMPLATE / "requirements.txt"] = (ROOT / "requirements.txt").read_text("utf-8")
    for family in families:
        is_main = family.name == DEFAULT_FAMILY
        project = ROOT if is_main else ROOT / "pipelines" / family.name
        files[project / "dvc.yaml"] = render_pipeline(family, "" if is_main else "../../")
        files[project / "data/.gitignore"] = template["data/.gitignore"]
        if with_params or not (project / "params.yaml").exists():
            files[project / "params.yaml"] = family.presets["default"].read_text("utf-8")
    page, head = ROOT / "docs/params.md", "| Family | Stages, after `fingerprint` | Presets |\n"
    rows = (_row(each) for family in families for each in with_variants(family.name))
    table = head + "|---|---|---|\n" + "".join(rows)
    files[page] = re.sub(re.escape(head) + r"(\|.*\n)*", table, page.read_text("utf-8"))
    return files


def main(mode: str = "") -> None:
    for path, text in generated(with_params=bool(mode)).items():
        if not path.exists() or path.read_text("utf-8") != text:
            if mode == "check":
                sys.exit(f"{path.relative_to(ROOT)} is out of date. Run `make defaults`.")
            write_text(path, text)


if __name__ == "__main__":
    main(*sys.argv[1:])
