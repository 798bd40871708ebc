"""The heavy stages with the longest captions that params allow, for estimates of memory."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.memory import Workload, halvings
from vlrepro.families.captioner.network import Sizes, build_decoder
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.task import CaptionTask
from vlrepro.families.captioner.trees import pack, reordered
from vlrepro.pretrained import weightless

AFFECTS_RESULTS = False
_LABELS = 64


def _encoding(params: Params, count: int, key: str | None = None) -> Workload:
    settings = params.image_encoder
    network, tokens = weightless.image_encoder(
        settings.model, params.data.image_size, settings.precision
    )
    halved = {"image_encoder.precision": ["bfloat16"] * (settings.precision == "float32")}
    savings: dict[str, Any] = {**halved, **({key: halvings(count)} if key else {})}
    return Workload(frozen=[network], passes=[partial(tokens, count)], savings=savings)


def encode(params: Params, processes: int) -> Workload:
    count = params.image_encoder.batch_size if params.image_encoder.precompute else 1
    return _encoding(params, count, "image_encoder.batch_size")


def train(params: Params, processes: int) -> Workload:
    text, encoding = params.text, _encoding(params, micro_batch_size(params.train, processes))
    _, *shape = encoding.passes[0]().shape  # type: ignore[attr-defined]
    config = text.tokenizer and weightless.config_of(text.tokenizer).get_text_config()
    vocabulary = config.vocab_size if config else text.vocabulary
    decoder = build_decoder(params.decoder, Sizes(vocabulary, _LABELS, text.max_pieces, *shape))
    tree = reordered(np.zeros((text.max_pieces, 3), dtype=np.int32), "sequential", labels=False)

    def batch(count: int) -> dict[str, Tensor]:
        captions = pack([[tree] * params.decoder.captions_per_example] * count)
        if params.decoder.writes:
            captions["is_last"] = captions["real"] < 0
        features = torch.empty(count, 2, *shape, dtype=torch.float16)
        return {"features": features, **{n: t.to(features.device) for n, t in captions.items()}}

    frozen = Workload() if params.image_encoder.precompute else encoding
    return replace(
        frozen,
        model=decoder,
        task=CaptionTask(),
        batch=batch,
        limits={"text.max_pieces": 4, "decoder.captions_per_example": 1},
    )


def evaluate(params: Params, processes: int) -> Workload:
    """The decoder is small beside the encoder."""
    return _encoding(params, params.evaluate.batch_size, "evaluate.batch_size")
