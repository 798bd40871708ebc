"""The pictures that a model is scored on: its own, the real ones, and the baselines'."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from vlrepro.data.encoded import Pairs
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.families.text_to_image.baselines import most_similar_captions, regress
from vlrepro.families.text_to_image.prompt_match import choose_prompts
from vlrepro.families.text_to_image.settings import EvaluateSettings
from vlrepro.nn.resize import resized

Describe = Callable[[np.ndarray], Tensor]
_REGRESSION_CAPTIONS = 5000  # its memory grows with the square
_REGRESSION_SIDE = 32


def caption_seeds(captions: Sequence[str], seed: int) -> list[int]:
    """A caption keeps its noise whatever else is in the split, and each repeat has other noise."""
    seeds, earlier = [], Counter[str]()
    for text in captions:
        seeds.append(derive_seed(seed, text, *filter(None, [earlier[text]])))
        earlier[text] += 1
    return seeds


def pixels_of(split: Pairs, images: Iterable[int], side: int) -> np.ndarray:
    return resized((split.pixels(np.array([image]))[0] for image in images), side)


class Scored(Protocol):
    @property
    def seed(self) -> int: ...
    @property
    def evaluate(self) -> EvaluateSettings: ...


class Evaluation(ABC):
    """Captions and images are known by their numbers in their split. Pictures are uint8 pixels."""

    def __init__(self, params: Scored, side: int, train: Pairs, held_out: Pairs) -> None:
        self.seed, self.settings, self.side = params.seed, params.evaluate, side
        self.train, self.held_out = train, held_out
        self._kept: dict[object, dict[int, np.ndarray]] = {}
        self._regressed: dict[tuple[int, ...], np.ndarray] = {}
        self.captions = self.held_out.prepared.captions()
        self.seeds = caption_seeds(self.captions, self.seed)
        self.image_of = self.held_out.prepared.image_of_caption()
        self.training_captions = self.train.prepared.captions()
        self.training_image_of = self.train.prepared.image_of_caption()
        self.prompts = choose_prompts(self.captions, self.training_captions, self.settings.prompts)
        # One caption for each of a fixed choice of images, whatever the seed.
        images = permutation(len(self.held_out), "held out")[: self.settings.images]
        self.subset: list[int] = self.held_out.prepared.first_caption[images].tolist()

    def texts(self, captions: Sequence[int]) -> list[str]:
        return [self.captions[number] for number in captions]

    @abstractmethod
    def _draw(self, captions: Sequence[int], seeds: Sequence[int]) -> Iterable[np.ndarray]:
        """`seeds` are those of all the split's captions."""

    def rivals(self, captions: Sequence[int]) -> dict[str, np.ndarray]:
        """What other models draw for them, by name."""
        return {}

    def ceilings(self, split: Pairs, images: np.ndarray) -> dict[str, np.ndarray]:
        """These real pictures, as well as this kind of model could draw them, by name."""
        return {}

    def floors(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """What to set beside these training pictures, in the measures of distributions."""
        return self.ceilings(self.train, images)

    def own_scores(self, describe: Describe | None) -> dict[str, Any]:
        """The groups that only this kind of model has."""
        return {}

    def _once(self, key: object, numbers: Sequence[int], make: Callable[..., Any]) -> np.ndarray:
        kept = self._kept.setdefault(key, {})
        missing = [number for number in dict.fromkeys(numbers) if number not in kept]
        kept.update(zip(missing, make(missing) if missing else [], strict=True))
        return np.stack([kept[number] for number in numbers])

    def samples(self, captions: Sequence[int]) -> np.ndarray:
        """The model's pictures. Each caption is sampled once, for all measures."""
        return self._once("model", captions, lambda missing: self._draw(missing, self.seeds))

    def second_samples(self, captions: Sequence[int]) -> np.ndarray:
        return np.stack([*self._draw(captions, [derive_seed(s, "again") for s in self.seeds])])

    def real(self, captions: Sequence[int]) -> np.ndarray:
        return pixels_of(self.held_out, self.image_of[list(captions)], self.side)

    def training(self, images: Iterable[int]) -> np.ndarray:
        return pixels_of(self.train, images, self.side)

    def floor_images(self) -> np.ndarray:
        """Training images, as many as there are held-out ones."""
        return permutation(len(self.train), "floor")[: len(self.subset)]

    def images_to_copy(self, captions: Sequence[int]) -> np.ndarray:
        similar = most_similar_captions(self.texts(captions), self.training_captions)
        return self.training_image_of[similar]

    def regressed(self, captions: Sequence[int]) -> np.ndarray:
        """Measures that ask for the same captions share one fit."""
        if (key := tuple(captions)) not in self._regressed:
            self._regressed[key] = self._regress(captions)
        return self._regressed[key]

    def _regress(self, captions: Sequence[int]) -> np.ndarray:
        fitted = permutation(len(self.training_captions), "regression")[:_REGRESSION_CAPTIONS]
        side = min(self.side, _REGRESSION_SIDE)
        pixels = pixels_of(self.train, self.training_image_of[fitted], side)
        texts = [self.training_captions[number] for number in fitted]
        return resized(regress(self.texts(captions), texts, pixels), self.side)
