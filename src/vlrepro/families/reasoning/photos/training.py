"""Trains the matcher or, as `text_only`, the baseline that sees no image."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.data.shards import ShardedArray
from vlrepro.engine.device import send
from vlrepro.engine.fit import Job
from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.reasoning.examples import LabelledDataset, stored_regions
from vlrepro.families.reasoning.layout import TEXT_ONLY
from vlrepro.families.reasoning.photos.network import SHARPNESS, Matcher, Sizes, as_customised
from vlrepro.families.reasoning.photos.prompts import Prompter, StoredVectors
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.questions import as_text
from vlrepro.families.reasoning.task import STEPS, ChoiceTask
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pipeline.training import Training

_SAMPLED, _RIVALS = 4096, 256  # questions; and as how many wrong answers theirs count
_SHARES = {"answer": 1.0, "rationale": 0.5}


@dataclass(frozen=True)
class MatchingTask(ChoiceTask):
    """A picture must also prefer its right texts to many other pictures' answers."""

    weight: float
    rivals: Tensor  # (N, sentence width)

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        loss, network = super().loss(model, batch, rng), cast(Matcher, model)
        if "regions" not in batch:
            return loss
        seen = F.embedding(batch["answer.region"], network.appearances(batch["regions"]))
        others = SHARPNESS * (seen @ network.centred(send(self.rivals, seen.device)).T).float()
        against, term = (
            others.logsumexp(1) + math.log(_RIVALS / len(self.rivals)),
            seen.new_zeros(()),
        )
        for step, labels in zip(STEPS, batch["labels"].T, strict=True):
            texts = network.centred(batch[f"{step}.candidates"])
            is_right = labels[:, None] == torch.arange(texts.shape[1], device=labels.device)
            own = SHARPNESS * ((texts * seen[:, None]).sum(2) * is_right).sum(1)
            term = term + _SHARES[step] * (F.softplus(against - own) * (labels >= 0)).sum()
        parts = {**loss.parts, "contrastive_loss": term}
        return replace(loss, total=loss.total + self.weight * term, parts=parts)


def training(params: Params, device: torch.device, part: str) -> Training:
    splits, sees = [QuestionSplit(PREPARED, name) for name in ("train", "valid")], part != TEXT_ONLY
    sampled = [splits[0][row] for row in permutation(len(splits[0]), "rivals")[:_SAMPLED]]
    vectors, texts = StoredVectors(ENCODED), []
    for asked, *_ in sampled:
        texts.append(as_text(asked.answers[asked.answer_label or 0], asked.names))
    answers = torch.from_numpy(vectors(texts)).float()
    regions = np.array([example.first_region for example in sampled])
    features = torch.from_numpy(ShardedArray(ENCODED, "train-features").take(regions)).float()
    sizes = Sizes(answers.shape[1], features.shape[1] if sees else None)
    model = Matcher(params.network, sizes)
    model.sentence_mean.copy_(answers.mean(0))
    if sees:
        deviation = features.std(0, correction=0).clamp(min=0.01)
        model.feature_statistics.copy_(torch.stack([features.mean(0), deviation]))
    prompter: Any = Prompter(MODELS, vectors)
    train, valid = (
        LabelledDataset(split, prompter, stored_regions(split, ENCODED, True) if sees else None)
        for split in splits
    )
    task = MatchingTask("softmax", params.network.contrastive_weight, answers)
    config = {"settings": asdict(params.network), "sizes": asdict(sizes), "tuned": False}
    config |= {key: splits[0].about[key] for key in ("image_size", "fit")}
    return Training(
        Job(as_customised(model), task, train, valid, params.train, params.seed), config
    )
