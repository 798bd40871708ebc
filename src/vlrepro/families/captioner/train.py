"""Trains the mapping network and the decoder, on the frozen encoder's features."""

import math
from collections import defaultdict
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.image_features import Features
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.fit import Job
from vlrepro.engine.memory import Workload
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks.sets import BENCHMARKS, VALIDATION, StoredSet
from vlrepro.families.captioner.data import (
    NEGATIVES,
    Encodings,
    TrainingDataset,
    ValidationDataset,
    image_encoder_workload,
    pack_targets,
)
from vlrepro.families.captioner.model import IMAGE_ENCODER, TEXT
from vlrepro.families.captioner.network import Decoder, Sizes, build_decoder
from vlrepro.families.captioner.reader import vocabulary_hash
from vlrepro.families.captioner.settings import DecoderSettings, Params
from vlrepro.families.captioner.task import CaptionTask
from vlrepro.families.captioner.trees import chain_of
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pipeline.training import Training
from vlrepro.pretrained import weightless

_IMAGES_FOR_THE_MEAN, _IMAGES_AT_ONCE = 256, 32
_ESTIMATED_LABELS = 64  # since an estimate does not load the parser


def training(params: Params, device: torch.device) -> Training:
    """Set up the training of the decoder."""
    settings = params.decoder
    encodings = Encodings(ENCODED, MODELS / IMAGE_ENCODER, device)
    split = PreparedSplit(PREPARED, "train")
    features = encodings.features("train", split.pixels)
    model = _new_decoder(params, blank=_mean_features(features, len(split)))
    train = TrainingDataset(features, encodings.trees("train"), split.caption_counts, settings)
    valid = _validation_dataset(encodings, settings)
    job = Job(model, CaptionTask(), train, valid, params.train, params.seed)
    config = {
        "settings": asdict(settings),
        "sizes": asdict(model.sizes),
        "vocabulary": vocabulary_hash(MODELS / TEXT),
    }
    return Training(job, config, must_match=("vocabulary",))


def _mean_features(features: Features, count: int) -> Tensor:
    """Return the mean features (2, P, D) of a sample of the `count` training images."""
    rows = permutation(count, "blank")[:_IMAGES_FOR_THE_MEAN]
    parts = np.array_split(rows, math.ceil(len(rows) / _IMAGES_AT_ONCE))
    return torch.stack([features.take(part).float().sum(0) for part in parts]).sum(0) / len(rows)


def _new_decoder(params: Params, blank: Tensor) -> Decoder:
    text = read_config(MODELS / TEXT)
    sizes = Sizes(text["pieces"], len(text["labels"]), text["max_pieces"], *blank.shape[1:])
    # Loading the encoder may have used the generator, which must not change the first weights.
    torch.manual_seed(derive_seed("weights", params.seed))
    decoder = build_decoder(params.decoder, sizes)
    decoder.blank.copy_(blank)
    if params.decoder.writes and not hasattr(decoder, "ending"):
        raise UserError(
            "params.yaml: decoder.learns_ends is true, but decoder.custom gives a network that "
            "cannot write captions. Return the Decoder with a part of it replaced, or set "
            "decoder.learns_ends to false."
        )
    return decoder


def _validation_dataset(encodings: Encodings, settings: DecoderSettings) -> ValidationDataset:
    """Return the hard negatives if there are any, and otherwise the validation split's captions."""
    negatives = StoredSet(BENCHMARKS / VALIDATION)
    items = defaultdict(list)  # by image
    if negatives.items:
        name, pixels = NEGATIVES, negatives.pixels
        numbers = negatives.caption_numbers()
        for item in negatives.items:
            items[item.images[0]].append([numbers[caption] for caption in item.captions])
    else:
        split = PreparedSplit(PREPARED, "valid")
        name, pixels = "valid", split.pixels
        for caption, image in enumerate(split.image_of_caption().tolist()):
            items[image].append([caption])
    features, trees = encodings.features(name, pixels), encodings.trees(name)
    return ValidationDataset(features, trees, list(items.items()), settings)


def workload(params: Params, processes: int) -> Workload:
    """Describe `training` with the longest captions that params allow, to estimate its memory."""
    text, settings = params.text, params.decoder
    encoding = image_encoder_workload(params, micro_batch_size(params.train, processes))
    _, *feature_shape = encoding.passes[0]().shape  # type: ignore[attr-defined]
    pieces = text.vocabulary
    if text.tokenizer:
        pieces = weightless.config_of(text.tokenizer).get_text_config().vocab_size
    sizes = Sizes(pieces, _ESTIMATED_LABELS, text.max_pieces, *feature_shape)
    captions = [chain_of([0] * text.max_pieces)] * settings.captions_per_example

    def batch(count: int) -> dict[str, Tensor]:
        features = torch.empty(count, 2, *feature_shape, dtype=torch.float16)
        packed = pack_targets([captions] * count, settings)
        return {"features": features} | {n: each.to(features.device) for n, each in packed.items()}

    return replace(
        Workload() if params.image_encoder.precompute else encoding,
        model=build_decoder(settings, sizes),
        task=CaptionTask(),
        batch=batch,
        limits={"text.max_pieces": 4, "decoder.captions_per_example": 1},
    )
