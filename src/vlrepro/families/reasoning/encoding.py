"""The parts that training does not change: the tokenizer, and a frozen encoder's features."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, normalizers

from vlrepro.data.shards import ShardWriter
from vlrepro.data.tokenization import pretrained_tokenizer, train_bpe
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.prompts import SEPARATOR, START
from vlrepro.families.reasoning.questions import spelt
from vlrepro.families.reasoning.resnet import RegionEncoder
from vlrepro.families.reasoning.settings import TextSettings
from vlrepro.io.progress import in_batches


def _words(train: QuestionSplit) -> Iterator[list[str]]:
    for row in range(len(train)):
        question = train[row].question
        sentences = (question.question, *question.answers, *question.rationales)
        yield [word for sentence in sentences for word, _ in spelt(sentence, question.names)]


def new_tokenizer(settings: TextSettings, train: QuestionSplit) -> Tokenizer:
    if reference := settings.bert or settings.tokenizer:
        key = "bert" if settings.bert else "tokenizer"
        tokenizer = pretrained_tokenizer(reference, f"params.yaml: text.{key}")
    else:
        lowering = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
        tokenizer = train_bpe(_words(train), settings.vocabulary, lowering)
    tokenizer.add_special_tokens([START, SEPARATOR])
    return tokenizer


def write_features(
    folder: Path, split: QuestionSplit, encoder: RegionEncoder, at_once: int
) -> None:
    writer = ShardWriter(folder, f"{split.name}-features")
    for rows in in_batches(range(len(split.regions)), at_once, f"Encoding {split.name} regions"):
        writer.append(encoder.frozen(torch.tensor(split.regions.take(np.array(rows)))).numpy())
    writer.close()
