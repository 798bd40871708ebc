"""The three accuracies, per question, each beside what can be had without looking."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.engine.sharing import shared_map
from vlrepro.families.reasoning.examples import Regions, labelled_prompts, labels_of
from vlrepro.families.reasoning.model import Model, softmax
from vlrepro.families.reasoning.prepared import Example, QuestionSplit
from vlrepro.families.reasoning.prompts import Prompt, Prompter
from vlrepro.families.reasoning.regions import BACKGROUND
from vlrepro.families.reasoning.task import ABSENT, outcomes
from vlrepro.io.files import write_text
from vlrepro.io.progress import in_batches

Prompting = Callable[[Prompter, Sequence[Example]], dict[str, list[Prompt]]]
_TASKS = "q_to_a", "qa_to_r", "q_to_ar"


@dataclass(frozen=True)
class Scorer:
    model: Model
    split: QuestionSplit
    regions: Regions
    batch_size: int

    def _logits(self, prompts_of: Prompting, rows: Sequence[int]) -> np.ndarray:
        prompts = prompts_of(self.model.prompter, [self.split[row] for row in rows])
        logits = np.stack(self.model.logits(prompts, self.regions), 1)
        lacking = self._most_choices - logits.shape[2]
        return np.pad(logits, [(0, 0), (0, 0), (0, lacking)], constant_values=ABSENT)

    @property
    def _most_choices(self) -> int:
        return int(self.split.choices.max())

    def _all_logits(self, prompts_of: Prompting, title: str) -> np.ndarray:
        batches = in_batches(range(len(self.split)), self.batch_size, title)
        return np.concatenate([*shared_map(partial(self._logits, prompts_of), batches)])

    def labelled(self, title: str) -> np.ndarray:
        """(N, 2, choices): the answers' logits, and the rationales' given the right answer."""
        return self._all_logits(labelled_prompts, title)

    def conditioned(self, title: str) -> np.ndarray:
        """The answers' logits, then the rationales' given each answer. No label is read."""
        return self._all_logits(partial(_conditioned_prompts, _givens(self.split)), title)


def _givens(split: QuestionSplit) -> list[int | None]:
    answers, rationales = split.choices.max(0)
    return [None, *range(answers if rationales else 1)]


def _conditioned_prompts(
    givens: Sequence[int | None], prompter: Prompter, examples: Sequence[Example]
) -> dict[str, list[Prompt]]:
    return {
        f"given {answer}": [prompter.prompt(example, answer) for example in examples]
        for answer in givens
    }


def blanked(model: Model, side: int) -> Regions:
    """Every region is empty, though its box stays."""
    blank = model.from_pixels(np.full((1, side, side, 3), BACKGROUND, dtype=np.uint8))
    return partial(blank.take, axis=0, mode="clip")  # its one row, whatever the numbers


def losses_to_limits(split: QuestionSplit, model: Model) -> dict[str, float]:
    """The shares of the questions that the model could not see whole, given some answer."""
    cut, dropped, givens = 0, 0, _givens(split)
    for row in range(len(split)):
        example = split[row]
        prompts = [model.prompter.prompt(example, answer) for answer in givens]
        cut += any(prompt.is_cut for prompt in prompts)
        dropped += any(prompt.has_dropped_tags for prompt in prompts)
    return {"text_cut": cut / len(split), "tags_dropped": dropped / len(split)}


def write_leaderboard(path: Path, split: QuestionSplit, conditioned: np.ndarray) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    answers, reasons = split.choices.max(0) if len(split) else conditioned.shape[2:] * 2
    pairs = [(given, n) for given in range(answers) for n in range(reasons)]
    names = [f"rationale_conditioned_on_a{given}_{n}" for given, n in pairs]
    writer.writerow(["annot_id", *(f"answer_{n}" for n in range(answers)), *names])
    for row, shares in enumerate((softmax(conditioned) * (conditioned > ABSENT)).tolist()):
        of_reasons = (shares[1 + given][n] for given, n in pairs)
        writer.writerow([split[row].question.id, *shares[0][:answers], *of_reasons])
    write_text(path, text.getvalue())


@dataclass(frozen=True)
class Key:
    """What a labelled split's logits are scored against."""

    labels: np.ndarray
    kinds: np.ndarray
    choices: np.ndarray

    @classmethod
    def of(cls, split: QuestionSplit) -> "Key":
        labels, kinds = [], []
        for row in range(len(split)):
            example = split[row]
            labels.append(labels_of([example])[0])
            kinds.append(example.question.kind)
        return cls(np.array(labels), np.array(kinds, dtype=object), split.choices)

    def of_right_answers(self, conditioned: np.ndarray) -> np.ndarray:
        given = np.where(self.labels[:, 1] < 0, 0, self.labels[:, 0])
        rationales = conditioned[np.arange(len(conditioned)), 1 + given]
        return np.stack([conditioned[:, 0], rationales], 1)

    def _table(self, logits: Mapping[str, np.ndarray], rows: Any) -> dict[str, dict[str, float]]:
        found = {name: outcomes(values[rows], self.labels[rows]) for name, values in logits.items()}
        answers, rationales = self.choices[rows].T
        odds = answers, rationales.clip(min=1), answers * rationales.clip(min=1)
        found["chance"] = {task: 1 / each for task, each in zip(_TASKS, odds, strict=True)}
        table = {}
        for task in (*_TASKS, "ties"):
            if (counted := (rationales if task in _TASKS[1:] else answers) > 0).any():
                scorers = (name for name, hits in found.items() if task in hits)
                table[task] = {name: float(found[name][task][counted].mean()) for name in scorers}
        return table

    def accuracies(self, logits: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
        """By task, then by scorer."""
        return self._table(logits, slice(None))

    def by_type(self, logits: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        kinds: Sequence[str] = sorted(set(self.kinds))
        rows = {kind: np.flatnonzero(self.kinds == kind) for kind in kinds}
        return {k: {"questions": len(ids), **self._table(logits, ids)} for k, ids in rows.items()}
