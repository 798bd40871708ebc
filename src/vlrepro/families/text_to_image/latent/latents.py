"""`data/encoded/vae`: each picture's latents, in the shape of its bucket, end to end."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from vlrepro.data.encoded import Encodings, Pairs
from vlrepro.data.images import decode
from vlrepro.data.preparation import raw_images
from vlrepro.data.settings import SPLITS
from vlrepro.data.shards import RaggedArray, RaggedWriter
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.sharing import shared_map
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.latent.buckets import Shape, nearest_shape
from vlrepro.families.text_to_image.latent.settings import VaeSettings
from vlrepro.io.files import read_manifest, seal
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress
from vlrepro.nn.resize import MOST_SHRINKING, to_shape

if TYPE_CHECKING:
    from vlrepro.pretrained.vae import Vae

Placed = tuple[str, np.ndarray]  # a picture's split, and its pixels or its latents


def alike(keys: Iterable[Hashable]) -> list[list[int]]:
    """The numbers of the keys, with those of equal ones together."""
    groups = defaultdict(list)
    for number, key in enumerate(keys):
        groups[key].append(number)
    return list(groups.values())


def bucketed(raw: Path, prepared: Path, shapes: list[Shape], fit: str) -> Iterator[Placed]:
    """From the originals, since the prepared pictures are squares. Each split keeps its order."""

    def ids(table: Path) -> list[str]:
        return pq.read_table(table, columns=["image_id"])["image_id"].to_pylist()

    def framed(given: tuple[str, bytes]) -> Placed:
        image = decode(given[1], background, enough=MOST_SHRINKING * shapes[0][0])
        shape = nearest_shape(image.height, image.width, shapes)
        return split_of[given[0]], to_shape(image, shape, fit, background)

    manifest = read_manifest(raw / "manifest.json", "Run `dvc repro download` first.")
    background = tuple(manifest["background"])
    split_of = {each: split for split in SPLITS for each in ids(prepared / f"{split}.parquet")}
    return ordered_map(framed, zip(ids(raw / "index.parquet"), raw_images(raw), strict=True))


def _encode(vae: "Vae", is_mixed: bool, pictures: list[Placed]) -> list[Placed]:
    """Held-out ones stay in float32, since their reconstructions are scored."""
    latents: dict[int, np.ndarray] = {}
    for group in alike((split == "train", pixels.shape) for split, pixels in pictures):
        pixels = np.stack([pictures[number][1] for number in group])
        encoded = vae.encode(pixels, is_mixed and pictures[group[0]][0] == "train")
        if not np.isfinite(encoded).all():
            raise UserError(
                "params.yaml: vae.model gives latents that are not finite. Name another."
            )
        latents.update(zip(group, encoded, strict=True))
    return [(split, latents[number]) for number, (split, _) in enumerate(pictures)]


def write_latents(
    pictures: Iterator[Placed], total: int, folder: Path, vae: "Vae", settings: VaeSettings
) -> Counter[Shape]:
    """Returns how many training latents have each shape."""
    folder.mkdir(parents=True, exist_ok=True)
    writers = {split: RaggedWriter(folder, split) for split in SPLITS}
    shapes: dict[str, list[Shape]] = {split: [] for split in SPLITS}
    batches = iter(lambda: list(islice(pictures, settings.batch_size)), [])
    with Progress("Encoding pictures", total) as progress:
        for batch in shared_map(partial(_encode, vae, settings.mixed_precision), batches):
            for split, moments in batch:
                height, width, _ = moments.shape
                writers[split].append(moments.reshape(height * width, -1))
                shapes[split].append((height, width))
            progress.update(sum(map(len, shapes.values())))
    for split, writer in writers.items():
        writer.close()
        np.save(folder / f"{split}-shapes.npy", np.array(shapes[split], np.int32).reshape(-1, 2))
    seal(folder, {"vae": vae.source.label})
    return Counter(shapes["train"])


class LatentPairs(Pairs):
    """Its batches have `moments` in place of pixels."""

    def __init__(self, prepared: Path, encodings: Encodings, latents: Path, split: str) -> None:
        super().__init__(prepared, encodings, split)
        read_manifest(latents / "manifest.json", "Run `dvc repro encode` first.")
        self._stored = RaggedArray(latents, split)
        self.shapes = np.load(latents / f"{split}-shapes.npy")  # (N, 2), in latents
        self.buckets = np.unique(self.shapes, axis=0, return_inverse=True)[1]

    def moments(self, rows: Iterable[int]) -> Tensor:
        """(B, 2C, h, w), of pictures in one bucket."""
        each = [self._stored[row].reshape(*self.shapes[row], -1) for row in rows]
        return torch.from_numpy(np.stack(each)).movedim(-1, 1).contiguous()

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        return {"moments": self.moments(rows), **self.captions(rows, rng)}
