"""Draws the generated scenes into `data/raw`. Your own files are read where they lie."""

import shutil

from vlrepro.data.scenes import credit
from vlrepro.data.settings import SCENES
from vlrepro.errors import UserError
from vlrepro.files import write_manifest
from vlrepro.params import read_params
from vlrepro.reasoning.scenes import write_scenes
from vlrepro.reasoning.settings import FAMILY, Params
from vlrepro.reasoning.stages import GENERATED
from vlrepro.stages import RAW
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params, manifest = read_params(Params), RAW / "manifest.json"
    with track(FAMILY, "download", params, "data", "scenes"):
        if others := sorted(set(RAW.glob("[!.]*")) - {manifest, GENERATED}):
            raise UserError(
                f"{others[0]} lies in {RAW}, which the download stage writes. Move your files to "
                "another folder, such as data/vcr, and name that in data.source."
            )
        manifest.unlink(missing_ok=True)
        if GENERATED.exists():
            shutil.rmtree(GENERATED)
        if is_generated := params.data.source == SCENES:
            write_scenes(GENERATED, params.scenes, params.data.split_seed)
        write_manifest(manifest, {"credit": credit() if is_generated else None})


if __name__ == "__main__":
    run_stage(main)
