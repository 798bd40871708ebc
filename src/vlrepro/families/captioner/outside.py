"""Other people's models from transformers, which score a benchmark's items."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlrepro.families.captioner.benchmarks.measures import Scores
from vlrepro.families.captioner.benchmarks.stored import StoredSet
from vlrepro.io.progress import in_batches
from vlrepro.pretrained.describer import Describer
from vlrepro.pretrained.features import DualEncoder
from vlrepro.pretrained.frozen import loading
from vlrepro.pretrained.hub import find_pretrained

_KEY, _AT_ONCE = "params.yaml: comparisons.models", 16


def cosines(stored: StoredSet, pictures: Tensor, texts: Tensor) -> Scores:
    """Given unit vectors of all its pictures, and of its `captions`."""
    rows = {caption: row for row, caption in enumerate(stored.captions())}
    return [
        (pictures[item.images, None] * texts[[rows[text] for text in item.captions]]).sum(2).numpy()
        for item in stored.items
    ]


def _pictures(stored: StoredSet, rows: Sequence[int]) -> list[Image.Image]:
    return [*map(Image.fromarray, stored.pixels.take(np.array(rows)))]


def _similarities(encoder: DualEncoder, stored: StoredSet) -> Scores:
    title = f"{encoder.label} on {stored.name}"
    pictures = [
        encoder.image_vectors(stored.pixels.take(np.array(rows)))
        for rows in in_batches(range(len(stored.pixels)), _AT_ONCE, f"{title}, pictures")
    ]
    texts = [
        encoder.text_vectors(part)
        for part in in_batches(stored.captions(), _AT_ONCE, f"{title}, captions")
    ]
    return cosines(stored, torch.cat(pictures), torch.cat(texts))


def _likelihoods(describer: Describer, stored: StoredSet) -> Scores:
    return [
        np.array(
            [
                [describer.log_likelihood(picture, caption) for caption in item.captions]
                for picture in _pictures(stored, item.images)
            ]
        )
        for (item,) in in_batches(stored.items, 1, f"{describer.label} on {stored.name}")
    ]


def outside_scorer(reference: str, device: torch.device) -> Callable[[StoredSet], Scores]:
    from transformers import (
        MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING,
        AutoConfig,
    )

    source = find_pretrained(reference, _KEY)
    with loading(source, _KEY):
        config = AutoConfig.from_pretrained(source.folder)
        if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder:
            return partial(_likelihoods, Describer(source, None, device, _KEY))
        if type(config) in MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING:
            return partial(_similarities, DualEncoder(source, _KEY, device))
        raise ValueError("it is neither like CLIP nor a decoder from images and text to text")
