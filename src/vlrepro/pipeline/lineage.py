"""The params, code and data that a training run descends from, beside a project's present ones."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from vlrepro.config.params import read_yaml
from vlrepro.config.schema import changed_keys, flatten
from vlrepro.io.files import hash_file
from vlrepro.io.provenance import nearest_dvc_root
from vlrepro.pipeline.code import Source, files_of
from vlrepro.pipeline.family import Stage, with_upstream
from vlrepro.pipeline.fingerprints import Fingerprints, within

AFFECTS_RESULTS = False
LINEAGE = "lineage"  # in the config.json of a draft


def lineage_of(stage: Stage, prints: Fingerprints) -> dict[str, Any]:
    """Of a training stage and all that lead to it, without what a stopped run resumes across."""
    from vlrepro.engine.plan import HARMLESS, ROUNDING, VALIDATION  # torch

    chain = with_upstream(stage, prints.stages)
    free = [f"{stage.train_key}.{name}" for name in (*HARMLESS, *ROUNDING, *VALIDATION)]
    scope = {
        "sections": sorted({key for each in chain for key in each.params}),
        "but": [*free, *stage.harmless],
    }
    params, rounding = _written_params(Path()), [f"{stage.train_key}.{key}" for key in ROUNDING]
    manifests = (f"{folder}/manifest.json" for folder in stage.deps)
    requirements = prints.source.root.with_name("requirements.txt")
    return {
        **scope,
        "params": _in_scope(params, scope),
        "code": {u: sha for each in chain for u, sha in prints.inputs(each)[0].hashes.items()},
        "files": _hashes(Path(), [*manifests, os.path.relpath(requirements)]),
        "rounding": {key: params.get(key) for key in rounding},
    }


def _written_params(project: Path) -> dict[str, Any]:
    path = project / "params.yaml"
    return flatten(read_yaml(path)) if path.is_file() else {}


def _in_scope(params: Mapping[str, Any], scope: Mapping[str, Any]) -> dict[str, Any]:
    def is_under(key: str, sections: Iterable[str]) -> bool:
        return any(within(key, section) for section in sections)

    keys = (key for key in params if is_under(key, scope["sections"]))
    return {key: params[key] for key in keys if not is_under(key, scope["but"])}


def _hashes(project: Path, files: Iterable[str]) -> dict[str, str]:
    return {name: hash_file(project / name) for name in files if (project / name).is_file()}


class Present:
    """A project as it stands. Its fingerprints are no guide, being those of its last run."""

    def __init__(self, project: Path) -> None:
        self._project, self._source = project, Source(nearest_dvc_root(project) / "src")

    @cached_property
    def _params(self) -> dict[str, Any]:
        return _written_params(self._project)

    def differences(self, draft: Mapping[str, Any]) -> list[str]:
        """The keys and source files in which the run with this `draft` config differs."""
        if (lineage := draft.get(LINEAGE)) is None:  # version 0.2.0 stored only the params
            then = flatten(draft["params"])
            return [key for key, value in self._params.items() if then.get(key, value) != value]
        then, now = lineage["params"], _in_scope(self._params, lineage)
        edited = (unit for unit, sha in lineage["code"].items() if self._source.hash(unit) != sha)
        return [*changed_keys(then, now), *files_of(edited)]

    def lesser_differences(self, draft: Mapping[str, Any]) -> int:
        """Count those in its data, pins and rounding, which tell runs of equal params apart."""
        lineage = draft.get(LINEAGE, {"files": {}, "rounding": {}})
        files = changed_keys(lineage["files"], _hashes(self._project, lineage["files"]))
        return len(files) + sum(self._params.get(k) != v for k, v in lineage["rounding"].items())
