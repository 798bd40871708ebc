"""Each function gets the held-out split, and returns a number, or one for each scorer."""

from typing import Any

import numpy as np


def colour_error(held_out: Any) -> dict[str, float]:
    """For text-to-image: from each sample's mean colour to its real picture's, in 0 to 255."""
    real = np.array([np.mean(row["real"], axis=(0, 1)) for row in held_out.rows])
    drawn = np.array([np.mean(result["image"], axis=(0, 1)) for result in held_out.predictions])
    return {"model": np.abs(drawn - real).mean(), "one_colour": np.abs(real.mean(0) - real).mean()}
