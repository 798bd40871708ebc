"""Opens checkpoints as models.

Beside a run's checkpoints lies its draft: all of a model but the weights that they hold, and the
params, code and data that the run descends from. The latter tell which run is a project's current.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from vlrepro.config.migrations import migrated
from vlrepro.config.params import read_yaml
from vlrepro.config.schema import changed_keys, flatten
from vlrepro.errors import UserError, listed, say, suggest
from vlrepro.io.files import hash_file, hash_value, read_manifest, replacing_folder, write_manifest
from vlrepro.io.layout import (
    BEST_CHECKPOINT,
    DRAFT,
    LAST_MODEL,
    MODELS,
    RUN_RECORD,
    checkpoints_in,
    runs_in,
)
from vlrepro.io.provenance import deciding_versions, nearest_dvc_root
from vlrepro.pipeline.code import Source, files_of
from vlrepro.pipeline.family import Call, Family, P, Stage, overlap, with_upstream
from vlrepro.pipeline.fingerprints import Fingerprints, within
from vlrepro.pipeline.model_store import (
    CONFIG,
    EDITS,
    FILES,
    MADE_WITH,
    carry_code,
    edited,
    hash_parts,
    in_model,
    parts_made_by,
    read_network,
    share_files,
)

AFFECTS_RESULTS = False
LINEAGE = "lineage"  # in the config.json of a draft


def lineage_of(stage: Stage, fingerprints: Fingerprints) -> dict[str, Any]:
    """Return the params, code and data of a training stage and of all that lead to it.

    What a stopped run resumes across is left out.
    """
    from vlrepro.engine.workspace import HARMLESS, ROUNDING, VALIDATION  # torch

    chain = with_upstream(stage, fingerprints.stages)
    free = [f"{stage.train_key}.{name}" for name in (*HARMLESS, *ROUNDING, *VALIDATION)]
    scope = {
        "sections": sorted({key for each in chain for key in each.params}),
        "but": [*free, *stage.resumes_across],
    }
    params, rounding = _written_params(Path()), [f"{stage.train_key}.{key}" for key in ROUNDING]
    manifests = (f"{folder}/manifest.json" for folder in stage.deps)
    hashes = [fingerprints.inputs(each)[0].hashes for each in chain]
    requirements = fingerprints.source.root.with_name("requirements.txt")
    return {
        **scope,
        "params": _in_scope(params, scope),
        "code": {name: sha for code in hashes for name, sha in code.items()},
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
        """List the keys and source files in which the run with this `draft` config differs."""
        if (lineage := draft.get(LINEAGE)) is None:  # version 0.2.0 stored only the params
            then = flatten(draft["params"])
            return [key for key, value in self._params.items() if then.get(key, value) != value]
        then, now = lineage["params"], _in_scope(self._params, lineage)
        return [*changed_keys(then, now), *files_of(self._source.changed(lineage["code"]))]

    def lesser_differences(self, draft: Mapping[str, Any]) -> int:
        """Count the differences in data, pins and rounding, which tell like runs apart."""
        lineage = draft.get(LINEAGE, {"files": {}, "rounding": {}})
        files = changed_keys(lineage["files"], _hashes(self._project, lineage["files"]))
        return len(files) + sum(self._params.get(k) != v for k, v in lineage["rounding"].items())


class PartialModel:
    """A model while one of its networks trains. It is written as that run's draft."""

    def __init__(self, call: Call[P], fingerprints: Fingerprints) -> None:
        self._call, self._fingerprints = call, fingerprints
        stages = fingerprints.stages
        self._networks = [stage for stage in stages if stage.network]
        feeding = (stage for stage in stages if overlap(stage.outs, call.stage.deps))
        self._files = hash_parts(parts_made_by(feeding))

    def input_hashes(self, stage: Stage) -> dict[str, Any]:
        """Return the hashes of the frozen parts and the edited code that a stage's network fits."""
        read, trained = in_model(stage.deps), parts_made_by(self._networks)
        frozen = {
            name: digest
            for name, digest in self._files.items()
            if overlap([name], read) and not overlap([name], trained)
        }
        hashes = self._fingerprints.inputs(stage)[0].hashes
        code = dict(sorted(hashes.items() & self._fingerprints.loading().hashes.items()))
        edits = edited(self._fingerprints.source, code) and hash_value(code)[:16]
        return {key: value for key, value in {MADE_WITH: frozen, EDITS: edits}.items() if value}

    def write(self, place: Path, save_part: Callable[[Path], None]) -> None:
        call, fingerprints = self._call, self._fingerprints
        (network,) = parts_made_by([call.stage])
        code = fingerprints.predicting()
        with replacing_folder(place) as folder:
            share_files(self._files, folder)
            save_part(folder / network)
            config: Mapping[str, Any] = {
                **call.family.identity,
                "network": network,
                "networks": {parts_made_by([s])[0]: self.input_hashes(s) for s in self._networks},
                "params": asdict(call.params),  # type: ignore[call-overload]
                "packages": deciding_versions(code.packages),
                LINEAGE: lineage_of(call.stage, fingerprints),
                FILES: self._files,
                **carry_code(fingerprints.source, code.hashes, folder),
            }
            write_manifest(folder / CONFIG, config)


def draft_of(checkpoint: Path) -> Path:
    if not (folder := checkpoint.with_name(DRAFT)).is_dir():
        raise UserError(
            f"{checkpoint} has no folder {DRAFT} beside it, with the rest of its model. Copy its "
            "run's whole folder, or give a models/ folder. Alone, it can serve as train.init_from."
        )
    return folder


def project_of(checkpoint: Path) -> Path:
    return checkpoint.absolute().parent.parent.parent.parent  # above work/STAGE/RUN


def _draft_config(checkpoint: Path) -> dict[str, Any]:
    remedy = "Copy its run's folder again, whole."
    return migrated(read_manifest(draft_of(checkpoint) / CONFIG, remedy))


def _checkpoints_of(run: Path) -> dict[str, Path]:
    """Return a run's checkpoints by what a user calls them: a step, `last` or `best`."""
    kept = {str(step): path for step, path in checkpoints_in(run).items()}
    if kept:
        kept["last"] = [*kept.values()][-1]
    if kept and (run / BEST_CHECKPOINT).is_file():
        kept["best"] = run / BEST_CHECKPOINT
    return kept


def current_runs(project: Path) -> tuple[dict[str, dict[str, Path]], dict[str, str]]:
    """Find each network's run with the project's present params and code.

    Failing that, it is the latest one that was not abandoned. Returns the runs' checkpoints, and
    for a network with only abandoned runs, why they are passed over.
    """
    from vlrepro.engine.workspace import is_abandoned

    present, chosen, passed_over = Present(project), {}, {}
    for stage in sorted(project.glob("work/*/")):
        runs = [run for run in runs_in(stage) if (run / DRAFT).is_dir()]
        runs.sort(key=lambda run: (run / RUN_RECORD).stat().st_mtime_ns, reverse=True)
        drafts = {run: _draft_config(run / RUN_RECORD) for run in runs}
        same = [run for run in runs if not present.differences(drafts[run])]
        same.sort(key=lambda run: present.lesser_differences(drafts[run]))
        usable = same or [run for run in runs if not is_abandoned(run)]
        run = next(iter(usable or runs), None)
        if run is None or not (kept := _checkpoints_of(run)):
            continue
        network = Path(drafts[run]["network"]).name
        if usable:
            chosen[network] = kept
        else:
            passed_over[network] = (
                f"The stopped run of {network} differs from the project in "
                f"{listed(present.differences(drafts[run]), 3)}. To use it all the same, give "
                f"--model {shlex.quote(str(kept['last']))} in place of --checkpoint."
            )
    return chosen, passed_over


def find_checkpoints(project: Path, wishes: Sequence[str]) -> list[Path]:
    """Find checkpoints by [NAME=]STEP. A wish without a name is for all that have that step."""
    (runs, passed_over), found = current_runs(project), dict[str, Path]()
    if not (runs or passed_over):
        raise UserError(
            f"--checkpoint: {project / 'work'} holds none yet. Give the project's folder as "
            "--model, or wait for train.checkpoint_every_steps."
        )
    for wish in sorted(wishes, key=lambda wish: "=" in wish):
        name, _, step = wish.rpartition("=")
        if name and name not in (known := [*runs, *passed_over]):
            raise UserError(
                f"--checkpoint {wish}: {name} has no checkpoint. {suggest(name, known)}"
            )
        step = step.lstrip("0") or step
        hits = {n: kept[step] for n, kept in runs.items() if name in ("", n) and step in kept}
        if not hits and (reasons := [why for n, why in passed_over.items() if name in ("", n)]):
            raise UserError(f"--checkpoint {wish}: no current run has it. {reasons[0]}")
        if not hits:
            offer = listed([f"{n}={step}" for n, kept in runs.items() for step in kept], 30)
            raise UserError(f"--checkpoint {wish} is not kept. Choose from: {offer}.")
        found |= hits
    return list(found.values())


class Assembly:
    """What a family's `assemble` gets. Parts are named by their paths in a model folder."""

    def __init__(self, checkpoints: Sequence[Path], folder: Path) -> None:
        from vlrepro.engine.checkpoints import read_checkpoint
        from vlrepro.engine.weights import save_weights

        self.folder, self.used = folder, list(map(str, checkpoints))
        self._draft = _draft_config(checkpoints[0])
        self._project = project_of(checkpoints[0])
        self.params: dict[str, Any] = self._draft["params"]  # as that run had them
        self.chosen = {_draft_config(path)["network"]: path for path in checkpoints}
        for part, path in self.chosen.items():
            if not self._fits(part, draft_of(path)):
                raise UserError(
                    f"{path} and {checkpoints[0]} were trained with other encoders or code. "
                    "Name only one, as NAME=STEP."
                )
            self._link(draft_of(path), part)
            save_weights(folder / part, read_checkpoint(path)["average"])
        for name in self._draft[FILES]:
            self._link(draft_of(checkpoints[0]), name)

    def _link(self, model: Path, part: str) -> None:
        for path in filter(Path.is_file, [model / part, *(model / part).rglob("*")]):
            if not (link := self.folder / path.relative_to(model)).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.resolve())

    def _fits(self, part: str, model: Path) -> bool:
        with suppress(UserError):
            config = read_network(part, model)
            input_hashes = {key: config[key] for key in (MADE_WITH, EDITS) if key in config}
            return input_hashes == self._draft["networks"].get(part)
        return False

    def borrow(self, part: str) -> bool:
        """Take a network from the project's model, if that has one with the same frozen parts."""
        for model in (self._project / MODELS, self._project / LAST_MODEL):
            if not (self.folder / part).exists() and self._fits(part, model):
                self._link(model, part)
                self.used.append(str((model / part).relative_to(self._project)))
        return (self.folder / part).exists()

    def complete(self, family: Family) -> None:
        for part in [] if family.assemble else self._draft["networks"]:
            self.borrow(part)
        config = family.load(family.assemble)(self) if family.assemble else {}
        names = ("/".join(Path(path).parts[-3:]) for path in self.used)  # they may be published
        digest = hash_value([*map(hash_file, self.chosen.values())])[:12]
        config |= {"is_draft": True, "checkpoints": f"{digest}, from {' and '.join(names)}"}
        write_manifest(self.folder / CONFIG, {**family.identity, **config})
        say(f"Using {' and '.join(self.used)}.")
