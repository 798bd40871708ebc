"""False captions with the words of true ones: two nouns or two attributes change places."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from random import Random

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.families.captioner.benchmarks.stored import StoredItem
from vlrepro.families.captioner.reader import CaptionReader, clipped
from vlrepro.families.captioner.trees import Word

Pairs = list[tuple[int, int]]
# Not conjuncts, whose order means nothing.
_ROLES = {"nsubj", "nsubjpass", "dobj", "pobj", "attr", "ROOT"}


def _labels_under(words: Sequence[Word], head: int) -> set[str]:
    return {word.label for word in words if word.head == head}


def _differ(words: Sequence[Word], first: int, second: int) -> bool:
    return words[first].text.lower() != words[second].text.lower()


def _nouns(words: Sequence[Word]) -> Pairs:
    """Whole ones with a determiner, and of one number, so that the grammar stays right."""
    nouns = [
        at
        for at, word in enumerate(words)
        if word.label in _ROLES and _labels_under(words, at) & {"det", "compound"} == {"det"}
    ]
    plural = [w.text.lower().endswith(("s", "men", "people", "children")) for w in words]
    plural = [is_so and not w.text.endswith("ss") for is_so, w in zip(plural, words, strict=True)]
    return [pair for pair in combinations(nouns, 2) if plural[pair[0]] == plural[pair[1]]]


def _attributes(words: Sequence[Word]) -> Pairs:
    """Of two things with different names."""
    pairs = combinations([at for at, word in enumerate(words) if word.label == "amod"], 2)
    return [(a, b) for a, b in pairs if _differ(words, words[a].head, words[b].head)]


def _written(texts: Sequence[str]) -> str:
    """True and false captions alike, so that neither capitals nor "a" and "an" tell them apart."""
    texts = [text.lower() for text in texts]
    for at, following in enumerate(texts[1:]):
        if texts[at] in ("a", "an"):
            texts[at] = "an" if following[0] in "aeiou" else "a"
    return " ".join(texts)


def swapped(words: Sequence[Word], rng: Random) -> Iterator[tuple[str, list[str]]]:
    """At most one of each kind, with the true caption first."""
    for kind, pairs in {"nouns": _nouns(words), "attributes": _attributes(words)}.items():
        if pairs := [pair for pair in pairs if _differ(words, *pair)]:
            (first, second), texts = rng.choice(pairs), [word.text for word in words]
            true = _written(texts)
            texts[first], texts[second] = texts[second], texts[first]
            yield kind, [true, _written(texts)]


def swap_items(split: PreparedSplit, reader: CaptionReader, most: int) -> list[StoredItem]:
    numbers = permutation(split.caption_total, "swaps")[:most].tolist()
    texts = [clipped(split.caption(number), reader.max_pieces) for number in numbers]
    parses, images = reader.parser.parse(texts), split.image_of_caption().tolist()
    items = (
        StoredItem(kind, f"image {images[number]}", None, [images[number]], captions)
        for number, words in zip(numbers, parses, strict=True)
        for kind, captions in swapped(words, Random(derive_seed("swap", number)))
    )
    return list(islice(items, most))
