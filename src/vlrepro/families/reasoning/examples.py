"""Batches of prompts, with the regions that they show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.shards import ShardedArray
from vlrepro.engine.randomness import Randomness
from vlrepro.families.reasoning.prepared import Example, QuestionSplit
from vlrepro.families.reasoning.prompts import Prompt, Prompter, pack

# From regions' numbers to their pixels or features. The text-only network has None.
Regions = Callable[[np.ndarray], np.ndarray] | None
Packing = Callable[[Sequence[Any], np.ndarray], dict[str, Tensor]]


def stored_regions(split: QuestionSplit, encoded: Path, is_frozen: bool) -> Regions:
    return (ShardedArray(encoded, f"{split.name}-features") if is_frozen else split.regions).take


def batch_of(
    groups: Mapping[str, Sequence[Prompt]], regions: Regions, pack: Packing = pack
) -> dict[str, Tensor]:
    wanted = np.unique([n for group in groups.values() for prompt in group for n in prompt.regions])
    batch = {
        f"{group}.{name}": tensor
        for group, prompts in groups.items()
        for name, tensor in pack(prompts, wanted).items()
    }
    return batch if regions is None else {**batch, "regions": torch.tensor(regions(wanted))}


def labels_of(examples: Sequence[Example]) -> np.ndarray:
    """(N, 2), with -1 for a question without rationales."""
    pairs = ([asked.answer_label, asked.rationale_label] for asked, *_ in examples)
    return np.array([[-1 if label is None else label for label in pair] for pair in pairs])


def labelled_prompts(prompter: Prompter, examples: Sequence[Example]) -> dict[str, list[Prompt]]:
    return {
        "answer": [prompter.prompt(one) for one in examples],
        "rationale": [prompter.prompt(one, one.question.answer_label) for one in examples],
    }


@dataclass(frozen=True)
class LabelledDataset:
    split: QuestionSplit
    prompter: Prompter
    regions: Regions

    def __len__(self) -> int:
        return len(self.split)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        examples = [self.split[row] for row in rows]
        batch = batch_of(
            labelled_prompts(self.prompter, examples), self.regions, self.prompter.pack
        )
        return {**batch, "labels": torch.from_numpy(labels_of(examples))}
