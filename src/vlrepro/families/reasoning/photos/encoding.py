"""Stores both encoders, and what they make of every picture and sentence."""

from dataclasses import asdict

import numpy as np

from vlrepro.data.hub import find_pretrained
from vlrepro.data.sentence_encoder import SentenceEncoder
from vlrepro.data.settings import SPLITS
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say
from vlrepro.families.reasoning.encoding import write_features
from vlrepro.families.reasoning.layout import IMAGE_ENCODER
from vlrepro.families.reasoning.photos.model import PictureEncoder
from vlrepro.families.reasoning.photos.overlaps import Words
from vlrepro.families.reasoning.photos.prompts import KEYS, TEXT_ENCODER, VECTORS, WORDS
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.questions import as_text
from vlrepro.io.files import seal, write_manifest
from vlrepro.io.layout import ENCODED, MODELS, PREPARED


def _sentences(split: QuestionSplit) -> set[str]:
    questions = (split[row].question for row in range(len(split)))
    return {as_text(s, q.names) for q in questions for s in (q.question, *q.answers, *q.rationales)}


def encode(params: Params) -> dict[str, int]:
    device, settings = claim_device(), params.image_encoder
    splits = [QuestionSplit(PREPARED, name) for name in SPLITS]
    sentences = SentenceEncoder.named(params.text_encoder.model, "text_encoder.model", device)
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
    seal(ENCODED, {"image_encoder": source.label, "text_encoder": sentences.source.label})
    if cut := sum(map(sentences.is_cut, texts)):
        say(f"Warning: {cut} sentences are longer than the text encoder reads, and were cut.")
    return {"sentences": len(texts), "cut": cut}
