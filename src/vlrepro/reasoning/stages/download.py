"""Draws the generated scenes into `data/raw`. Your own files are read where they lie."""

from vlrepro.data.generated import generated_folder
from vlrepro.data.scenes import credit
from vlrepro.data.settings import SCENES
from vlrepro.params import read_params
from vlrepro.reasoning.scenes import write_scenes
from vlrepro.reasoning.settings import FAMILY, Params
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    origin = credit() if params.data.source == SCENES else None
    with track(FAMILY, "download", params, "data", "scenes"), generated_folder(origin) as folder:
        if origin:
            write_scenes(folder, params.scenes, params.data.split_seed)


if __name__ == "__main__":
    run_stage(main)
