"""Trains the mapping network and the decoder."""

from collections import defaultdict
from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from vlrepro.captioner.benchmarks.stored import VALIDATION, StoredSet
from vlrepro.captioner.encoded import NEGATIVES, Encodings
from vlrepro.captioner.examples import TrainingExamples, ValidationExamples
from vlrepro.captioner.network import Decoder, Sizes
from vlrepro.captioner.reader import vocabulary_hash
from vlrepro.captioner.settings import FAMILY, DecoderSettings, Params
from vlrepro.captioner.stages import BENCHMARKS, DECODER, IMAGE_ENCODER, TEXT
from vlrepro.captioner.task import CaptionTask
from vlrepro.data.image_features import Features
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.engine.weights import read_config
from vlrepro.files import hash_file, hash_value
from vlrepro.params import read_params
from vlrepro.stages import ENCODED, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.training import TrainingStage, train

_IMAGES_FOR_THE_MEAN = 256


def _validation(encodings: Encodings, settings: DecoderSettings) -> ValidationExamples:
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
    return ValidationExamples(features, trees, list(items.items()), settings)


def _new_decoder(params: Params, features: Features, images: int) -> Decoder:
    rows = permutation(images, "blank")[:_IMAGES_FOR_THE_MEAN]
    parts = np.array_split(rows, -(-len(rows) // 32))
    blank = torch.stack([features.take(part).float().sum(0) for part in parts]).sum(0) / len(rows)
    text = read_config(TEXT)
    sizes = Sizes(text["pieces"], len(text["labels"]), text["max_pieces"], *blank.shape[1:])
    torch.manual_seed(derive_seed("weights", params.seed))
    decoder = Decoder(params.decoder, sizes)
    decoder.blank.copy_(blank)
    return decoder


def train_decoder(params: Params) -> None:
    device = claim_device(params.train.deterministic, tf32=False)  # it would reach the scores
    encodings, split = Encodings(ENCODED, IMAGE_ENCODER, device), PreparedSplit(PREPARED, "train")
    features, settings = encodings.features("train", split.pixels), params.decoder
    examples = TrainingExamples(features, encodings.trees("train"), split.caption_counts, settings)
    model, vocabulary = _new_decoder(params, features, len(split)), vocabulary_hash(TEXT)
    folders = (PREPARED, ENCODED, BENCHMARKS / VALIDATION)
    data = {folder.name: hash_file(folder / "manifest.json") for folder in folders}
    encoder = hash_value([hash_file(p) for p in sorted(IMAGE_ENCODER.rglob("*")) if p.is_file()])
    stage = TrainingStage(
        family=FAMILY,
        name="train",
        params=params,
        sections=("decoder", "train"),
        train_key="train",
        data={**data, TEXT.name: vocabulary, IMAGE_ENCODER.name: encoder},
        config={
            "settings": asdict(settings),
            "sizes": asdict(model.sizes),
            "vocabulary": vocabulary,
        },
        model_folder=DECODER,
        curve_folder=REPORTS / "plots" / DECODER.name,
        preview=None,
        must_match=("vocabulary",),
    )
    validation = _validation(encodings, settings)
    train(stage, Job(model, CaptionTask(), examples, validation, params.train, params.seed), device)


def main() -> None:
    in_each_process(partial(train_decoder, read_params(Params)))


if __name__ == "__main__":
    run_stage(main)
