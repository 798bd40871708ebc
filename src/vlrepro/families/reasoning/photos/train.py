"""Trains the matcher or, as `text_only`, the baseline that sees no image."""

from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from vlrepro.engine.fit import Job
from vlrepro.engine.memory import Workload
from vlrepro.engine.randomness import permutation
from vlrepro.families.reasoning.data import LabelledDataset
from vlrepro.families.reasoning.model import TEXT_ONLY
from vlrepro.families.reasoning.photos.network import (
    OVERLAP_FEATURES,
    Matcher,
    Sizes,
    build_network,
)
from vlrepro.families.reasoning.photos.prompts import Prompt, Prompter, StoredVectors, pack
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.families.reasoning.photos.task import MatchingTask
from vlrepro.families.reasoning.prepared import QuestionSplit, stored_regions
from vlrepro.families.reasoning.prompts import placeholder_batch
from vlrepro.families.reasoning.questions import MOST_CHOICES, right_answer
from vlrepro.families.reasoning.task import ChoiceTask
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pipeline.training import Training

_SAMPLED_QUESTIONS = 4096  # they give the inputs' statistics, and the contrastive negatives


def training(params: Params, device: torch.device, part: str) -> Training:
    """Set up the training of the model's `part`, which is `network` or `text_only`."""
    sees_images = part != TEXT_ONLY
    train, valid = QuestionSplit(PREPARED, "train"), QuestionSplit(PREPARED, "valid")
    vectors = StoredVectors(ENCODED)
    answers, features = _sample_inputs(train, vectors)

    def set_statistics(network: Matcher) -> None:
        network.sentence_mean.copy_(answers.mean(0))
        if sees_images:
            deviation = features.std(0, correction=0).clamp(min=0.01)
            network.feature_statistics.copy_(torch.stack([features.mean(0), deviation]))

    sizes = Sizes(answers.shape[1], features.shape[1] if sees_images else None)
    network = build_network(params.network, sizes, set_statistics)
    prompter = Prompter(MODELS, vectors)

    def dataset(split: QuestionSplit) -> LabelledDataset:
        regions = stored_regions(split, ENCODED, is_frozen=True) if sees_images else None
        return LabelledDataset(split, prompter, regions)

    task = MatchingTask("softmax", params.network.contrastive_weight, negatives=answers)
    job = Job(network, task, dataset(train), dataset(valid), params.train, params.seed)
    config = {
        "settings": asdict(params.network),
        "sizes": asdict(sizes),
        "tuned": False,
        "image_size": train.about["image_size"],
        "fit": train.about["fit"],
    }
    return Training(job, config)


def _sample_inputs(train: QuestionSplit, vectors: StoredVectors) -> tuple[Tensor, Tensor]:
    """Return the right answers' vectors and the images' features of some training questions."""
    examples = [train[row] for row in permutation(len(train), "rivals")[:_SAMPLED_QUESTIONS]]
    answers = vectors([right_answer(example.question) for example in examples])
    regions = np.array([example.first_region for example in examples])
    features = stored_regions(train, ENCODED, is_frozen=True)(regions)
    return torch.from_numpy(answers).float(), torch.from_numpy(features).float()


def workload(params: Params, processes: int, part: str) -> Workload:
    """Describe training for the estimate of memory.

    The matcher is small whatever its encoders, so this takes large ones, and the most choices.
    """
    sentence, appearance = 1024, 4096
    prompt = Prompt(
        query=np.zeros((2, sentence)),
        candidates=np.zeros((MOST_CHOICES, sentence)),
        overlaps=np.zeros((MOST_CHOICES, OVERLAP_FEATURES)),
        regions=[0],
        is_cut=False,
        has_dropped_tags=False,
    )

    def batch(count: int) -> dict[str, Tensor]:
        return placeholder_batch(prompt, pack, count) | {"regions": torch.empty(count, appearance)}

    network = build_network(params.network, Sizes(sentence, appearance))
    return Workload(model=network, task=ChoiceTask("softmax"), batch=batch)
