"""`generate` for the matcher. The figure is in `../figures.py`."""

from vlrepro.engine.device import claim_device
from vlrepro.families.reasoning.figures import plot_held_out
from vlrepro.families.reasoning.photos.predictor import StoredVectorsModel
from vlrepro.families.reasoning.photos.settings import Params
from vlrepro.io.layout import MODELS


def generate(params: Params) -> None:
    """Plot held-out questions with the trained matcher's choices."""
    plot_held_out(params, StoredVectorsModel(MODELS, claim_device()))
