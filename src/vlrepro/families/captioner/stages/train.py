"""Trains the mapping network and the decoder."""

from collections import defaultdict
from dataclasses import asdict

import numpy as np
import torch

from vlrepro.data.image_features import Features
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.fit import Job
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks.stored import VALIDATION, StoredSet
from vlrepro.families.captioner.encoded import NEGATIVES, Encodings
from vlrepro.families.captioner.examples import TrainingDataset, ValidationDataset
from vlrepro.families.captioner.network import Decoder, Sizes, build_decoder
from vlrepro.families.captioner.reader import vocabulary_hash
from vlrepro.families.captioner.settings import DecoderSettings, Params
from vlrepro.families.captioner.stages import BENCHMARKS, IMAGE_ENCODER, TEXT
from vlrepro.families.captioner.task import CaptionTask
from vlrepro.io.layout import ENCODED, PREPARED
from vlrepro.pipeline.training import Training

_IMAGES_FOR_THE_MEAN = 256


def _validation(encodings: Encodings, settings: DecoderSettings) -> ValidationDataset:
    """The hard negatives if there are any, and otherwise the validation split's captions."""
    negatives = StoredSet(BENCHMARKS / VALIDATION)
    items = defaultdict(list)
    if negatives.items:
        name, pixels = NEGATIVES, negatives.pixels
        numbers = {caption: number for number, caption in enumerate(negatives.captions())}
        for item in negatives.items:
            items[item.images[0]].append([numbers[caption] for caption in item.captions])
    else:
        split = PreparedSplit(PREPARED, "valid")
        name, pixels = "valid", split.pixels
        for caption, image in enumerate(split.image_of_caption().tolist()):
            items[image].append([caption])
    features, trees = encodings.features(name, pixels), encodings.trees(name)
    return ValidationDataset(features, trees, list(items.items()), settings)


def _new_decoder(params: Params, features: Features, images: int) -> Decoder:
    rows = permutation(images, "blank")[:_IMAGES_FOR_THE_MEAN]
    parts = np.array_split(rows, -(-len(rows) // 32))
    blank = torch.stack([features.take(part).float().sum(0) for part in parts]).sum(0) / len(rows)
    text = read_config(TEXT)
    sizes = Sizes(text["pieces"], len(text["labels"]), text["max_pieces"], *blank.shape[1:])
    torch.manual_seed(derive_seed("weights", params.seed))
    decoder = build_decoder(params.decoder, sizes)
    decoder.blank.copy_(blank)
    return decoder


def training(params: Params, device: torch.device) -> Training:
    encodings, split = Encodings(ENCODED, IMAGE_ENCODER, device), PreparedSplit(PREPARED, "train")
    features, settings = encodings.features("train", split.pixels), params.decoder
    train = TrainingDataset(features, encodings.trees("train"), split.caption_counts, settings)
    model = _new_decoder(params, features, len(split))
    if settings.writes and not hasattr(model, "ending"):
        raise UserError(
            "params.yaml: decoder.learns_ends is true, but decoder.custom gives a network that "
            "cannot write captions. Return the Decoder with a part of it replaced, or set "
            "decoder.learns_ends to false."
        )
    config = {
        "settings": asdict(settings),
        "sizes": asdict(model.sizes),
        "vocabulary": vocabulary_hash(TEXT),
    }
    valid = _validation(encodings, settings)
    job = Job(model, CaptionTask(), train, valid, params.train, params.seed)
    return Training(job, config, must_match=("vocabulary",))
