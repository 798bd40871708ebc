"""Keeps a project's model through an upgrade, and reuses its weights in place of training.

After an upgrade every stage reruns, since its code has changed. `upgrade` first copies the model to
`work/vlrepro-VERSION`, with a note of the networks that the new version would train in the same way
and of the data that each was trained on. A training stage takes its network from there if the
params are unchanged, the code is unedited, and its data has come out the same.
"""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from vlrepro.config.migrations import MIGRATIONS
from vlrepro.config.params import read_yaml, validate
from vlrepro.config.schema import changed_keys
from vlrepro.errors import listed
from vlrepro.io.files import (
    hash_file,
    read_manifest,
    replacing_folder,
    share_file,
    write_manifest,
    write_text,
)
from vlrepro.io.layout import LINKS, MODELS, PREPARED, REPORTS
from vlrepro.io.provenance import is_verifying, work_folder
from vlrepro.pipeline.dvc_yaml import dependencies_of
from vlrepro.pipeline.family import Stage, value_at, with_upstream
from vlrepro.pipeline.fingerprints import Fingerprints, is_local
from vlrepro.pipeline.model_store import CONFIG, UNEDITED_HASHES, edited, read_network
from vlrepro.pipeline.record import dvc_hash

_FOLDER_PREFIX, _NOTE, _PARAMS = "vlrepro-", "reusable.json", "params.yaml"
# These reach the weights only through the data, which is compared itself. So a user who sets one to
# get the earlier data back also gets the earlier weights.
_DATA_ONLY_KEYS = "data.split_by", "data.encoding", "data.max_rejected_share", "data.max_cut_share"


def keep_earlier_model(project: Path, version: str, params: str, note: Mapping[str, Any]) -> Path:
    """Copy a project's model and reports aside, with the `note` that `reusable_note` made."""
    place = project / "work" / f"{_FOLDER_PREFIX}{version}"
    with replacing_folder(place) as folder:
        for path in (*(project / MODELS).rglob("*"), *(project / REPORTS).rglob("*")):
            if path.is_file():
                share_file(path, folder / path.relative_to(project))
        write_text(folder / _PARAMS, params)
        write_manifest(folder / _NOTE, note)
    return place


def reusable_note(
    project: Path, new_library: str, inputs: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """Note the stages whose weights can be reused, with the content of what each was trained on.

    `inputs` has, by stage, the hash in dvc.lock of each dependency but the source. `new_library`
    is the hash of the new version's record of its unedited code.
    """
    stages = {
        stage: {
            "links": {path: md5 for path, md5 in paths.items() if Path(path).parent == LINKS},
            "files": _hash_contents(project, paths),
        }
        for stage, paths in inputs.items()
    }
    return {"library": new_library, "stages": stages}


def _hash_contents(project: Path, inputs: Iterable[str]) -> dict[str, str]:
    """Hash the files of a stage's inputs, but for those that training does not read.

    Manifests and configs are left out, since new versions add to them. What they say follows from
    the other files and the params.
    """
    unread = ["*/manifest.json", f"{MODELS}/*/{CONFIG}", "*/.*"]
    unread += [pattern for migration in MIGRATIONS for pattern in migration.not_trained_on]
    hashes = {}
    for top in (project / name for name in inputs if Path(name).parent != LINKS):
        for path in filter(Path.is_file, [top, *sorted(top.rglob("*"))]):
            name = path.relative_to(project).as_posix()
            if not any(fnmatch(name, pattern) for pattern in unread):
                hashes[name] = hash_file(path)
    return hashes


@dataclass(frozen=True)
class EarlierWeights:
    """A network that an earlier version trained, just as `stage` would now."""

    stage: Stage
    folder: Path  # a copy of that version's models/ and reports/

    @property
    def version(self) -> str:
        return self.folder.name.removeprefix(_FOLDER_PREFIX)

    @property
    def step(self) -> int:
        part = Path(self.stage.outs[0]).relative_to(MODELS)
        return read_network(str(part), self.folder / MODELS)["step"]

    def restore(self) -> None:
        """Write the weights and the loss curves as the stage's outputs."""
        network, curves = map(Path, self.stage.outs)
        network.mkdir(parents=True, exist_ok=True)
        for path in (self.folder / network).glob("*.safetensors"):
            shutil.copyfile(path, network / path.name)
        curves.mkdir(parents=True, exist_ok=True)
        for path in (self.folder / curves).glob("*.csv"):
            shutil.copyfile(path, curves / path.name)


def find_earlier_weights(stage: Stage, fingerprints: Fingerprints) -> EarlierWeights | None:
    """Find weights that an upgrade kept for a training stage. Say so if its data has changed."""
    record = fingerprints.source.root / UNEDITED_HASHES
    if is_verifying() or not record.is_file():
        return None
    for path in sorted(work_folder().glob(f"{_FOLDER_PREFIX}*/{_NOTE}")):
        note, kept = read_manifest(path, "Delete it."), EarlierWeights(stage, path.parent)
        if note["library"] != hash_file(record) or stage.name not in note["stages"]:
            continue
        if not _has_same_params_and_code(stage, fingerprints, kept.folder / _PARAMS):
            continue
        if not (changed := _changed_inputs(stage, fingerprints, note["stages"][stage.name])):
            return kept
        _say_data_changed(kept, changed)
    return None


def _has_same_params_and_code(stage: Stage, fingerprints: Fingerprints, kept_params: Path) -> bool:
    then = validate(fingerprints.family.params_type, read_yaml(kept_params), str(kept_params))
    earlier = replace(fingerprints, params=then)
    for each in with_upstream(stage, fingerprints.stages):
        code, values = fingerprints.inputs(each)
        if edited(fingerprints.source, code.hashes) or each not in earlier.stages:
            return False
        if set(changed_keys(earlier.inputs(each)[1], values)) - set(_DATA_ONLY_KEYS):
            return False
    return True


def _changed_inputs(
    stage: Stage, fingerprints: Fingerprints, noted: Mapping[str, Any]
) -> list[str]:
    changed = changed_keys(noted["files"], _hash_contents(Path(), dependencies_of(stage)))
    for key in stage.weights:  # such as the model that it starts from
        link = LINKS / key
        local = is_local(value_at(fingerprints.params, key))
        if local and noted["links"].get(str(link)) != dvc_hash(link):
            changed.append(str(link))
    return changed


def _say_data_changed(kept: EarlierWeights, changed: Sequence[str]) -> None:
    message = (
        f"{kept.stage.name} trains afresh, since the weights of vlrepro {kept.version} were "
        f"trained on another {listed(changed, 3)}."
    )
    if any(Path(name).is_relative_to(PREPARED) for name in changed):
        message += " A split may have moved, so they may have seen items that are now held out."
    from vlrepro.engine.distributed import announce  # torch, which `upgrade` does without

    announce(f"{message} The earlier model stays usable in {kept.folder / MODELS}.")
