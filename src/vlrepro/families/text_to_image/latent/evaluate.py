"""Samples for the shared scores, beside the untouched model and the VAE's reconstructions.

The shared scores are in `../evaluate.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlrepro.data.encoded import check_encoded
from vlrepro.engine.device import claim_device
from vlrepro.engine.memory import Workload
from vlrepro.engine.sharing import load_in_each_process, shared_map
from vlrepro.families.text_to_image.data import random_captions
from vlrepro.families.text_to_image.evaluate import score_model, with_feature_models
from vlrepro.families.text_to_image.image_sets import Describe, ImageSets
from vlrepro.families.text_to_image.latent.buckets import Shape
from vlrepro.families.text_to_image.latent.data import (
    CAPTIONS,
    VAE,
    LatentPairs,
    caption_limits,
    group_equal,
    largest_bucket,
    random_latents,
    read_empty_prompt,
    read_splits,
    with_encoder,
    with_vae_decoder,
)
from vlrepro.families.text_to_image.latent.denoiser_config import (
    PIPELINE_KEY,
    checked_config,
    published_config,
)
from vlrepro.families.text_to_image.latent.network import Denoiser, load_denoiser, without_lora
from vlrepro.families.text_to_image.latent.sampling import sample
from vlrepro.families.text_to_image.latent.settings import Params, SamplingSettings
from vlrepro.io.layout import MODELS
from vlrepro.io.progress import Progress
from vlrepro.metrics.pixels import psnr
from vlrepro.nn.resize import to_square
from vlrepro.pipeline.evaluating import SaveConfig, Scores
from vlrepro.pretrained.pipelines import Published
from vlrepro.pretrained.text_encoders import LIMIT
from vlrepro.pretrained.vae import Vae

_ToSample = tuple[tuple[Tensor, Tensor], list[int], list[int]]  # captions, seeds, and their shape


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    """Complete the model's folder, and score the model on the held-out split."""
    check_encoded(CAPTIONS, params.data.max_cut_share, LIMIT)
    device = claim_device()
    train, held_out = read_splits(device, "train", params.evaluate.split)
    sampling = asdict(params.sampling)
    save_config(
        {
            "sampling": sampling,
            "framing": {"fit": params.data.fit, "background": params.data.background},
            "buckets": asdict(params.vae.buckets),
            "data_credit": train.prepared.credit,
        }
    )
    model = load_in_each_process(load_denoiser, MODELS, device)
    denoisers = {"model": model}
    if params.denoiser.model:
        denoisers["untouched"] = load_in_each_process(
            _untouched, model, params.denoiser.model, device
        )
    vae = load_in_each_process(Vae.load, VAE, device)
    sets = LatentImageSets(params, denoisers, vae, read_empty_prompt(), train, held_out)
    return score_model(sets, device, params, sampling)


def _untouched(model: Denoiser, reference: str, device: torch.device) -> Denoiser:
    """Return the published denoiser that `model` was fine-tuned from."""
    pipeline = Published.find(reference, PIPELINE_KEY)
    config = published_config(pipeline)
    if model.adapter:
        return without_lora(model, config)
    return Denoiser(config, pipeline.weights(config.part)).to(device).eval()


class LatentImageSets(ImageSets):
    """Samples each caption in its real image's bucket, and squares it as that image was squared."""

    held_out: LatentPairs

    def __init__(
        self,
        params: Params,
        denoisers: dict[str, Denoiser],
        vae: Vae,
        empty: Tensor,
        train: LatentPairs,
        held_out: LatentPairs,
    ) -> None:
        """`denoisers` are the `model` and any rivals. `empty` is the empty prompt's embedding."""
        super().__init__(params, train, held_out)
        self._data = params.data
        self._sampling = params.sampling
        self._denoisers = denoisers
        self._vae = vae
        self._empty = empty

    def rivals(self, captions: Sequence[int]) -> dict[str, np.ndarray]:
        return {
            who: self._cached(who, captions, partial(self._sample, seeds=self.seeds, who=who))
            for who in self._denoisers
            if who != "model"
        }

    def ceilings(self, split: Any, images: np.ndarray) -> dict[str, np.ndarray]:
        reconstruct = partial(self._reconstruct, split)
        return {"reconstruction": self._cached(split, images.tolist(), reconstruct)}

    def own_scores(self, describe: Describe | None) -> dict[str, Any]:
        """Score the VAE's reconstructions, which no sample can be better than."""
        pixels = self.ceilings(self.held_out, self.image_of[self.subset])["reconstruction"]
        return {"vae": {"psnr": psnr(pixels, self.real(self.subset)).mean(), "images": len(pixels)}}

    def _sample(
        self, captions: Sequence[int], seeds: Sequence[int], who: str = "model"
    ) -> list[np.ndarray]:
        numbers = np.array(captions, dtype=np.int64)
        images = self.image_of[numbers]

        def inputs(batch: list[int]) -> _ToSample:
            chosen = numbers[batch]
            shape = self.held_out.shapes[images[batch[0]]].tolist()
            return self.held_out.encoded.take(chosen), [seeds[number] for number in chosen], shape

        work = partial(_sample_batch, self._denoisers[who], self._vae, self._empty, self._sampling)
        return self._by_bucket(f"Drawing ({who})", self.held_out.buckets[images], inputs, work)

    def _reconstruct(self, split: LatentPairs, images: Sequence[int]) -> list[np.ndarray]:
        def inputs(batch: list[int]) -> Tensor:
            return split.moments(images[number] for number in batch)

        work = partial(_reconstruct_batch, self._vae)
        return self._by_bucket("Reconstructing", split.buckets[list(images)], inputs, work)

    def _by_bucket(
        self,
        title: str,
        buckets: np.ndarray,
        inputs: Callable[[list[int]], Any],
        work: Callable[[Any], np.ndarray],
    ) -> list[np.ndarray]:
        """Make a square image for each entry of `buckets`, in batches that share a bucket.

        `inputs` gets the numbers of a batch's entries, and `work` turns its result into pixels.
        """
        size = self.settings.batch_size
        batches = [
            group[start : start + size]
            for group in group_equal(buckets.tolist())
            for start in range(0, len(group), size)
        ]
        images = chain.from_iterable(shared_map(work, map(inputs, batches)))
        fit, background = self._data.fit, self._data.background_rgb
        squares = {}
        with Progress(title, len(buckets)) as progress:
            for number, pixels in zip(chain.from_iterable(batches), images, strict=True):
                squares[number] = to_square(Image.fromarray(pixels), self.side, fit, background)
                progress.update(len(squares))
        return [squares[number] for number in range(len(buckets))]


def _sample_batch(
    denoiser: Denoiser, vae: Vae, empty: Tensor, sampling: SamplingSettings, batch: _ToSample
) -> np.ndarray:
    captions, seeds, shape = batch
    return vae.decode(sample(denoiser, captions, empty, seeds, shape, sampling))


def _reconstruct_batch(vae: Vae, moments: Tensor) -> np.ndarray:
    means, _ = moments.chunk(2, dim=1)
    return vae.decode(means)


def workload(params: Params, processes: int) -> Workload:
    """Describe `evaluate` for the memory estimate."""
    count = params.evaluate.batch_size
    # Under a LoRA, the untouched model shares its weights with the trained one.
    denoiser_count = 2 if params.denoiser.model and not params.denoiser.lora else 1
    work = sampling_workload(params, largest_bucket(params), count, denoiser_count)
    work = with_feature_models(work, params.evaluate)
    return work if params.text_encoder.precompute else with_encoder(work, params, count)


def sampling_workload(
    params: Params, shape: Shape, count: int, denoiser_count: int = 1
) -> Workload:
    """Describe a step of sampling, and the decoding, for `count` images of this `shape`."""
    config = checked_config(params)
    denoisers = [Denoiser(config) for _ in range(denoiser_count)]
    size = count if params.sampling.guidance == 1 else 2 * count
    captions = random_captions(params.text_encoder, config.text_width, size)
    step = partial(denoisers[0], random_latents(config, shape, size), torch.zeros(size), **captions)
    work = Workload(frozen=denoisers, passes=[step], limits=caption_limits(config))
    return with_vae_decoder(work, params, random_latents(config, shape, count))
