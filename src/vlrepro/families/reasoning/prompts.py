"""Batches of prompts. A prompt is a network's input for one choice: a query and its candidates.

Each variant's own `prompts.py` says what a prompt holds. A batch has groups of them, such as the
answers' and the rationales', and each tensor's key starts with its group's name.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from vlrepro.families.reasoning.prepared import Example, Regions
from vlrepro.families.reasoning.questions import Question
from vlrepro.families.reasoning.task import NO_LABEL, STEPS

# Pads prompts to tensors. It also gets the sorted numbers of the batch's regions.
Packing = Callable[[Sequence[Any], np.ndarray], dict[str, Tensor]]


class Prompt(Protocol):
    """What shared code reads of either variant's prompt."""

    @property
    def regions(self) -> list[int]:
        """The regions that it shows, as the split numbers them."""

    @property
    def is_cut(self) -> bool:
        """Whether some of its text is truncated."""

    @property
    def has_dropped_tags(self) -> bool:
        """Whether a tag refers to an object whose region it does not show."""


class Prompter(Protocol):
    """Makes a variant's prompts."""

    @property
    def pack(self) -> Packing: ...

    def prompt(self, example: Example, given_answer: int | None = None) -> Prompt:
        """Return the prompt for the answers or, given one of them, for the rationales."""

    def is_cut(self, question: Question) -> bool:
        """Return whether any of a question's prompts would be truncated."""


def labelled_prompts(prompter: Prompter, examples: Sequence[Example]) -> dict[str, list[Prompt]]:
    """Return the prompts for the answers, and for the rationales given the right answer."""
    return {
        "answer": [prompter.prompt(each) for each in examples],
        "rationale": [prompter.prompt(each, each.question.answer_label) for each in examples],
    }


def labels_of(examples: Sequence[Example]) -> np.ndarray:
    """Return the labels (N, 2) of the answers and the rationales, with `NO_LABEL` for none."""
    pairs = ((each.question.answer_label, each.question.rationale_label) for each in examples)
    return np.array([[NO_LABEL if label is None else label for label in pair] for pair in pairs])


def batch_of(
    groups: Mapping[str, Sequence[Prompt]], pack: Packing, regions: Regions | None
) -> dict[str, Tensor]:
    """Pack groups of prompts. Under "regions" is each region that they show, once."""
    shown = np.unique([n for group in groups.values() for prompt in group for n in prompt.regions])
    batch = {
        f"{group}.{name}": tensor
        for group, prompts in groups.items()
        for name, tensor in pack(prompts, shown).items()
    }
    if regions is not None:
        batch["regions"] = torch.tensor(regions(shown))
    return batch


def placeholder_batch(prompt: Prompt, pack: Packing, count: int) -> dict[str, Tensor]:
    """Return empty tensors with the shapes of `count` labelled prompts, for an estimate."""
    single = batch_of({step: [prompt] for step in STEPS}, pack, None)
    batch = {
        name: torch.empty(count, *tensor.shape[1:], dtype=tensor.dtype)
        for name, tensor in single.items()
    }
    return batch | {"labels": torch.empty(count, len(STEPS), dtype=torch.long)}
