"""Beside a run's checkpoints lies a draft: all of a model but the weights that they hold."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vlrepro.io.files import hash_value, replacing_folder, write_manifest
from vlrepro.io.provenance import deciding_versions
from vlrepro.pipeline.family import Call, P, Stage, overlap
from vlrepro.pipeline.fingerprints import Fingerprints
from vlrepro.pipeline.lineage import LINEAGE, lineage_of
from vlrepro.pipeline.parts import (
    CONFIG,
    FILES,
    MADE_WITH,
    hash_parts,
    in_model,
    parts_made_by,
    share_files,
)
from vlrepro.pipeline.stock import EDITS, carry_code, edited

AFFECTS_RESULTS = False


class Draft:
    def __init__(self, call: Call[P], fingerprints: Fingerprints) -> None:
        self._call, self._fingerprints = call, fingerprints
        stages = fingerprints.stages
        self._networks = [stage for stage in stages if stage.network]
        feeding = (stage for stage in stages if overlap(stage.outs, call.stage.deps))
        self._files = hash_parts(parts_made_by(feeding))

    def bonds(self, stage: Stage) -> dict[str, Any]:
        """For its network's config.json: what that fits, of frozen parts and of edited code."""
        read, trained = in_model(stage.deps), parts_made_by(self._networks)
        frozen = {
            name: digest
            for name, digest in self._files.items()
            if overlap([name], read) and not overlap([name], trained)
        }
        hashes = self._fingerprints.inputs(stage)[0].hashes
        code = dict(sorted(hashes.items() & self._fingerprints.predicting().hashes.items()))
        edits = edited(self._fingerprints.source, code) and hash_value(code)[:16]
        return {key: bond for key, bond in {MADE_WITH: frozen, EDITS: edits}.items() if bond}

    def write(self, place: Path, save_part: Callable[[Path], None]) -> None:
        call, prints = self._call, self._fingerprints
        (network,) = parts_made_by([call.stage])
        code = prints.predicting()
        with replacing_folder(place) as folder:
            share_files(self._files, folder)
            save_part(folder / network)
            config: Mapping[str, Any] = {
                **call.family.identity,
                "network": network,
                "networks": {parts_made_by([s])[0]: self.bonds(s) for s in self._networks},
                "params": asdict(call.params),  # type: ignore[call-overload]
                "packages": deciding_versions(code.packages),
                LINEAGE: lineage_of(call.stage, prints),
                FILES: self._files,
                **carry_code(prints.source, code.hashes, folder),
            }
            write_manifest(folder / CONFIG, config)
