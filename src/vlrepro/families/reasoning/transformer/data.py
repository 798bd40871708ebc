"""`encode`: the parts that training starts from, and a frozen image encoder's features."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor

from vlrepro.data.settings import SPLITS
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.memory import Workload, halvings
from vlrepro.engine.sharing import load_in_each_process
from vlrepro.engine.weights import WEIGHTS, save_network
from vlrepro.families.reasoning.data import write_features
from vlrepro.families.reasoning.model import IMAGE_ENCODER
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.questions import spell_out
from vlrepro.families.reasoning.transformer.network import RegionEncoder
from vlrepro.families.reasoning.transformer.prompts import SEPARATOR, START, TOKENIZER
from vlrepro.families.reasoning.transformer.settings import (
    ImageEncoderSettings,
    Params,
    TextSettings,
)
from vlrepro.io.files import hash_file, write_folder_manifest, write_text
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pretrained.image_encoders import load_timm_weights
from vlrepro.pretrained.tokenization import pretrained_tokenizer, train_bpe


def encode(params: Params) -> dict[str, Any]:
    """Store the tokenizer and the image encoder and, if that is frozen, every region's features."""
    device, settings = claim_device(), params.image_encoder
    splits = {name: QuestionSplit(PREPARED, name) for name in SPLITS}
    tokenizer = new_tokenizer(params.text, splits["train"])
    write_text(MODELS / TOKENIZER, tokenizer.to_str())
    encoder, label = new_region_encoder(settings)
    config = {"architecture": settings.architecture, "weights": label, "width": encoder.width}
    save_network(MODELS / IMAGE_ENCODER, encoder, config)
    ENCODED.mkdir(parents=True, exist_ok=True)
    if settings.frozen:
        with memory_advice(f"Lower image_encoder.batch_size (now {settings.batch_size})."):
            encoder = load_in_each_process(_stored_encoder, device)
            for split in splits.values():
                write_features(split, encoder.frozen_features, settings.batch_size)
    digest = hash_file(MODELS / IMAGE_ENCODER / WEIGHTS)
    write_folder_manifest(ENCODED, {"encoder": label, "sha256": digest, "frozen": settings.frozen})
    return {"pieces": tokenizer.get_vocab_size()}


def new_tokenizer(settings: TextSettings, train: QuestionSplit) -> Tokenizer:
    """Return a pretrained model's tokenizer, or else learn one from the training questions."""
    if settings.bert:
        tokenizer = pretrained_tokenizer(settings.bert, "params.yaml: text.bert")
    elif settings.tokenizer:
        tokenizer = pretrained_tokenizer(settings.tokenizer, "params.yaml: text.tokenizer")
    else:
        lowering = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
        tokenizer = train_bpe(_words(train), settings.vocabulary, lowering)
    tokenizer.add_special_tokens([START, SEPARATOR])
    return tokenizer


def _words(split: QuestionSplit) -> Iterator[list[str]]:
    for question, _, _ in split:
        yield [word for each in question.sentences for word, _ in spell_out(each, question.names)]


def build_region_encoder(settings: ImageEncoderSettings) -> RegionEncoder:
    """Build the image encoder, without loading any weights."""
    return RegionEncoder(settings.architecture, is_pretrained=settings.weights is not None)


def new_region_encoder(settings: ImageEncoderSettings) -> tuple[RegionEncoder, str | None]:
    """Return the image encoder with its first weights, and their name unless they are random."""
    torch.manual_seed(0)
    encoder = build_region_encoder(settings)
    if settings.weights is None:
        return encoder, None
    key, fix = "params.yaml: image_encoder.weights", ", or change image_encoder.architecture"
    name = load_timm_weights(encoder.resnet, settings.architecture, settings.weights, key, fix)
    return encoder, name


def _stored_encoder(device: torch.device) -> RegionEncoder:
    return RegionEncoder.load(MODELS / IMAGE_ENCODER).to(device)


def workload(params: Params, processes: int) -> Workload:
    """Describe `encode` for the estimate of memory."""
    settings = params.image_encoder
    encoder, passes = build_region_encoder(settings), []
    if settings.frozen:
        passes.append(partial(encoder, placeholder_pixels(params, settings.batch_size)))
    savings = {"image_encoder.batch_size": halvings(settings.batch_size)}
    return Workload(frozen=[encoder], passes=passes, savings=savings)


def placeholder_pixels(params: Params, count: int) -> Tensor:
    """Return a tensor with the shape of `count` regions' pixels, for an estimate."""
    return torch.empty(count, params.data.image_size, params.data.image_size, 3, dtype=torch.uint8)
