"""The `encode` stages, for captions and for images, and the dataset that reads what they write.

`data/encoded/vae` holds each image's latents in the shape of its bucket, end to end. They are
stored as *moments*: the means of the VAE's posterior, and then its deviations, along the channels.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from vlrepro.data.encoded import Encodings, Pairs
from vlrepro.data.images import decode
from vlrepro.data.preparation import raw_images
from vlrepro.data.settings import SPLITS
from vlrepro.data.shards import RaggedArray, RaggedWriter
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.memory import Workload, halvings
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.sharing import load_in_each_process, shared_map
from vlrepro.errors import UserError, listed, say
from vlrepro.families.text_to_image.data import (
    SHORT_CAPTIONS,
    TEXT_ENCODER,
    check_scoring,
    encode_captions,
    with_text_encoder,
)
from vlrepro.families.text_to_image.latent.buckets import Shape, bucket_shapes, nearest_shape
from vlrepro.families.text_to_image.latent.denoiser_config import (
    DenoiserConfig,
    checked_config,
    find_encoder,
)
from vlrepro.families.text_to_image.latent.settings import Params, VaeSettings
from vlrepro.io.files import read_manifest, write_folder_manifest
from vlrepro.io.layout import ENCODED, MODELS, PREPARED, RAW
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress
from vlrepro.nn.resize import MOST_SHRINKING, to_shape
from vlrepro.pretrained import weightless
from vlrepro.pretrained.pipelines import find_vae, vae_factor
from vlrepro.pretrained.text_encoders import PipelineTextEncoder, TextEncoder
from vlrepro.pretrained.vae import Vae

CAPTIONS = ENCODED / "text_encoder"
EMPTY_PROMPT = CAPTIONS / "empty.npy"
LATENTS = ENCODED / "vae"
VAE = MODELS / "vae"
_VAE_KEY = "params.yaml: vae.model"
InSplit = tuple[str, np.ndarray]  # an image's split, and its pixels or its moments


def encode(params: Params, part: str) -> dict[str, Any]:
    """Run the frozen `part` once: `text_encoder` over the captions, or `vae` over the images."""
    return _encode_images(params) if part == "vae" else _encode_captions(params)


def _encode_captions(params: Params) -> dict[str, Any]:
    def before_encoding(encoder: TextEncoder, cut: list[int]) -> None:
        check_scoring(params, encoder, cut)
        CAPTIONS.mkdir(parents=True, exist_ok=True)
        text, _ = encoder.encode([""])
        np.save(EMPTY_PROMPT, text[0].cpu().numpy())

    tally = encode_captions(PipelineTextEncoder, params.text_encoder, CAPTIONS, before_encoding)
    return {"captions": tally}


def _encode_images(params: Params) -> dict[str, Any]:
    settings = params.vae
    source = find_vae(settings.model, _VAE_KEY)
    total = sum(read_manifest(PREPARED / "manifest.json", "Run `dvc repro`.")["images"].values())
    shapes = bucket_shapes(params.data.image_size, settings.buckets)
    with memory_advice(f"Lower vae.batch_size (now {settings.batch_size})."):
        vae = load_in_each_process(Vae, source, claim_device())
        images = _bucketed_images(shapes, params.data.fit)
        counts = _write_latents(images, total, vae, settings).most_common()
    vae.save(VAE, settings.copy_weights)
    factor = vae_factor(vae.network.config)
    buckets = {f"{width * factor}x{height * factor}": count for (height, width), count in counts}
    say(f"Training pictures: {listed([f'{n} at {size}' for size, n in buckets.items()], 12)}.")
    return {"buckets": buckets}


def _bucketed_images(shapes: list[Shape], fit: str) -> Iterator[InSplit]:
    """Fit each original image to its bucket, in each split's order. Prepared ones are squares."""
    manifest = read_manifest(RAW / "manifest.json", "Run `dvc repro download` first.")
    background = tuple(manifest["background"])
    split_of = {
        image_id: split
        for split in SPLITS
        for image_id in _image_ids(PREPARED / f"{split}.parquet")
    }

    def fitted(original: tuple[str, bytes]) -> InSplit:
        image_id, content = original
        image = decode(content, background, enough=MOST_SHRINKING * shapes[0][0])
        shape = nearest_shape(image.height, image.width, shapes)
        return split_of[image_id], to_shape(image, shape, fit, background)

    return ordered_map(fitted, zip(_image_ids(RAW / "index.parquet"), raw_images(RAW), strict=True))


def _image_ids(table: Path) -> list[str]:
    return pq.read_table(table, columns=["image_id"])["image_id"].to_pylist()


def _write_latents(
    images: Iterator[InSplit], total: int, vae: Vae, settings: VaeSettings
) -> Counter[Shape]:
    """Write `data/encoded/vae`, and return how many training latents have each shape."""
    LATENTS.mkdir(parents=True, exist_ok=True)
    writers = {split: RaggedWriter(LATENTS, split) for split in SPLITS}
    shapes: dict[str, list[Shape]] = {split: [] for split in SPLITS}
    batches = iter(lambda: list(islice(images, settings.batch_size)), [])
    with Progress("Encoding pictures", total) as progress:
        for batch in shared_map(partial(_encode_batch, vae, settings.mixed_precision), batches):
            for split, moments in batch:
                height, width, _ = moments.shape
                writers[split].append(moments.reshape(height * width, -1))
                shapes[split].append((height, width))
            progress.update(sum(map(len, shapes.values())))
    for split, writer in writers.items():
        writer.close()
        np.save(LATENTS / f"{split}-shapes.npy", np.array(shapes[split], np.int32).reshape(-1, 2))
    write_folder_manifest(LATENTS, {"vae": vae.source.label})
    return Counter(shapes["train"])


def _encode_batch(vae: Vae, is_mixed: bool, images: list[InSplit]) -> list[InSplit]:
    """Encode images of any shapes. Held-out ones stay in float32, since they are scored."""
    moments: dict[int, np.ndarray] = {}
    for group in group_equal((split == "train", pixels.shape) for split, pixels in images):
        is_training = images[group[0]][0] == "train"
        pixels = np.stack([images[number][1] for number in group])
        encoded = vae.encode(pixels, is_mixed and is_training)
        if not np.isfinite(encoded).all():
            raise UserError(f"{_VAE_KEY} gives latents that are not finite. Name another.")
        moments.update(zip(group, encoded, strict=True))
    return [(split, moments[number]) for number, (split, _) in enumerate(images)]


def group_equal(keys: Iterable[Hashable]) -> list[list[int]]:
    """Return the numbers of the keys, with those of equal keys in one list."""
    groups = defaultdict(list)
    for number, key in enumerate(keys):
        groups[key].append(number)
    return list(groups.values())


# Reading


class LatentPairs(Pairs):
    """A split's captions and latents. Its batches have `moments` in place of pixels."""

    def __init__(self, prepared: Path, encodings: Encodings, latents: Path, split: str) -> None:
        super().__init__(prepared, encodings, split)
        read_manifest(latents / "manifest.json", "Run `dvc repro encode` first.")
        self._stored = RaggedArray(latents, split)
        self.shapes = np.load(latents / f"{split}-shapes.npy")  # (N, 2), in latents
        self.buckets = np.unique(self.shapes, axis=0, return_inverse=True)[1]

    def moments(self, rows: Iterable[int]) -> Tensor:
        """Return (B, 2C, h, w) for images of one bucket."""
        moments = [self._stored[row].reshape(*self.shapes[row], -1) for row in rows]
        return torch.from_numpy(np.stack(moments)).movedim(-1, 1).contiguous()

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        return {"moments": self.moments(rows), **self.captions(rows, rng)}


def read_splits(device: torch.device, *names: str) -> list[LatentPairs]:
    """Open the project's splits with these names."""
    encodings = Encodings(CAPTIONS, TEXT_ENCODER, device, PipelineTextEncoder)
    return [LatentPairs(PREPARED, encodings, LATENTS, name) for name in names]


def read_empty_prompt() -> Tensor:
    """Read the embedding (E, D) of the empty prompt."""
    return torch.from_numpy(np.load(EMPTY_PROMPT))


# The memory estimate


def workload(params: Params, processes: int, part: str) -> Workload:
    """Describe `encode` for the frozen `part`."""
    count = getattr(params, part).batch_size
    work = Workload(savings={f"{part}.batch_size": halvings(count)})
    if part == "vae":
        vae = weightless.vae(params.vae.model, _VAE_KEY)
        return work.beside(vae, vae.encode, torch.empty(count, 3, *largest_bucket(params)))
    work = replace(work, limits=caption_limits(checked_config(params)))
    return with_encoder(work, params, count)


def largest_bucket(params: Params) -> Shape:
    return max(bucket_shapes(params.data.image_size, params.vae.buckets), key=math.prod)


def caption_limits(config: DenoiserConfig) -> dict[str, int]:
    """Return a workload's `limits`. Stable Diffusion has none, since it pads every caption."""
    return {} if config.is_unet else SHORT_CAPTIONS


def random_latents(config: DenoiserConfig, shape: Shape, count: int) -> Tensor:
    """Return latents (B, C, h, w) for `count` images whose `shape` is in pixels."""
    height, width = (side // config.vae_factor for side in shape)
    return torch.randn(count, config.network["in_channels"], height, width)


def with_encoder(work: Workload, params: Params, count: int) -> Workload:
    """Add the text encoder to a workload, with a pass of `count` captions."""
    from transformers import AutoConfig

    config = AutoConfig.for_model(**find_encoder(params).config("text_encoder"))
    return with_text_encoder(work, params.text_encoder, config, count)


def with_vae_decoder(work: Workload, params: Params, latents: Tensor) -> Workload:
    """Add the VAE to a workload, with a pass that decodes `latents`."""
    vae = weightless.vae(params.vae.model, _VAE_KEY)
    return work.beside(vae, vae.decode, latents)
