"""Stores both encoders, and what they make of every picture and sentence."""

from dataclasses import asdict
from functools import lru_cache

import numpy as np

from vlrepro.data.settings import SPLITS
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.sharing import everywhere
from vlrepro.families.reasoning.encoding import write_features
from vlrepro.families.reasoning.layout import IMAGE_ENCODER
from vlrepro.families.reasoning.limits import tally_cuts
from vlrepro.families.reasoning.photos.model import Model, PictureEncoder
from vlrepro.families.reasoning.photos.overlaps import Words
from vlrepro.families.reasoning.photos.prompts import KEYS, TEXT_ENCODER, VECTORS, WORDS, texts_of
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.io.files import seal, write_manifest
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.text_encoders import SentenceEncoder


def _sentences(split: QuestionSplit) -> set[str]:
    questions = (split[row].question for row in range(len(split)))
    return {text for question in questions for text in texts_of(question)}


def encode(params: Params) -> dict[str, int]:
    device, settings = claim_device(), params.image_encoder
    splits = [QuestionSplit(PREPARED, name) for name in SPLITS]
    sentences = SentenceEncoder.named(params.text_encoder.model, "text_encoder.model", device)
    is_cut = lru_cache(2**17)(sentences.is_cut)
    tallies = tally_cuts(
        splits[0],
        lambda question: any(map(is_cut, texts_of(question))),
        params.data.max_cut_share,
        Model.text_limit,
        "Shorten their sentences",
    )
    sentences.save(MODELS / TEXT_ENCODER, params.text_encoder.copy_weights)
    ENCODED.mkdir(parents=True, exist_ok=True)
    with memory_advice(f"Lower image_encoder.batch_size (now {settings.batch_size})."):
        source = find_pretrained(settings.model, "params.yaml: image_encoder.model")
        pictures = everywhere(PictureEncoder, source, splits[0].about["image_size"], device)
        pictures.save(MODELS / IMAGE_ENCODER, settings.copy_weights)
        for split in splits:
            write_features(ENCODED, split, pictures, settings.batch_size)
    train, *others = map(_sentences, splits)
    write_manifest(MODELS / WORDS / "config.json", asdict(Words.of(train)))
    texts = sorted(train.union(*others), key=derive_seed)
    np.save(ENCODED / KEYS, np.array([*map(derive_seed, texts)]))
    np.save(ENCODED / VECTORS, sentences.encode_all(texts, "Encoding sentences").half().numpy())
    encoders = {"image_encoder": source.label, "text_encoder": sentences.source.label}
    seal(ENCODED, {**encoders, "tallies": tallies})
    return {"sentences": len(texts), "cut": tallies["cut"][0]}
