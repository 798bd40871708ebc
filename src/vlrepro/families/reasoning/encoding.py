"""The parts that training does not change: the tokenizer, and a frozen encoder's features."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor

from vlrepro.data.prepared import Images
from vlrepro.data.shards import ShardWriter
from vlrepro.engine.sharing import shared_map
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.prompts import SEPARATOR, START
from vlrepro.families.reasoning.questions import spelt
from vlrepro.families.reasoning.resnet import RegionEncoder
from vlrepro.families.reasoning.settings import ImageEncoderSettings, TextSettings
from vlrepro.io.progress import in_batches
from vlrepro.pretrained.image_encoders import load_timm_weights
from vlrepro.pretrained.tokenization import pretrained_tokenizer, train_bpe


def _words(train: QuestionSplit) -> Iterator[list[str]]:
    for row in range(len(train)):
        question = train[row].question
        yield [word for each in question.sentences for word, _ in spelt(each, question.names)]


def new_tokenizer(settings: TextSettings, train: QuestionSplit) -> Tokenizer:
    if reference := settings.bert or settings.tokenizer:
        key = "bert" if settings.bert else "tokenizer"
        tokenizer = pretrained_tokenizer(reference, f"params.yaml: text.{key}")
    else:
        lowering = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
        tokenizer = train_bpe(_words(train), settings.vocabulary, lowering)
    tokenizer.add_special_tokens([START, SEPARATOR])
    return tokenizer


def new_region_encoder(settings: ImageEncoderSettings) -> tuple[RegionEncoder, str | None]:
    """Also names its weights."""
    torch.manual_seed(0)
    encoder = RegionEncoder(settings.architecture, settings.weights is not None)
    if settings.weights is None:
        return encoder, None
    key, fix = "params.yaml: image_encoder.weights", ", or change image_encoder.architecture"
    name = load_timm_weights(encoder.resnet, settings.architecture, settings.weights, key, fix)
    return encoder, name


def stored_encoder(folder: Path, device: torch.device) -> RegionEncoder:
    return RegionEncoder.load(folder).to(device)


class Frozen(Protocol):
    def frozen(self, pixels: Tensor) -> Tensor: ...


def _features(encoder: Frozen, regions: Images, rows: Sequence[int]) -> np.ndarray:
    return encoder.frozen(torch.tensor(regions.take(np.array(rows)))).numpy()


def write_features(folder: Path, split: QuestionSplit, encoder: Frozen, at_once: int) -> None:
    writer = ShardWriter(folder, f"{split.name}-features")
    batches = in_batches(range(len(split.regions)), at_once, f"Encoding {split.name} regions")
    for features in shared_map(partial(_features, encoder, split.regions), batches):
        writer.append(features)
    writer.close()
