"""A sheet of samples during training, for MLflow."""

import numpy as np
from PIL import Image
from torch import nn

from vlrepro.data.encoded import Pairs
from vlrepro.families.text_to_image.sampling import Conditioning, sample, while_training
from vlrepro.families.text_to_image.settings import UNetSettings
from vlrepro.families.text_to_image.task import real_images
from vlrepro.nn.resize import to_pixels
from vlrepro.plotting.figures import Tile, contact_sheet

AFFECTS_RESULTS = False


def draw_preview(unet: UNetSettings, pairs: Pairs, model: nn.Module) -> Image.Image:
    """The same captions and noise each time, so that only the model changes between sheets."""
    preview = unet.preview
    images = np.unique(np.linspace(0, len(pairs) - 1, preview.count).astype(np.int64))
    captions = pairs.prepared.first_caption[images]
    real, small = real_images(pairs.pixels(images), unet)
    sampling = while_training(unet, preview.steps, preview.guidance)
    conditioning = Conditioning(*pairs.encoded.take(captions), images.tolist())
    columns = {
        "input": small,
        "sample": sample(model, unet, conditioning, sampling, small=small),
        "real": real,
    }
    pixels = {name: to_pixels(batch) for name, batch in columns.items() if batch is not None}
    cards = [
        Tile(
            pairs.prepared.caption(caption), [(name, batch[row]) for name, batch in pixels.items()]
        )
        for row, caption in enumerate(captions)
    ]
    return contact_sheet(cards, f"EMA weights, {preview.steps} steps.")
