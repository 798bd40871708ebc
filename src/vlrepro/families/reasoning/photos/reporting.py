"""The reasoner's last two stages, on the stored vectors."""

import torch

from vlrepro.engine.device import claim_device
from vlrepro.families.reasoning.photos.model import Model
from vlrepro.families.reasoning.photos.prompts import StoredVectors, Vectors
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.families.reasoning.stages import generate as generation
from vlrepro.families.reasoning.stages.evaluate import scores_of
from vlrepro.io.layout import ENCODED, MODELS
from vlrepro.pipeline.evaluating import SaveConfig, Scores


class _ModelOfTheData(Model):
    def _vectors(self) -> Vectors:
        return StoredVectors(ENCODED)


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    model, vectors = _ModelOfTheData(MODELS, claim_device()), StoredVectors(ENCODED)
    return scores_of(params, save_config, model, lambda texts: torch.tensor(vectors(texts)).float())


def generate(params: Params) -> None:
    generation.generate(params, _ModelOfTheData)
