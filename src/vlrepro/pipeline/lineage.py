"""The params, code and data that a training run descends from, beside a project's present ones."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from vlrepro.config.params import read_yaml
from vlrepro.config.schema import flatten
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
    return {
        **scope,
        "params": _in_scope(_written_params(Path()), scope),
        "code": {u: sha for each in chain for u, sha in prints.inputs(each)[0].hashes.items()},
        "data": _manifest_hashes(Path(), stage.deps),
    }


def _written_params(project: Path) -> dict[str, Any]:
    path = project / "params.yaml"
    return flatten(read_yaml(path)) if path.is_file() else {}


def _in_scope(params: Mapping[str, Any], scope: Mapping[str, Any]) -> dict[str, Any]:
    def is_under(key: str, sections: Iterable[str]) -> bool:
        return any(within(key, section) for section in sections)

    keys = (key for key in params if is_under(key, scope["sections"]))
    return {key: params[key] for key in keys if not is_under(key, scope["but"])}


def _manifest_hashes(project: Path, folders: Iterable[str]) -> dict[str, str]:
    manifests = {folder: project / folder / "manifest.json" for folder in folders}
    return {folder: hash_file(path) for folder, path in manifests.items() if path.is_file()}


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
        return [*(key for key in then | now if then.get(key) != now.get(key)), *files_of(edited)]

    def has_data_of(self, draft: Mapping[str, Any]) -> bool:
        then = draft.get(LINEAGE, {}).get("data", {})
        return _manifest_hashes(self._project, then) == then
