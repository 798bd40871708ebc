"""The stages without their data, for estimates of memory."""

from functools import partial

import torch

from vlrepro.engine.memory import Workload, halvings
from vlrepro.engine.task import Batch
from vlrepro.families.reasoning.photos.network import Matcher, Sizes, as_customised
from vlrepro.families.reasoning.photos.overlaps import FEATURES
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.families.reasoning.questions import MOST_CHOICES
from vlrepro.families.reasoning.task import STEPS, ChoiceTask
from vlrepro.pretrained import weightless

AFFECTS_RESULTS = False
_SIZES = Sizes(1024, 4096)  # as of large encoders, since the matcher is small even so


def encode(params: Params, processes: int) -> Workload:
    network, tokens = weightless.image_encoder(params.image_encoder.model, params.data.image_size)
    count = params.image_encoder.batch_size
    savings = {"image_encoder.batch_size": halvings(count)}
    return Workload(frozen=[network], passes=[partial(tokens, count)], savings=savings)


def train(params: Params, processes: int, part: str = "") -> Workload:
    def batch(count: int) -> Batch:
        prompts = {
            "query": torch.empty(count, 2, _SIZES.sentence),
            "is_rationale": torch.empty(count, dtype=torch.bool),
            "candidates": torch.empty(count, MOST_CHOICES, _SIZES.sentence),
            "overlaps": torch.empty(count, MOST_CHOICES, FEATURES),
            "is_choice": torch.empty(count, MOST_CHOICES, dtype=torch.bool),
            "region": torch.empty(count, dtype=torch.long),
        }
        named = {f"{step}.{name}": each for step in STEPS for name, each in prompts.items()}
        labels = torch.empty(count, 2, dtype=torch.long)
        return {**named, "labels": labels, "regions": torch.empty(count, _SIZES.appearance or 0)}

    model = as_customised(Matcher(params.network, _SIZES))
    return Workload(model=model, task=ChoiceTask("softmax"), batch=batch)
