"""Says which stages `dvc repro` will run again because of their code. It changes nothing."""

import hashlib
from pathlib import Path

from vlrepro.config.params import read_params
from vlrepro.errors import exit_on_error, say
from vlrepro.families.registry import family_of_project
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.family import Stage, overlap
from vlrepro.pipeline.fingerprints import Fingerprints
from vlrepro.pipeline.record import locked_stages


def main() -> None:
    """Compare each stage's present fingerprint with the one in dvc.lock."""
    family, locked = family_of_project(), locked_stages(Path())
    fingerprints = Fingerprints(family, read_params(family.params_type), Source())
    certain: list[Stage] = []
    possible: list[Stage] = []
    for stage in fingerprints.stages:
        digest = hashlib.md5(fingerprints.text(stage).encode(), usedforsecurity=False).hexdigest()
        if digest not in (dep.get("md5") for dep in locked.get(stage.name, {}).get("deps", [])):
            certain.append(stage)
        elif any(overlap(other.outs, stage.deps) for other in certain + possible):
            possible.append(stage)
    say(f"`dvc repro` will rerun: {', '.join(stage.name for stage in certain) or 'no stage'}.")
    if possible:
        say(f"If their outputs change, also: {', '.join(stage.name for stage in possible)}.")


if __name__ == "__main__":
    with exit_on_error():
        main()
