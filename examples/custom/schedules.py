"""Each function gets the run's progress, and returns the multiple of the learning rate."""

import math
from typing import Any


def cosine_restarts(progress: Any, cycles: int = 3, floor: float = 0.0) -> float:
    """For any family: falls from 1 towards `floor`, `cycles` times (Loshchilov and Hutter 2017)."""
    phase = (progress.step - 1) * cycles % progress.steps / progress.steps
    return floor + (1 - floor) * (1 + math.cos(math.pi * phase)) / 2
