"""Trains the encoder and the decoder."""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.prepared import Images, PreparedSplit
from vlrepro.data.settings import SPLITS
from vlrepro.engine.fit import Job
from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.errors import UserError
from vlrepro.families.autoencoder.network import build_autoencoder
from vlrepro.families.autoencoder.preview import draw_preview
from vlrepro.families.autoencoder.settings import Params
from vlrepro.families.autoencoder.task import ReconstructionTask, has_colour
from vlrepro.io.layout import PREPARED
from vlrepro.pipeline.monitor import Preview
from vlrepro.pipeline.training import Training

_PREVIEWS, _PREVIEWED = 8, 12


@dataclass(frozen=True)
class _Dataset:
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


def training(params: Params, device: torch.device) -> Training:
    data, splits = params.data, {name: PreparedSplit(PREPARED, name).pixels for name in SPLITS}
    if params.network.channels == 1:
        _require_grey(splits)
    shown = splits["valid"] if len(splits["valid"]) else splits["train"]
    real = shown.take(permutation(len(shown), "previews")[:_PREVIEWED])
    interval = -(-params.train.total_steps(len(splits["train"])) // _PREVIEWS)
    config = {
        "settings": asdict(params.network),
        "corruption": asdict(params.corruption),
        "image_size": data.image_size,
        "fit": data.fit,
        "background": data.background_rgb,
    }
    model = build_autoencoder(params.network, data.image_size)
    task = ReconstructionTask(params.network, params.corruption)
    datasets = _Dataset(splits["train"]), _Dataset(splits["valid"])
    job = Job(model, task, *datasets, params.train, params.seed)
    return Training(job, config, Preview(interval, partial(draw_preview, real)))
