"""`generate` for the transformer. The figure is in `../figures.py`."""

from vlrepro.engine.device import claim_device
from vlrepro.families.reasoning.figures import plot_held_out
from vlrepro.families.reasoning.transformer.predictor import TransformerModel
from vlrepro.families.reasoning.transformer.settings import Params
from vlrepro.io.layout import MODELS


def generate(params: Params) -> None:
    """Plot held-out questions with the trained transformer's choices."""
    plot_held_out(params, TransformerModel(MODELS, claim_device()))
