"""Decides which of a project's trained networks the new version may reuse, and keeps its model."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vlrepro.config.migrations import Migration
from vlrepro.config.params import plain_yaml, validate
from vlrepro.config.schema import flatten
from vlrepro.errors import UserError
from vlrepro.io.files import hash_value
from vlrepro.io.layout import FINGERPRINTS, LINKS, MODELS
from vlrepro.pipeline.earlier_weights import keep_earlier_model, reusable_note
from vlrepro.pipeline.family import Family, Stage, with_upstream
from vlrepro.pipeline.fingerprints import fingerprint_file
from vlrepro.pipeline.model_store import UNEDITED_HASHES
from vlrepro.pipeline.record import dvc_hash, hashes_of, locked_stages, params_of
from vlrepro.project.upgrade.library import Library, as_text


def hash_code(library: Library) -> str:
    """Hash a library's Python files, by which a release is known."""
    return hash_value({path: as_text(library.files[path]) for path in library.paths.values()})


@dataclass(frozen=True)
class TrainedProject:
    """A project before its upgrade, with the record of its last run."""

    folder: Path
    version: str
    unedited: Library  # as that version wrote it
    params: str  # the text of its params.yaml

    def keep_model(
        self, family: Family | None, migrations: Sequence[Migration], new: Library, new_params: str
    ) -> list[str]:
        """Copy the model aside, if there is one, and return what to tell the user."""
        if not any((self.folder / MODELS).rglob("*.safetensors")):
            return []
        inputs = {}
        if family and self._trains_alike(family, migrations):
            inputs = self._inputs_of_current_networks(family, new_params)
        library = hashlib.sha256(new.files[UNEDITED_HASHES.as_posix()]).hexdigest()
        note = reusable_note(self.folder, library, inputs)
        place = keep_earlier_model(self.folder, self.version, new_params, note)
        kept = f"Your model stays usable in {place.relative_to(self.folder) / MODELS}."
        if not inputs:
            return [
                f"{kept} A training stage that reruns starts afresh, since this version may not "
                "give the same weights. Do not freeze one: a split may move, and the earlier "
                "weights may have seen the new test items."
            ]
        return [
            f"{kept} `dvc repro` prepares the data again, and {', '.join(inputs)} will keep the "
            "earlier weights if it comes out the same and the code is unedited. If a split has "
            "moved, those weights may have seen the new test items: it then says so, and trains "
            "afresh."
        ]

    def _trains_alike(self, family: Family, migrations: Sequence[Migration]) -> bool:
        """Tell whether the new version trains as the old one did. That is known for releases."""
        if not migrations or hash_code(self.unedited) != migrations[0].earlier_release:
            return False
        is_built_in = family.package.startswith("vlrepro.")
        return is_built_in and not any(family.name in each.retrains for each in migrations)

    def _inputs_of_current_networks(self, family: Family, new_params: str) -> dict[str, Any]:
        """Map each training stage whose recorded run is current and unedited to its inputs."""
        try:
            params = validate(family.params_type, plain_yaml(new_params), "params.yaml")
        except UserError:  # the user has added settings
            return {}
        values = flatten(json.loads(json.dumps(asdict(params))))  # type: ignore[call-overload]
        values |= flatten(plain_yaml(self.params))
        locked, stages, found = locked_stages(self.folder), family.expanded(params), {}
        for stage in stages:
            if not (stage.network and stage.name in locked and self._has_weights(stage)):
                continue
            chain = [each.name for each in with_upstream(stage, stages) if each.name in locked]
            entry = locked[stage.name]
            inputs = {p: md5 for p, md5 in hashes_of(entry["deps"]).items() if not _is_code(p)}
            files = {p: md5 for p, md5 in inputs.items() if Path(p).parent != LINKS}
            files |= hashes_of(entry["outs"])
            is_current = all(self._ran_as_now(name, locked[name], values) for name in chain)
            if is_current and all(dvc_hash(self.folder / p) == md5 for p, md5 in files.items()):
                found[stage.name] = inputs
        return found

    def _has_weights(self, stage: Stage) -> bool:
        return any((self.folder / stage.outs[0]).glob("*.safetensors"))

    def _ran_as_now(self, name: str, entry: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
        """Tell whether a stage ran with the present params, and with unedited code."""
        params, deps = params_of(entry), hashes_of(entry.get("deps", []))
        for path, md5 in deps.items():  # version 0.1.0 lists its source files
            if path.startswith("src/") and md5 != self._md5_unedited(path.removeprefix("src/")):
                return False
        if (file := str(fingerprint_file(name))) in deps:
            if dvc_hash(self.folder / file) != deps[file]:
                return False
            fingerprint = json.loads((self.folder / file).read_bytes())
            unedited = json.loads(self.unedited.files[UNEDITED_HASHES.as_posix()])["code"]
            if not fingerprint["code"].items() <= unedited.items():
                return False
            # Its other keys are properties, which follow from these.
            params |= {key: value for key, value in fingerprint["params"].items() if key in values}
        return params.items() <= values.items()

    def _md5_unedited(self, path: str) -> str:
        return hashlib.md5(self.unedited.files.get(path, b""), usedforsecurity=False).hexdigest()


def _is_code(path: str) -> bool:
    return (
        path.startswith("src/") or path == "requirements.txt" or Path(path).parent == FINGERPRINTS
    )
