"""`evaluate` for the transformer. The scores are in `../evaluate.py`."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from vlrepro.engine.device import claim_device
from vlrepro.engine.memory import Workload, halvings
from vlrepro.engine.sharing import load_in_each_process
from vlrepro.families.reasoning.baselines import Sentences
from vlrepro.families.reasoning.evaluate import evaluate_model
from vlrepro.families.reasoning.model import NETWORK
from vlrepro.families.reasoning.task import logits_of
from vlrepro.families.reasoning.transformer.predictor import TransformerModel
from vlrepro.families.reasoning.transformer.settings import Params
from vlrepro.families.reasoning.transformer.train import workload as training_workload
from vlrepro.io.layout import MODELS
from vlrepro.pipeline.evaluating import SaveConfig, Scores
from vlrepro.pretrained.text_encoders import SentenceEncoder


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    """Score the trained transformer."""
    model = load_in_each_process(TransformerModel, MODELS, claim_device())
    reference = params.evaluate.sentence_encoder
    sentences = _lazy_sentence_encoder(reference, model.device) if reference else None
    return evaluate_model(params, save_config, model, sentences)


def _lazy_sentence_encoder(reference: str, device: torch.device) -> Sentences:
    """Load the encoder at its first use, so that the model is complete even if that fails."""

    @cache
    def encoder() -> SentenceEncoder:
        return SentenceEncoder.named(reference, "evaluate.sentence_encoder", device)

    def sentences(texts: Sequence[str]) -> Tensor:
        return encoder().encode_all(texts, "The regression's sentences")

    return sentences


def workload(params: Params, processes: int) -> Workload:
    """Describe `evaluate` for the estimate of memory."""
    training, count = training_workload(params, processes, NETWORK), params.evaluate.batch_size
    assert training.model is not None
    return Workload(
        frozen=[training.model],
        passes=[lambda: logits_of(training.model, training.batch(count))],
        limits=training.limits,
        savings={"evaluate.batch_size": halvings(count)},
    )
