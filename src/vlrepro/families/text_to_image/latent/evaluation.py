"""What a latent model draws to be scored, beside the untouched model and the VAE's own best."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from vlrepro.engine.sharing import shared_map
from vlrepro.families.text_to_image.evaluation import Describe, Evaluation
from vlrepro.families.text_to_image.latent.denoiser import Denoiser
from vlrepro.families.text_to_image.latent.latents import LatentPairs, alike
from vlrepro.families.text_to_image.latent.sampling import sample
from vlrepro.families.text_to_image.latent.settings import Params, SamplingSettings
from vlrepro.io.progress import Progress
from vlrepro.metrics.pixels import psnr
from vlrepro.nn.resize import to_square
from vlrepro.pretrained.vae import Vae


def _draw(
    denoiser: Denoiser, vae: Vae, empty: Tensor, sampling: SamplingSettings, given: Any
) -> np.ndarray:
    captions, seeds, shape = given
    return vae.decode(sample(denoiser, captions, empty, seeds, shape, sampling))


def _reconstruct(vae: Vae, moments: Tensor) -> np.ndarray:
    return vae.decode(moments.chunk(2, dim=1)[0])


class LatentEvaluation(Evaluation):
    """A caption is drawn in its real picture's bucket, and then squared as that picture was."""

    held_out: LatentPairs

    def __init__(
        self,
        params: Params,
        denoisers: dict[str, Denoiser],
        vae: Vae,
        empty: Tensor,
        splits: Sequence[LatentPairs],
    ) -> None:
        """`denoisers` are the `model` and any others."""
        super().__init__(params, params.data.image_size, *splits)
        self.params, self._denoisers, self._vae, self._empty = params, denoisers, vae, empty

    def _by_bucket(
        self,
        title: str,
        buckets: np.ndarray,
        inputs: Callable[[list[int]], Any],
        work: Callable[[Any], np.ndarray],
    ) -> list[np.ndarray]:
        """A square picture for each of `buckets`. `inputs` gets the numbers of a batch of them."""
        size, data, squares = self.settings.batch_size, self.params.data, {}
        groups = alike(buckets.tolist())
        batches = [group[at : at + size] for group in groups for at in range(0, len(group), size)]
        pictures = chain.from_iterable(shared_map(work, map(inputs, batches)))
        with Progress(title, len(buckets)) as progress:
            for number, pixels in zip(chain.from_iterable(batches), pictures, strict=True):
                image = Image.fromarray(pixels)
                squares[number] = to_square(image, self.side, data.fit, data.background_rgb)
                progress.update(len(squares))
        return [squares[number] for number in range(len(buckets))]

    def _draw(
        self, captions: Sequence[int], seeds: Sequence[int], who: str = "model"
    ) -> list[np.ndarray]:
        def inputs(batch: list[int]) -> Any:
            chosen, shape = numbers[batch], self.held_out.shapes[images[batch[0]]].tolist()
            return self.held_out.encoded.take(chosen), [seeds[n] for n in chosen], shape

        numbers = np.array(captions, dtype=np.int64)
        images = self.image_of[numbers]
        draw = partial(_draw, self._denoisers[who], self._vae, self._empty, self.params.sampling)
        return self._by_bucket(f"Drawing ({who})", self.held_out.buckets[images], inputs, draw)

    def _reconstruct(self, split: LatentPairs, images: Sequence[int]) -> list[np.ndarray]:
        def inputs(batch: list[int]) -> Tensor:
            return split.moments(images[number] for number in batch)

        decode = partial(_reconstruct, self._vae)
        return self._by_bucket("Reconstructing", split.buckets[list(images)], inputs, decode)

    def rivals(self, captions: Sequence[int]) -> dict[str, np.ndarray]:
        return {
            who: self._once(who, captions, partial(self._draw, seeds=self.seeds, who=who))
            for who in self._denoisers
            if who != "model"
        }

    def ceilings(self, split: Any, images: np.ndarray) -> dict[str, np.ndarray]:
        make = partial(self._reconstruct, split)
        return {"reconstruction": self._once(split, images.tolist(), make)}

    def own_scores(self, describe: Describe | None) -> dict[str, Any]:
        (pixels,) = self.ceilings(self.held_out, self.image_of[self.subset]).values()
        score = psnr(pixels, self.real(self.subset)).mean()
        return {"vae": {"psnr": score, "images": len(pixels)}}
