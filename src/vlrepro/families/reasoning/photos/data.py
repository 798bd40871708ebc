"""`encode`: the frozen encoders, and their outputs for every image and sentence of the data."""

from collections import Counter
from collections.abc import Collection
from functools import lru_cache, partial
from typing import Any

import numpy as np

from vlrepro.data.settings import SPLITS
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.memory import Workload, halvings
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.sharing import load_in_each_process
from vlrepro.families.reasoning.data import tally_cuts, write_features
from vlrepro.families.reasoning.model import IMAGE_ENCODER
from vlrepro.families.reasoning.photos.prompts import (
    KEYS,
    TEXT_ENCODER,
    TEXT_LIMIT,
    VECTORS,
    WORDS,
    pooled_features,
    texts_of,
)
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.questions import Question
from vlrepro.io.files import write_folder_manifest, write_manifest
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.metrics.captions import words_of
from vlrepro.pretrained import weightless
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.image_encoders import ImageEncoder
from vlrepro.pretrained.text_encoders import SentenceEncoder


def encode(params: Params) -> dict[str, int]:
    """Store both encoders, their features and vectors, and the training words' counts."""
    device, settings = claim_device(), params.image_encoder
    splits = {name: QuestionSplit(PREPARED, name) for name in SPLITS}
    text_encoder = SentenceEncoder.named(params.text_encoder.model, "text_encoder.model", device)
    tallies = _tally_long_texts(splits["train"], text_encoder, params.data.max_cut_share)
    text_encoder.save(MODELS / TEXT_ENCODER, params.text_encoder.copy_weights)
    ENCODED.mkdir(parents=True, exist_ok=True)

    with memory_advice(f"Lower image_encoder.batch_size (now {settings.batch_size})."):
        source = find_pretrained(settings.model, "params.yaml: image_encoder.model")
        side = splits["train"].about["image_size"]
        image_encoder = load_in_each_process(ImageEncoder, source, side, device)
        image_encoder.save(MODELS / IMAGE_ENCODER, settings.copy_weights)
        for split in splits.values():
            write_features(split, partial(pooled_features, image_encoder), settings.batch_size)

    texts = {name: _distinct_texts(split) for name, split in splits.items()}
    write_manifest(MODELS / WORDS / "config.json", _count_words(texts["train"]))
    all_texts = set[str]().union(*texts.values())
    _write_vectors(all_texts, text_encoder)
    encoders = {"image_encoder": source.label, "text_encoder": text_encoder.source.label}
    write_folder_manifest(ENCODED, {**encoders, "tallies": tallies})
    return {"sentences": len(all_texts), "cut": tallies["cut"][0]}


def _tally_long_texts(
    train: QuestionSplit, encoder: SentenceEncoder, most_share: float
) -> dict[str, list[int]]:
    is_too_long = lru_cache(2**17)(encoder.is_cut)

    def is_cut(question: Question) -> bool:
        return any(map(is_too_long, texts_of(question)))

    return tally_cuts(train, is_cut, most_share, TEXT_LIMIT, "Shorten their sentences")


def _distinct_texts(split: QuestionSplit) -> set[str]:
    return {text for example in split for text in texts_of(example.question)}


def _count_words(texts: Collection[str]) -> dict[str, Any]:
    """Count the texts, and those that have each word, for `WordOverlaps`."""
    counts = Counter(word for text in texts for word in set(words_of(text)))
    return {"texts": len(texts), "counts": dict(sorted(counts.items()))}


def _write_vectors(texts: Collection[str], encoder: SentenceEncoder) -> None:
    """Write what `StoredVectors` reads."""
    in_order = sorted(texts, key=derive_seed)
    np.save(ENCODED / KEYS, np.array([derive_seed(text) for text in in_order]))
    np.save(ENCODED / VECTORS, encoder.encode_all(in_order, "Encoding sentences").half().numpy())


def workload(params: Params, processes: int) -> Workload:
    """Describe `encode` for the estimate of memory."""
    network, tokens = weightless.image_encoder(params.image_encoder.model, params.data.image_size)
    count = params.image_encoder.batch_size
    savings = {"image_encoder.batch_size": halvings(count)}
    return Workload(frozen=[network], passes=[partial(tokens, count)], savings=savings)
