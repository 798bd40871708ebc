"""Trains the encoder and the decoder."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlrepro.autoencoder.coding import NETWORK, Coder, has_colour
from vlrepro.autoencoder.network import Autoencoder
from vlrepro.autoencoder.settings import FAMILY, Params
from vlrepro.autoencoder.task import ReconstructionTask
from vlrepro.data.prepared import Images, PreparedSplit
from vlrepro.data.settings import SPLITS
from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.randomness import Randomness, derive_seed, permutation
from vlrepro.errors import UserError
from vlrepro.figures import grid_sheet
from vlrepro.files import hash_file
from vlrepro.params import read_params
from vlrepro.stages import MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.training import Preview, TrainingStage, train

_PREVIEWS, _PREVIEWED = 8, 12


@dataclass(frozen=True)
class _Examples:
    images: Images

    def __len__(self) -> int:
        return len(self.images)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        return {"pixels": torch.from_numpy(self.images.take(rows))}


def _require_grey(splits: dict[str, Images]) -> None:
    for name, images in splits.items():
        for start in range(0, len(images), 256):
            pixels = images.take(np.arange(start, min(start + 256, len(images))))
            if has_colour(pixels):
                row = start + next(n for n, image in enumerate(pixels) if has_colour(image))
                raise UserError(
                    f"params.yaml: network.channels is 1, but {name} image {row} is in colour; "
                    "`vlrepro export` shows it. Write 3, or convert the images to grey."
                )


def _preview(real: np.ndarray, network: Any) -> Image.Image:
    coder = Coder(network)
    return grid_sheet([("real", real), ("reconstructed", coder.decode(coder.encode(real)))], "")


def train_autoencoder(params: Params) -> None:
    device, data = (
        claim_device(params.train.deterministic, params.train.mixed_precision),
        params.data,
    )
    splits = {name: PreparedSplit(PREPARED, name).pixels for name in SPLITS}
    if params.network.channels == 1:
        _require_grey(splits)
    shown = splits["valid"] if len(splits["valid"]) else splits["train"]
    real = shown.take(permutation(len(shown), "previews")[:_PREVIEWED])
    interval = -(-params.train.total_steps(len(splits["train"])) // _PREVIEWS)
    stage = TrainingStage(
        family=FAMILY,
        name="train",
        params=params,
        sections=("network", "corruption", "train"),
        train_key="train",
        data={PREPARED.name: hash_file(PREPARED / "manifest.json")},
        config={
            "settings": asdict(params.network),
            "corruption": asdict(params.corruption),
            "image_size": data.image_size,
            "fit": data.fit,
            "background": data.background_rgb,
        },
        model_folder=MODELS / NETWORK,
        curve_folder=REPORTS / "plots" / NETWORK,
        preview=Preview(interval, partial(_preview, real)),
    )
    torch.manual_seed(derive_seed("weights", params.seed))
    model = Autoencoder(params.network, data.image_size)
    task = ReconstructionTask(params.network, params.corruption)
    examples = _Examples(splits["train"]), _Examples(splits["valid"])
    train(stage, Job(model, task, *examples, params.train, params.seed), device)


def main() -> None:
    in_each_process(partial(train_autoencoder, read_params(Params)))


if __name__ == "__main__":
    run_stage(main)
