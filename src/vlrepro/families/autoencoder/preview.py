"""A sheet of reconstructions during training, for MLflow."""

from typing import Any

import numpy as np
from PIL import Image

from vlrepro.families.autoencoder.coding import Coder
from vlrepro.plotting.figures import grid_sheet

AFFECTS_RESULTS = False


def draw_preview(real: np.ndarray, network: Any) -> Image.Image:
    coder = Coder(network)
    return grid_sheet([("real", real), ("reconstructed", coder.decode(coder.encode(real)))], "")
