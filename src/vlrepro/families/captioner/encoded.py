"""`data/encoded`: each caption's tree and, unless they are too many, each image's features."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from vlrepro.data.image_features import ComputedFeatures, Features, StoredFeatures, write_features
from vlrepro.data.prepared import Images, PreparedSplit
from vlrepro.data.settings import SPLITS, ImageEncoderSettings
from vlrepro.data.shards import RaggedArray, RaggedWriter
from vlrepro.families.captioner.benchmarks.stored import StoredSet
from vlrepro.families.captioner.reader import CaptionReader
from vlrepro.io.files import read_manifest, seal
from vlrepro.io.progress import in_batches
from vlrepro.pretrained.image_encoders import ImageEncoder

NEGATIVES = "negatives"  # the validation items, which are stored like a fourth split


def _write_trees(folder: Path, name: str, captions: Sequence[str], reader: CaptionReader) -> int:
    """Returns how many captions were cut."""
    writer, cut = RaggedWriter(folder, f"{name}-trees"), 0
    for part in in_batches(captions, 1024, f"Parsing {name} captions"):
        for reading in reader.read(part):
            writer.append(reading.tree)
            cut += reading.is_cut
    writer.close()
    return cut


def write_encoded(
    prepared: Path,
    negatives: StoredSet,
    folder: Path,
    reader: CaptionReader,
    encoder: ImageEncoder,
    settings: ImageEncoderSettings,
    check: Callable[[list[int]], None],
) -> Counter[str]:
    """Before any image is encoded, `check` gets the number of cut captions and that of all."""
    folder.mkdir(parents=True, exist_ok=True)
    splits = {name: PreparedSplit(prepared, name) for name in SPLITS}
    cut = sum(_write_trees(folder, n, split.captions(), reader) for n, split in splits.items())
    check(tally := [cut, sum(split.caption_total for split in splits.values())])
    counts = Counter(too_long=cut + _write_trees(folder, NEGATIVES, negatives.captions(), reader))
    if settings.precompute:
        images = {name: split.pixels for name, split in splits.items()}
        for name, pixels in {**images, NEGATIVES: negatives.pixels}.items():
            write_features(folder, name, pixels, encoder, settings.batch_size)
    about = {"encoder": encoder.source.label, "parser": reader.parser.label, "captions": counts}
    seal(folder, {**about, "precomputed": settings.precompute, "tallies": {"cut": tally}})
    return counts


class Encodings:
    def __init__(
        self,
        folder: Path,
        encoder_folder: Path,
        device: torch.device,
        encoder: ImageEncoder | None = None,
    ) -> None:
        """`encoder` is that of the folder, if it is loaded already."""
        manifest = read_manifest(folder / "manifest.json", "Run `dvc repro encode` first.")
        self._folder = folder
        self._encoder = (
            None
            if manifest["precomputed"]
            else encoder or ImageEncoder.load(encoder_folder, device)
        )

    def features(self, name: str, images: Images) -> Features:
        if self._encoder:
            return ComputedFeatures(images, self._encoder)
        return StoredFeatures(self._folder, name)

    def trees(self, name: str) -> RaggedArray:
        return RaggedArray(self._folder, f"{name}-trees")
