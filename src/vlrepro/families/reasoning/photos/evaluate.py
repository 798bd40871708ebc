"""`evaluate` for the matcher. The scores are in `../evaluate.py`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vlrepro.engine.device import claim_device
from vlrepro.families.reasoning.evaluate import evaluate_model
from vlrepro.families.reasoning.photos.predictor import StoredVectorsModel
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.io.layout import MODELS
from vlrepro.pipeline.evaluating import SaveConfig, Scores


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    """Score the trained matcher. The regression baseline gets the same sentence vectors."""
    model = StoredVectorsModel(MODELS, claim_device())

    def sentences(texts: Sequence[str]) -> Tensor:
        return torch.tensor(model.sentence_vectors(texts)).float()

    return evaluate_model(params, save_config, model, sentences)
