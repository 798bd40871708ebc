"""What a cascade draws to be scored, and the scores of its super-resolution U-Nets."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from vlrepro.data.encoded import Pairs
from vlrepro.engine.sharing import shared_map
from vlrepro.families.text_to_image.cascade_model import Cascade
from vlrepro.families.text_to_image.evaluation import Describe, Evaluation, pixels_of
from vlrepro.families.text_to_image.sampling import Conditioning, sample
from vlrepro.families.text_to_image.settings import Params, SamplingSettings
from vlrepro.families.text_to_image.task import real_images
from vlrepro.io.progress import in_batches
from vlrepro.metrics.distribution import FEWEST_SAMPLES, kernel_distance
from vlrepro.metrics.pixels import psnr
from vlrepro.nn.resize import resize, resized, to_pixels

_SUPER_RESOLVED = 100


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


class CascadeEvaluation(Evaluation):
    def __init__(self, params: Params, cascade: Cascade, train: Pairs, held_out: Pairs) -> None:
        self.params, self.cascade = params, cascade
        self.sizes = [design.image_size for design in cascade.designs.values()]
        super().__init__(params, self.sizes[-1], train, held_out)

    def _conditioning(self, captions: Sequence[int], seeds: Sequence[int]) -> Conditioning:
        chosen = [seeds[number] for number in captions]
        return Conditioning(*self.held_out.encoded.take(np.array(captions)), chosen)

    def _draw(self, captions: Sequence[int], seeds: Sequence[int]) -> Iterator[np.ndarray]:
        batches = in_batches(captions, self.settings.batch_size, "Drawing")
        parts = (self._conditioning(part, seeds) for part in batches)
        draw = partial(_final_pixels, self.cascade, self.params.sampling)
        return chain.from_iterable(shared_map(draw, parts))

    def floors(self, images: np.ndarray) -> dict[str, np.ndarray]:
        if len(self.sizes) == 1:
            return {}
        return {"real_bicubic": resized(resized(self.training(images), self.sizes[0]), self.side)}

    def _enlarged(self, name: str, captions: Sequence[int]) -> np.ndarray:
        """(3, N, H, W, 3): real pictures, then shrunk and enlarged by `name`, and bicubically."""
        parts = (
            (self._conditioning(part, self.seeds), self.held_out.pixels(self.image_of[list(part)]))
            for part in in_batches(captions, self.settings.batch_size, f"Enlarging with {name}")
        )
        enlarge = partial(_enlarge, self.cascade, name, self.params.sampling)
        return np.concatenate([*shared_map(enlarge, parts)], axis=1)

    def own_scores(self, describe: Describe | None) -> dict[str, Any]:
        """Each super-resolution U-Net on real small images, so that only its own errors count."""
        result: dict[str, Any] = {}
        captions, floor = self.subset[:_SUPER_RESOLVED], self.floor_images()
        for name, design in [*self.cascade.designs.items()][1:]:
            real, *enlarged = self._enlarged(name, captions)
            sets = dict(zip(("model", "bicubic"), enlarged, strict=True))
            result[name] = {"psnr": {who: psnr(each, real).mean() for who, each in sets.items()}}
            if describe and min(len(captions), len(floor)) >= FEWEST_SAMPLES:
                # Against other pictures, since KID takes its two sets to be independent.
                others = describe(pixels_of(self.train, floor, design.image_size))
                named = {**sets, "real": real}.items()
                kids = {who: kernel_distance(others, describe(each)) for who, each in named}
                result[name]["kid"] = {who: kid.value for who, kid in kids.items()}
                result[name]["kid_margin"] = {
                    who: kid.high - kid.value for who, kid in kids.items()
                }
            result[name]["images"] = len(captions)
        return {"super_resolution": result}
