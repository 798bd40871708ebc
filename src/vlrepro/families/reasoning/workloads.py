"""The heavy stages with the longest questions and most objects, for estimates of memory."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from vlrepro.engine.memory import Workload, halvings
from vlrepro.families.reasoning.examples import batch_of
from vlrepro.families.reasoning.layout import TEXT_ONLY
from vlrepro.families.reasoning.network import Reasoner, Sizes, as_customised
from vlrepro.families.reasoning.prompts import Prompt
from vlrepro.families.reasoning.questions import CHOICES
from vlrepro.families.reasoning.resnet import RegionEncoder
from vlrepro.families.reasoning.settings import Params
from vlrepro.families.reasoning.task import STEPS, ChoiceTask, logits_of
from vlrepro.pretrained import weightless

AFFECTS_RESULTS = False
_LIMITS = {"network.max_pieces": 16, "network.max_objects": 1}


def _encoder(params: Params) -> RegionEncoder:
    return RegionEncoder(params.image_encoder.architecture, bool(params.image_encoder.weights))


def _pixels(params: Params, count: int) -> Tensor:
    return torch.empty(count, params.data.image_size, params.data.image_size, 3, dtype=torch.uint8)


def encode(params: Params, processes: int) -> Workload:
    encoder, count = _encoder(params), params.image_encoder.batch_size
    passes = [partial(encoder, _pixels(params, count))] * params.image_encoder.frozen
    savings = {"image_encoder.batch_size": halvings(count)}
    return Workload(frozen=[encoder], passes=passes, savings=savings)


def train(params: Params, processes: int, part: str = "") -> Workload:
    settings, encoder, sees = params.network, _encoder(params), part != TEXT_ONLY
    is_tuned, slots = sees and not params.image_encoder.frozen, settings.max_objects + 1
    reference = params.text.bert or params.text.tokenizer
    config = reference and weightless.config_of(reference).get_text_config()
    sizes = Sizes(
        config.vocab_size if config else params.text.vocabulary, encoder.width if sees else None
    )
    sequences = [[(0, 0, 0)] * settings.max_pieces] * CHOICES
    prompt = Prompt(sequences, [*range(slots)], np.zeros((slots, 4)), False, False)

    def batch(count: int) -> dict[str, Tensor]:
        labels, regions = torch.zeros(count, 2, dtype=torch.long), count * slots
        prompts = batch_of(dict.fromkeys(STEPS, [prompt] * count), None)
        given = _pixels(params, regions) if is_tuned else torch.empty(regions, encoder.width)
        seen = {"regions": given} if sees else {}
        return {"labels": labels, **seen, **{n: t.to(labels.device) for n, t in prompts.items()}}

    model = as_customised(Reasoner(settings, sizes, encoder if is_tuned else None))
    return Workload(model=model, task=ChoiceTask(settings.loss), batch=batch, limits=_LIMITS)


def evaluate(params: Params, processes: int) -> Workload:
    work, count = train(params, processes), params.evaluate.batch_size
    assert work.model is not None
    return Workload(
        frozen=[work.model],
        passes=[lambda: logits_of(work.model, work.batch(count))],
        limits=_LIMITS,
        savings={"evaluate.batch_size": halvings(count)},
    )
