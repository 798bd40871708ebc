"""Attributes that images share: their labels, and the phrases that recur in their captions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from vlrepro.errors import UserError, suggest
from vlrepro.families.autoencoder.settings import AttributeSettings

# One word each, so that "medium-dark" is not "dark", nor CelebA's "No_Beard" a beard.
_WORD = re.compile(r"[^\s,.;:!?\"()\[\]]+")


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text).casefold())


def _spelt(words: Sequence[str]) -> str:
    return " ".join(words).replace("_", " ")


def attributes_of(captions: Sequence[str], longest: int) -> set[str]:
    found = set()
    for words in filter(None, map(_words, captions)):
        found.add(_spelt(words))
        for length in range(1, longest + 1):
            found.update(_spelt(words[at : at + length]) for at in range(len(words) - length + 1))
    return found


def common_attributes(
    labels: Sequence[Sequence[str]], settings: AttributeSettings
) -> dict[str, list[int]]:
    """The images that have each, commonest first. What all images have is no attribute."""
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
    """By the variance of the codes that each explains, which is next to none for "the"."""
    mean = codes.mean(0)

    def explained(images: list[int]) -> float:
        return (
            np.square(codes[images].mean(0) - mean).sum() * len(images) / (len(codes) - len(images))
        )

    return dict(sorted(attributes.items(), key=lambda item: -explained(item[1])))


def without_fragments(names: Sequence[str], count: int) -> list[str]:
    """The first that overlap no earlier one, as "tone" does "skin tone"."""
    kept: list[str] = []
    for name in names:
        is_new = not any(f" {name} " in f" {old} " or f" {old} " in f" {name} " for old in kept)
        if len(kept) < count and is_new:
            kept.append(name)
    return kept


def known_attribute(name: object, known: Collection[str], place: str) -> str:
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
