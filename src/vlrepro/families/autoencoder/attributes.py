"""Attributes that images share: their labels, and the phrases that recur in their captions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from vlrepro.engine.randomness import permutation
from vlrepro.errors import UserError, suggest
from vlrepro.families.autoencoder.settings import AttributeSettings

# One word each, so that "medium-dark" is not "dark", nor CelebA's "No_Beard" a beard.
_WORD = re.compile(r"[^\s,.;:!?\"()\[\]]+")
# `matched_means` compares this many images with an attribute to this many without it.
_MAX_POSITIVES, _MAX_NEGATIVES = 1024, 4096
_MATCHES = 4  # for each image, with all that tie with the last of them


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text).casefold())


def _spelt(words: Sequence[str]) -> str:
    return " ".join(words).replace("_", " ")


def attributes_of(captions: Sequence[str], longest: int) -> set[str]:
    """Return an image's attributes: each caption, and its phrases of up to `longest` words."""
    found = set()
    for words in filter(None, map(_words, captions)):
        found.add(_spelt(words))
        for length in range(1, longest + 1):
            found.update(_spelt(words[at : at + length]) for at in range(len(words) - length + 1))
    return found


def common_attributes(
    labels: Sequence[Sequence[str]], settings: AttributeSettings
) -> dict[str, list[int]]:
    """Map the attributes that some but not all images have to those images, commonest first."""
    captions = Counter(caption for texts in labels for caption in texts)
    # Captions that recur are classes, and "hot dog" is no kind of "dog".
    are_classes = len(captions) * settings.fewest_images <= captions.total()
    longest = 0 if are_classes else settings.longest_phrase
    counts = Counter(name for texts in labels for name in attributes_of(texts, longest))
    usable = [name for name, n in counts.items() if settings.fewest_images <= n < len(labels)]
    usable.sort(key=lambda name: (-counts[name], -len(name), name))
    images: dict[str, list[int]] = {name: [] for name in usable[: settings.most]}
    for image, texts in enumerate(labels):
        for name in attributes_of(texts, longest) & images.keys():
            images[name].append(image)
    return images


def most_telling_first(
    attributes: Mapping[str, list[int]], codes: np.ndarray
) -> dict[str, list[int]]:
    """Sort attributes by how much of the codes' variance they explain: next to none, for "the"."""
    mean = codes.mean(0)

    def explained(images: list[int]) -> float:
        squared_distance = np.square(codes[images].mean(0) - mean).sum()
        return squared_distance * len(images) / (len(codes) - len(images))

    return dict(sorted(attributes.items(), key=lambda item: -explained(item[1])))


def matched_means(
    codes: Tensor, attributes: Sequence[Sequence[int]]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the mean code of each attribute's images, and that of the most similar ones without it.

    The mean code of "dark skin tone" is mostly that of "a person", and an edit towards it would
    turn any image into one. Beside people of other skin tones, only the tone is left. Two images
    are as similar as the Jaccard index of their attributes. Some image must lack each attribute.
    """
    if not attributes:
        return
    images = np.concatenate(attributes)
    columns = np.repeat(range(len(attributes)), [len(members) for members in attributes])
    ones = np.ones(len(images), np.float32)
    table = sparse.csr_array((ones, (images, columns)), shape=(len(codes), len(attributes)))
    counts = table.sum(1)
    order = permutation(len(codes), "contrasts")
    for members in attributes:
        is_member = np.isin(order, members)
        positives = order[is_member][:_MAX_POSITIVES]
        negatives = order[~is_member][:_MAX_NEGATIVES]
        shared = table[positives] @ table[negatives].T.toarray(order="C")
        jaccard = torch.from_numpy(shared / (counts[positives, None] + counts[negatives] - shared))
        is_match = jaccard >= jaccard.topk(min(_MATCHES, len(negatives))).values[:, -1:]
        weights = (is_match / is_match.sum(1, keepdim=True)).mean(0)
        yield codes[positives].float().mean(0), weights @ codes[negatives].float()


def without_fragments(names: Sequence[str], count: int) -> list[str]:
    """Return the first `count` names that overlap no earlier one, as "tone" does "skin tone"."""
    kept: list[str] = []
    for name in names:
        is_new = not any(f" {name} " in f" {old} " or f" {old} " in f" {name} " for old in kept)
        if len(kept) < count and is_new:
            kept.append(name)
    return kept


def known_attribute(name: object, known: Collection[str], place: str) -> str:
    """Return the attribute that a user means by `name`, as `known` spells it."""
    if (spelt := _spelt(_words(str(name)))) in known:
        return spelt
    if not known:
        raise UserError(
            f"{place}: the model knows no attribute, so not {name!r}. Train on images with "
            "captions or in folders by class, or lower attributes.fewest_images."
        )
    raise UserError(
        f"{place}: {name!r} is not an attribute of enough training images. {suggest(spelt, known)} "
        "The model's latents/config.json lists all of them."
    )
