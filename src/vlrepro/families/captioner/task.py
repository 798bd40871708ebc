"""The objective: each true caption's tokens, given their ancestors and the image."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss, totals


class CaptionTask:
    """Maximises the tokens' likelihood, and validates by choosing among captions if it can."""

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        features = batch["features"]
        if "blind" in batch:
            blank = cast(Tensor, model.blank).to(features.dtype)
            features = torch.where(batch["blind"][:, None, None, None], blank, features)
        log_probs = model(features, batch)
        return Loss(-log_probs.sum(), len(log_probs), outputs={"log_probs": log_probs})

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> dict[str, float]:
        """Total the true captions' loss, and count the items in which they beat the false ones.

        `choices` has a row for each item: its captions' numbers, the true one first, then -1.
        """
        captions = per_caption(model(batch["features"], batch), batch["lengths"])
        scores = np.array([caption.sum() for caption in captions])
        rows = batch["choices"].cpu().numpy()
        true = np.unique(rows[:, 0])
        margins = [margin(scores[row[row >= 0]]) for row in rows if row[1:].max(initial=-1) >= 0]
        return {
            "loss": float(-scores[true].sum()),
            "pieces": sum(len(captions[number]) for number in true),
            "items": len(margins),
            "right": sum(lead > 0 for lead in margins),
            "ties": sum(lead == 0 for lead in margins),
        }

    def score(self, results: Sequence[dict[str, float]]) -> dict[str, float]:
        sums = totals(results)
        scores = {"loss": sums["loss"] / sums["pieces"]}
        if items := sums["items"]:
            scores |= {"error": 1 - sums["right"] / items, "ties": sums["ties"] / items}
        return scores


def per_caption(log_probs: Tensor, lengths: Tensor) -> list[np.ndarray]:
    """Split the tokens' log-probabilities (N,) into an array for each caption, in float64."""
    values = log_probs.cpu().numpy().astype(np.float64)
    return np.split(values, np.cumsum(lengths.tolist())[:-1])


def margin(scores: Sequence[float] | np.ndarray) -> float:
    """Return the first, true caption's lead over the best other. Only a positive one is right."""
    return float(scores[0] - max(scores[1:]))
