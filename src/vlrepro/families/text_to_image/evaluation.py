"""The pictures that a cascade is scored on: its own, the real ones, and the baselines'."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
from torch import Tensor

from vlrepro.data.pairs import Pairs
from vlrepro.data.resize import resize, resized, to_pixels
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.engine.sharing import shared_map
from vlrepro.families.text_to_image.baselines import most_similar_captions, regress
from vlrepro.families.text_to_image.cascade import Cascade
from vlrepro.families.text_to_image.prompt_match import choose_prompts
from vlrepro.families.text_to_image.sampling import Conditioning, sample
from vlrepro.families.text_to_image.settings import Params, SamplingSettings
from vlrepro.families.text_to_image.task import real_images
from vlrepro.io.progress import in_batches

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


def _final_pixels(cascade: Cascade, sampling: SamplingSettings, given: Conditioning) -> np.ndarray:
    return to_pixels(cascade.sample(given, sampling)[-1])


def _enlarge(
    cascade: Cascade, name: str, sampling: SamplingSettings, given: tuple[Conditioning, Tensor]
) -> np.ndarray:
    (conditioning, pixels), design = given, cascade.designs[name]
    real, small = real_images(pixels, design)
    assert small is not None
    index = [*cascade.designs].index(name)
    samples = sample(cascade.unets[name], design, conditioning, sampling, index=index, small=small)
    return np.stack([*map(to_pixels, (real, samples, resize(small, design.image_size)))])


@dataclass
class Evaluation:
    """Captions and images are known by their numbers in their split. Pictures are uint8 pixels."""

    params: Params
    cascade: Cascade
    train: Pairs
    held_out: Pairs
    _samples: dict[int, np.ndarray] = field(default_factory=dict)
    _regressed: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settings = self.params.evaluate
        self.sizes = [design.image_size for design in self.cascade.designs.values()]
        self.captions = self.held_out.prepared.captions()
        self.seeds = caption_seeds(self.captions, self.params.seed)
        self.image_of = self.held_out.prepared.image_of_caption()
        self.training_captions = self.train.prepared.captions()
        self.training_image_of = self.train.prepared.image_of_caption()
        self.prompts = choose_prompts(self.captions, self.training_captions, self.settings.prompts)
        # One caption for each of a fixed choice of images, whatever the seed.
        images = permutation(len(self.held_out), "held out")[: self.settings.images]
        self.subset: list[int] = self.held_out.prepared.first_caption[images].tolist()

    def texts(self, captions: Sequence[int]) -> list[str]:
        return [self.captions[number] for number in captions]

    def _conditioning(self, captions: Sequence[int], seeds: Sequence[int]) -> Conditioning:
        chosen = [seeds[number] for number in captions]
        return Conditioning(*self.held_out.encoded.take(np.array(captions)), chosen)

    def _draw(self, captions: Sequence[int], seeds: Sequence[int]) -> Iterator[np.ndarray]:
        batches = in_batches(captions, self.settings.batch_size, "Drawing")
        parts = (self._conditioning(part, seeds) for part in batches)
        draw = partial(_final_pixels, self.cascade, self.params.sampling)
        return chain.from_iterable(shared_map(draw, parts))

    def samples(self, captions: Sequence[int]) -> np.ndarray:
        """The cascade's final images. Each caption is sampled once, for all measures."""
        missing = [number for number in captions if number not in self._samples]
        self._samples.update(zip(missing, self._draw(missing, self.seeds), strict=True))
        return np.stack([self._samples[number] for number in captions])

    def second_samples(self, captions: Sequence[int]) -> np.ndarray:
        return np.stack([*self._draw(captions, [derive_seed(s, "again") for s in self.seeds])])

    def real(self, captions: Sequence[int]) -> np.ndarray:
        return pixels_of(self.held_out, self.image_of[list(captions)], self.sizes[-1])

    def training(self, images: Iterable[int]) -> np.ndarray:
        return pixels_of(self.train, images, self.sizes[-1])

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
        side = min(self.sizes[-1], _REGRESSION_SIDE)
        pixels = pixels_of(self.train, self.training_image_of[fitted], side)
        texts = [self.training_captions[number] for number in fitted]
        return resized(regress(self.texts(captions), texts, pixels), self.sizes[-1])

    def enlarged(self, name: str, captions: Sequence[int]) -> np.ndarray:
        """(3, N, H, W, 3): real pictures, then shrunk and enlarged by `name`, and bicubically."""
        parts = (
            (self._conditioning(part, self.seeds), self.held_out.pixels(self.image_of[list(part)]))
            for part in in_batches(captions, self.settings.batch_size, f"Enlarging with {name}")
        )
        enlarge = partial(_enlarge, self.cascade, name, self.params.sampling)
        return np.concatenate([*shared_map(enlarge, parts)], axis=1)
