"""The captions in `data/encoded`, and the training pairs that they make with the images.

The token vectors of each distinct caption are stored end to end, in float16. Without
`text_encoder.precompute`, only their statistics are, and each batch is encoded when it is needed.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlrepro.config.marks import does_not_affect_results
from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SPLITS, TextEncoderSettings, enough_share
from vlrepro.data.shards import ShardedArray, ShardWriter
from vlrepro.engine.device import send_all
from vlrepro.engine.randomness import Randomness, derive_seed, permutation
from vlrepro.engine.sharing import shared_map
from vlrepro.engine.task import Batch
from vlrepro.errors import UserError
from vlrepro.io.files import read_manifest, write_folder_manifest
from vlrepro.io.progress import in_batches
from vlrepro.io.textfiles import tidy
from vlrepro.pretrained.text_encoders import TextEncoder

_CAPTIONS_FOR_STATISTICS = 4096  # if they are not all encoded anyway
_MOST_CONFUSED_SHARE = 0.1  # of the different captions, that may read as another


def _for_split(encoder: TextEncoder, name: str, is_mixed: bool) -> TextEncoder:
    """Choose a split's precision. Held-out captions get that of users' prompts."""
    return encoder.in_mixed_precision() if is_mixed and name == "train" else encoder


def _require_distinct(encoder: TextEncoder, split: PreparedSplit, hashes: np.ndarray) -> None:
    """Refuse captions too many of which the encoder cannot tell apart.

    `hashes` (N, 3) are of each caption's text, of its tokens, and of the tokens that are kept.
    """
    texts, uncut, cut = (len(np.unique(column)) for column in hashes.T)
    if texts - cut <= _MOST_CONFUSED_SHARE * texts:
        return
    _, firsts = np.unique(hashes[:, 0], return_index=True)
    firsts = firsts[np.argsort(hashes[firsts, 2], kind="stable")]
    at = np.flatnonzero(np.diff(hashes[firsts, 2]) == 0)[0]
    one, other = (split.caption(number)[:100] for number in firsts[at : at + 2])
    fix = "Set text_encoder.model to a T5 that knows their script, such as google/mt5-small."
    if uncut - cut > texts - uncut:
        way = "Put what differs first" if encoder.is_padded else "Raise text_encoder.max_pieces"
        fix = f"They differ only after {encoder.max_pieces} tokens. {way}."
    raise UserError(
        f"params.yaml: the text encoder makes only {cut} encodings of {texts} different training "
        f"captions, so a model could not follow them: {one!r} reads as {other!r}. {fix}"
    )


class _Survey:
    """Tokenises the captions, to find what the encoder does not read in full."""

    def __init__(self, encoder: TextEncoder) -> None:
        self.encoder = encoder
        self.losses = Counter(too_long=0, unknown_characters=0)  # of captions
        self.characters: set[str] = set()  # of those with an unknown one

    def _keys(self, text: str, tokens: list[int]) -> tuple[int, ...]:
        most, unread = self.encoder.max_pieces, text[self.encoder.most_characters :]
        self.losses["too_long"] += len(tokens) > most or bool(unread)
        if self.encoder.has_unknown(tokens):
            self.losses["unknown_characters"] += 1
            self.characters.update(text)
        uncut = derive_seed(*tokens, unread) if unread else derive_seed(*tokens)
        return min(len(tokens), most), derive_seed(text), uncut, derive_seed(*tokens[: most - 1])

    def read(self, split: PreparedSplit, name: str) -> np.ndarray:
        """Return (N, 4): each caption's length, and hashes of its text, tokens and kept tokens."""
        keys = [np.empty((0, 4), dtype=np.int64)]
        for part in in_batches(range(split.caption_total), 1024, f"Checking {name} captions"):
            texts = [tidy(split.caption(number)) for number in part]
            keys.append(np.array([*map(self._keys, texts, self.encoder.token_ids(texts))]))
        return np.concatenate(keys)


def _vectors(encoder: TextEncoder, batch: list[tuple[str, int]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the real tokens' vectors, and their sums and sums of squares with repeats counted."""
    captions, repeats = zip(*batch, strict=True)
    vectors, mask = (part.cpu() for part in encoder.encode(captions))
    tokens, weights = vectors[mask], torch.tensor(repeats).repeat_interleave(mask.sum(1)).double()
    sums = torch.stack([weights @ tokens.double(), weights @ tokens.double().square()])
    return tokens.numpy(), sums.numpy()


class _Distinct:
    """The different captions among `numbers`, shortest first, so a batch has hardly any padding."""

    def __init__(self, split: PreparedSplit, numbers: np.ndarray, keys: np.ndarray) -> None:
        keys, firsts, self.owners, self.repeats = np.unique(
            keys[numbers], axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        self.split, self.numbers, self.lengths = split, numbers[firsts], keys[:, 0]

    def batches(self, size: int, title: str) -> Iterator[list[tuple[str, int]]]:
        for part in in_batches(range(len(self.numbers)), size, title):
            yield [(self.split.caption(self.numbers[n]), int(self.repeats[n])) for n in part]


def _encode(
    encoder: TextEncoder, captions: _Distinct, batch_size: int, folder: Path | None, name: str
) -> np.ndarray:
    """Return each feature's mean and deviation, (2, D). Given a folder, store the vectors too."""
    writer = ShardWriter(folder, name) if folder else None
    batches = captions.batches(batch_size, f"Encoding {name} captions")
    sums = np.zeros((2, 1))
    for tokens, more in shared_map(partial(_vectors, encoder), batches):
        sums = sums + more
        if writer:
            writer.append(tokens)
    if folder and writer:
        writer.flush()
        np.save(folder / f"{name}-spans.npy", _spans(captions.lengths)[captions.owners])
    mean, mean_square = sums / max(captions.lengths @ captions.repeats, 1)
    return np.stack([mean, np.sqrt((mean_square - mean**2).clip(min=1e-8))]).astype(np.float32)


def _spans(lengths: np.ndarray) -> np.ndarray:
    """Return the first row and the length, (N, 2), of sequences that lie end to end."""
    return np.stack([np.cumsum(lengths, dtype=np.int64) - lengths, lengths], axis=1)


def write_encoded(
    prepared: Path,
    folder: Path,
    encoder: TextEncoder,
    settings: TextEncoderSettings,
    check: Callable[[list[int]], None] = lambda _: None,
) -> Counter[str]:
    """Encode all captions, and return how many the encoder does not read in full, by cause.

    Before the long work, `check` gets the number of cut captions and that of all.
    """
    splits, survey = {name: PreparedSplit(prepared, name) for name in SPLITS}, _Survey(encoder)
    tables = {name: survey.read(split, name) for name, split in splits.items()}
    encoder.unknown_in_captions = "".join(encoder.unknown_characters(survey.characters))
    check(cut := [survey.losses["too_long"], sum(map(len, tables.values()))])
    _require_distinct(encoder, splits["train"], tables["train"][:, 1:])
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in splits.items():
        keys = tables[name][:, ::2]
        numbers = np.arange(len(keys))
        if not settings.precompute:
            if name != "train":
                continue
            numbers = permutation(len(keys), "statistics")[:_CAPTIONS_FOR_STATISTICS]
        distinct, store = _Distinct(split, numbers, keys), folder if settings.precompute else None
        chosen = _for_split(encoder, name, settings.mixed_precision)
        statistics = _encode(chosen, distinct, settings.batch_size, store, name)
        if name == "train":
            np.save(folder / "statistics.npy", statistics)
    about = {"encoder": encoder.source.label, "max_pieces": settings.max_pieces}
    about |= {"mixed_precision": True} if settings.mixed_precision else {}
    counts = {"captions": survey.losses, "tallies": {"cut": cut}}
    write_folder_manifest(folder, {**about, "precomputed": settings.precompute, **counts})
    return survey.losses


class _Stored:
    """A split's vectors, read from their shards."""

    def __init__(self, folder: Path, split: str) -> None:
        self._tokens = ShardedArray(folder, split)
        lengths = folder / f"{split}-lengths.npy"  # release 0.1.0 stored every caption, in order
        spans = folder / f"{split}-spans.npy"
        self._starts, self._lengths = (
            _spans(np.load(lengths)) if lengths.exists() else np.load(spans)
        ).T

    def take(self, captions: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return vectors (B, L, D) and a mask (B, L), as long as the longest caption."""
        lengths = self._lengths[captions, None]
        positions = np.arange(lengths.max())
        # Padding repeats the last token; the mask hides it.
        rows = self._starts[captions, None] + np.minimum(positions, lengths - 1)
        return torch.from_numpy(self._tokens.take(rows)), torch.from_numpy(positions < lengths)

    def batch(self, captions: np.ndarray) -> dict[str, Tensor]:
        return dict(zip(("text", "mask"), self.take(captions), strict=True))

    def to_device(self, batch: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        return send_all(batch, device)


@dataclass(frozen=True)
class _OnTheFly:
    """A split's vectors, computed for each batch on the training device."""

    encoder: TextEncoder
    split: PreparedSplit

    def take(self, captions: np.ndarray) -> tuple[Tensor, Tensor]:
        vectors, mask = self.encoder.encode([self.split.caption(n) for n in captions])
        return vectors.cpu(), mask.cpu()

    def batch(self, captions: np.ndarray) -> dict[str, Tensor]:
        tokens, mask = self.encoder.tokenize([self.split.caption(n) for n in captions])
        return {"tokens": tokens, "mask": mask}

    def to_device(self, batch: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        there = send_all(batch, device)
        text = self.encoder.embed(there.pop("tokens"), there["mask"])
        return {**there, "text": text}


class Encodings:
    """Captions' vectors, from `folder` if they were stored and otherwise from the encoder."""

    def __init__(
        self,
        folder: Path,
        encoder_folder: Path,
        device: torch.device,
        kind: type[TextEncoder] = TextEncoder,
    ) -> None:
        manifest = read_manifest(folder / "manifest.json", "Run `dvc repro encode` first.")
        self._folder, self._is_mixed = folder, manifest.get("mixed_precision", False)
        self._encoder = None if manifest["precomputed"] else kind.load(encoder_folder, device)
        # Of the training tokens: (D,) each.
        self.mean, self.deviation = torch.from_numpy(np.load(folder / "statistics.npy"))

    def of(self, name: str, split: PreparedSplit) -> _Stored | _OnTheFly:
        if self._encoder is None:
            return _Stored(self._folder, name)
        return _OnTheFly(_for_split(self._encoder, name, self._is_mixed), split)


class Pairs:
    """Training examples of an image and a caption, which is sampled anew at each visit."""

    def __init__(self, prepared: Path, encodings: Encodings, split: str) -> None:
        self.prepared = PreparedSplit(prepared, split)
        self.encoded = encodings.of(split, self.prepared)

    def __len__(self) -> int:
        return len(self.prepared)

    def pixels(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.prepared.pixels.take(rows))

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        return {"pixels": self.pixels(rows), **self.captions(rows, rng)}

    def captions(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        choice = rng.below("caption", self.prepared.caption_counts[rows])
        return self.encoded.batch(self.prepared.first_caption[rows] + choice)

    def to_device(self, batch: Batch, device: torch.device) -> Batch:
        """Return the batch on `device`, with `pixels`, `text` and `mask`."""
        return self.encoded.to_device(batch, device)


@does_not_affect_results
def require_few_cut(
    tally: Sequence[int], most_share: float, limit: str, what: str = "captions"
) -> None:
    """Stop a run in which too many texts are cut to fit, since a model never sees their ends.

    `tally` counts the cut texts and all of them. `limit` is the param that cut them.
    """
    cut, total = tally
    if cut and cut / total > most_share:
        raise UserError(
            f"params.yaml: {cut} of {total} {what} are cut to fit "
            f"{limit}, and data.max_cut_share allows {most_share:g} of them. Shorten them, or "
            f"raise {limit} if the encoder can read more. To go on without their ends, set "
            f"data.max_cut_share to {enough_share(cut, total)}."
        )


@does_not_affect_results
def check_before_encoding(params: Any, limit: str, tally: Sequence[int]) -> None:
    """Check the cut captions before the long work of `encode`.

    The share is read here, where no fingerprint follows, so that changing it encodes nothing anew.
    """
    require_few_cut(tally, params.data.max_cut_share, limit)


@does_not_affect_results
def check_encoded(folder: Path, most_share: float, limit: str) -> None:
    """Check the cut captions again in `evaluate`, which does depend on `data.max_cut_share`."""
    manifest = read_manifest(folder / "manifest.json", "Run `dvc repro encode` first.")
    require_few_cut(manifest.get("tallies", {}).get("cut", (0, 0)), most_share, limit)
