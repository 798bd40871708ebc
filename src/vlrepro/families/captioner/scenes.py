"""The default data: sentences about generated scenes, and false ones that differ by little.

No training scene shows certain nouns in certain colours. Half of the held-out scenes do, and
validation and test scenes have different such combinations.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from vlrepro.data.images import compress
from vlrepro.data.rows import Row, Source
from vlrepro.data.scenes import COLOURS, NOUNS, OPPOSITES, SIZES, Scene, Thing, arrange, credit
from vlrepro.engine.randomness import derive_seed
from vlrepro.families.captioner.settings import SceneSettings

_CAPTIONS_PER_SCENE = 5
_FORMS = ("{} is {} {}.", "{} {} {}.", "there is {} {} {}.")
# Blocks of three nouns and two colours. A swap inside a block gives combinations that are just as
# new, so that having heard a phrase before is of no help in telling true from false.
_BLOCKS = [
    (list(NOUNS)[3 * block :][:3], list(COLOURS)[2 * (block % 4) :][:2]) for block in range(8)
]
_HELD_OUT_BLOCKS = {"valid": _BLOCKS[:4], "test": _BLOCKS[4:]}
HELD_OUT = {(noun, colour) for nouns, colours in _BLOCKS for noun in nouns for colour in colours}


@dataclass(frozen=True)
class Claim:
    """A sentence saying that `first` is in `relation` to `second`, and to any `extra` thing.

    Of each thing, it names only the noun, the colour and any size.
    """

    form: str
    first: Thing
    relation: str
    second: Thing
    extra: Thing | None = None

    @property
    def novelty(self) -> int:
        """The number of its things whose noun and colour no training scene combines."""
        things = filter(None, (self.first, self.second, self.extra))
        return sum((thing.noun, thing.colour) in HELD_OUT for thing in things)

    def __str__(self) -> str:
        second = _phrase(self.second) + (f" and {_phrase(self.extra)}" if self.extra else "")
        return self.form.format(_phrase(self.first), self.relation, second).capitalize()


def _phrase(thing: Thing) -> str:
    return " ".join(filter(None, ["a", thing.size, thing.colour, thing.noun]))


def _kinds(rng: Random, count: int, blocks: list[tuple[list[str], list[str]]]) -> list[tuple]:
    """Choose `count` pairs of a noun and a colour, the first two from one of any `blocks`.

    No noun and no colour comes twice, so each names one thing.
    """
    kinds: list[tuple] = []
    if blocks:
        nouns, colours = rng.choice(blocks)
        kinds += zip(rng.sample(nouns, 2), rng.sample(colours, 2), strict=True)
    while len(kinds) < count:
        noun, colour = kind = rng.choice(list(NOUNS)), rng.choice(list(COLOURS))
        if kind not in HELD_OUT and all(noun != n and colour != c for n, c in kinds):
            kinds.append(kind)
    return kinds


def _claim(first: Thing, second: Thing, rng: Random) -> Claim:
    relation = first.relation_to(second)
    assert relation is not None
    first, second = (t if rng.random() < 0.3 else replace(t, size="") for t in (first, second))
    return Claim(rng.choice(_FORMS), first, relation, second)


def make_scene(
    settings: SceneSettings, split_seed: int, split: str, number: int
) -> tuple[Scene, list[Claim]]:
    """Make a scene with true claims. The first is about the things whose colours may be new."""
    rng = Random(derive_seed("scene", split_seed, split, number))
    blocks = _HELD_OUT_BLOCKS.get(split, []) if number % 2 else []
    scene = arrange(_kinds(rng, rng.randint(2, settings.most_objects), blocks), rng, settings.side)
    things = scene.things
    pairs = [(a, b) for a in things for b in things if a is not b and a.relation_to(b)]
    chosen = [pairs[0], *rng.choices(pairs, k=_CAPTIONS_PER_SCENE - 1)]
    return scene, [_claim(*pair, rng) for pair in chosen]


def false_claims(scene: Scene, claim: Claim, rng: Random) -> dict[str, Claim]:
    """Make a false claim of each of SugarCrepe's kinds, where one is as novel as the true one."""
    first, second = claim.first, claim.second
    nouns = [noun for noun in NOUNS if all(noun != thing.noun for thing in scene.things)]
    colours = [colour for colour in COLOURS if colour not in (first.colour, second.colour)]

    def with_one_changed(name: str, values: list[str]) -> list[Claim]:
        changes: list[dict] = [{name: value} for value in values]
        return [
            *(replace(claim, first=replace(first, **change)) for change in changes),
            *(replace(claim, second=replace(second, **change)) for change in changes),
        ]

    def misstates_a_size(other: Claim) -> bool:
        sizes = {thing.noun: thing.size for thing in scene.things}
        is_longer = len(str(other).split()) > len(str(claim).split())
        named = other.first, other.second
        return is_longer and any(thing.size not in ("", sizes[thing.noun]) for thing in named)

    absent = [replace(first, noun=n, colour=c, size="") for n in nouns for c in colours]
    swapped = replace(first, colour=second.colour), replace(second, colour=first.colour)
    candidates = {
        "swap_att": [replace(claim, first=swapped[0], second=swapped[1])],
        "swap_obj": [replace(claim, first=second, second=first)],
        "replace_att": with_one_changed("colour", colours),
        "replace_obj": with_one_changed("noun", nouns),
        "replace_rel": [replace(claim, relation=r) for r in OPPOSITES],
        "add_att": list(filter(misstates_a_size, with_one_changed("size", list(SIZES)))),
        "add_obj": [replace(claim, extra=thing) for thing in rng.sample(absent, 8)],
    }
    fair = {
        kind: [other for other in others if other != claim and other.novelty == claim.novelty]
        for kind, others in candidates.items()
    }
    return {kind: rng.choice(others) for kind, others in fair.items() if others}


def scene_file(scene: Scene) -> bytes:
    """Render a scene as the content of a PNG file."""
    return compress(scene.draw(), "png")


def read_scenes(settings: SceneSettings, split_seed: int) -> Source:
    """Return the generated scenes of all splits as a source of captioned images."""

    def rows() -> Iterator[Row]:
        for split, count in settings.counts.items():
            for number in range(count):
                scene, claims = make_scene(settings, split_seed, split, number)
                name, captions = f"{split} scene {number}", tuple(map(str, claims))
                yield Row(name, name, partial(scene_file, scene), captions, split)

    return Source(["Generated scenes, with sentences about them."], rows, credit())
