"""The default data: questions about generated scenes, written in VCR's layout.

Every object is called "object", and each set of four choices is equally likely to have any of them
right. So the text alone tells nothing.
"""

import json
from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path
from random import Random
from typing import Any

from vlrepro.data.images import compress
from vlrepro.data.scenes import COLOURS, NOUNS, OPPOSITES, SIZES, Scene, Thing, arrange
from vlrepro.engine.randomness import derive_seed
from vlrepro.families.reasoning.questions import VCR_CHOICES, Sentence
from vlrepro.families.reasoning.settings import SceneSettings
from vlrepro.families.reasoning.sources import VCR_IMAGES, VCR_STEMS
from vlrepro.io.files import json_lines
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress

_CELLS = [f"{y} {x}" for y in ("top", "middle", "bottom") for x in ("left", "centre", "right")]

Things = Sequence[Thing]
Asked = tuple[str, list[str], list[str]]  # a question, answers and rationales: the right ones first


def write_scenes(folder: Path, settings: SceneSettings, seed: int) -> None:
    """Write each split that has any scenes into `folder`."""
    for split in VCR_STEMS:
        if getattr(settings, split):
            _write_split(folder, settings, seed, split)


def _write_split(folder: Path, settings: SceneSettings, seed: int, split: str) -> None:
    def write(number: int) -> str:
        """Write a scene's image and boxes, and return the lines of its questions."""
        scene, records = make_scene(settings, seed, split, number)
        metadata = {
            "width": scene.side,
            "height": scene.side,
            "names": records[0]["objects"],
            "boxes": [[*thing.box, 1.0] for thing in scene.things],
        }
        (folder / VCR_IMAGES / records[0]["img_fn"]).write_bytes(compress(scene.draw(), "png"))
        (folder / VCR_IMAGES / records[0]["metadata_fn"]).write_bytes(json.dumps(metadata).encode())
        return json_lines(records)

    stem, count = VCR_STEMS[split], getattr(settings, split)
    (folder / VCR_IMAGES / stem).mkdir(parents=True)
    with (
        (folder / f"{stem}.jsonl").open("wb") as table,
        Progress(f"Drawing {split} scenes", count) as progress,
    ):
        for done, lines in enumerate(ordered_map(write, range(count)), start=1):
            table.write(lines.encode())
            progress.update(done)


def make_scene(
    settings: SceneSettings, seed: int, split: str, number: int
) -> tuple[Scene, list[dict[str, Any]]]:
    """Return a split's scene with this number, and its questions as VCR's records."""
    rng, stem = Random(derive_seed("questions", seed, split, number)), VCR_STEMS[split]
    scene, records = _random_scene(rng, settings.side), []
    for at in range(number * settings.questions, (number + 1) * settings.questions):
        kind, ask = _TURNS[at % len(_TURNS)]
        question, answers, rationales = ask(scene.things, rng)
        record: dict[str, Any] = {
            "annot_id": f"{stem}-{at}",
            "img_fn": f"{stem}/{number}.png",
            "metadata_fn": f"{stem}/{number}.json",
            "objects": ["object"] * len(scene.things),
            "question_type": kind,
            "question": _as_sentence(question),
        }
        for name, choices in {"answer": answers, "rationale": rationales}.items():
            order = rng.sample(range(VCR_CHOICES), VCR_CHOICES)
            record[f"{name}_choices"] = [_as_sentence(choices[n]) for n in order]
            record[f"{name}_label"] = order.index(0)
        records.append(record)
    return scene, records


def _random_scene(rng: Random, side: int) -> Scene:
    """Arrange four objects, two of one colour, so that every question can have every answer."""
    while True:
        colours = rng.sample(list(COLOURS), 3)
        kinds = list(zip(rng.sample(list(NOUNS), 4), [*colours, colours[0]], strict=True))
        arranged = arrange(rng.sample(kinds, len(kinds)), rng, side, cells=3)
        things = tuple(rng.sample(arranged.things, len(kinds)))
        if all(_in_relation(things, r) for r in OPPOSITES) and _comparable(things, True, True):
            return Scene(things, side)


def _as_sentence(text: str) -> Sentence:
    return [json.loads(word) if word[0] == "[" else word for word in text.split()]


# The types of question


def _ask_identity(things: Things, rng: Random) -> Asked:
    tag = rng.randrange(len(things))
    thing = things[tag]
    answers = [f"[{tag}] is {_with_article(noun)} ." for noun in _four_nouns(thing, things, rng)]
    reasons = [f"[{tag}] shows a {c} {thing.noun} ." for c in _four_colours(thing, things, rng)]
    return f"What is [{tag}] ?", answers, reasons


def _ask_attribute(things: Things, rng: Random) -> Asked:
    tag = rng.randrange(len(things))
    thing = things[tag]
    sizes = sorted(SIZES, key=lambda size: size != thing.size)
    colours = _four_colours(thing, things, rng)[:2]
    answers = [f"[{tag}] is {size} and {colour} ." for size in sizes for colour in colours]
    reasons = [f"[{tag}] shows a {thing.colour} {n} ." for n in _four_nouns(thing, things, rng)]
    return f"What does [{tag}] look like ?", answers, reasons


def _ask_place(things: Things, rng: Random) -> Asked:
    tag = rng.randrange(len(things))
    thing = things[tag]
    taken = [_CELLS[3 * other.row + other.column] for other in things]
    cells = _four_values(taken[tag], taken, _CELLS, rng)
    reasons = [f"The {noun} is at the {cells[0]} ." for noun in _four_nouns(thing, things, rng)]
    return f"Where is [{tag}] ?", [f"[{tag}] is at the {cell} ." for cell in cells], reasons


def _ask_relation(things: Things, rng: Random) -> Asked:
    relations = rng.sample(list(OPPOSITES), VCR_CHOICES)
    a, b = rng.choice(_in_relation(things, relations[0]))
    answers = [f"[{a}] is {relation} [{b}] ." for relation in relations]
    absent = [noun for noun in NOUNS if all(noun != thing.noun for thing in things)]
    nouns = _both_ways(things[a].noun, things[b].noun, absent, rng)
    reasons = [f"The {first} is {relations[0]} the {second} ." for first, second in nouns]
    return f"Where is [{a}] from [{b}] ?", answers, reasons


def _ask_comparison(things: Things, rng: Random) -> Asked:
    outcomes = rng.sample([(x, y) for x in (True, False) for y in (True, False)], VCR_CHOICES)
    a, b = rng.choice(_comparable(things, *outcomes[0]))
    answers = [
        f"[{a}] is {'larger' if is_larger else 'smaller'} than [{b}] , "
        f"in {'the same' if is_alike else 'another'} colour ."
        for is_larger, is_alike in outcomes
    ]
    colours = _four_colours(things[a], things, rng)
    if things[a].colour == things[b].colour:
        pairs = [(colour, colour) for colour in colours]
    else:
        pairs = _both_ways(things[a].colour, things[b].colour, colours, rng)
    reasons = [f"[{a}] is {first} and [{b}] is {second} ." for first, second in pairs]
    return f"How does [{a}] compare with [{b}] ?", answers, reasons


# The types of question, in turn. Half of those about position ask for a place, half for a relation.
_TURNS = (
    ("identity", _ask_identity),
    ("attribute", _ask_attribute),
    ("position", _ask_place),
    ("comparison", _ask_comparison),
    ("identity", _ask_identity),
    ("attribute", _ask_attribute),
    ("position", _ask_relation),
    ("comparison", _ask_comparison),
)


# The choices, and the objects that a question can be about


def _four_values(true: str, present: Sequence[str], known: Sequence[str], rng: Random) -> list[str]:
    """Return the true value, and then three false ones.

    Those of the scene's other objects come first, so that it matters which object is meant.
    """
    near = sorted(set(present) - {true})
    far = [value for value in known if value not in present]
    return [true, *rng.sample(near, len(near)), *rng.sample(far, VCR_CHOICES - 1)][:VCR_CHOICES]


def _four_nouns(thing: Thing, things: Things, rng: Random) -> list[str]:
    return _four_values(thing.noun, [other.noun for other in things], list(NOUNS), rng)


def _four_colours(thing: Thing, things: Things, rng: Random) -> list[str]:
    return _four_values(thing.colour, [other.colour for other in things], list(COLOURS), rng)


def _both_ways(first: str, second: str, others: list[str], rng: Random) -> list[tuple[str, str]]:
    """Return the true pair and a pair of other values, each in both orders."""
    third, fourth = rng.sample([value for value in others if value not in (first, second)], 2)
    return [(first, second), (second, first), (third, fourth), (fourth, third)]


def _pairs(things: Things, fits: Callable[[Thing, Thing], bool]) -> list[tuple[int, int]]:
    """List the tags of the ordered pairs of objects that fit."""
    return [(a, b) for a, b in permutations(range(len(things)), 2) if fits(things[a], things[b])]


def _in_relation(things: Things, relation: str) -> list[tuple[int, int]]:
    return _pairs(things, lambda a, b: a.relation_to(b) == relation)


def _comparable(things: Things, is_larger: bool, is_alike: bool) -> list[tuple[int, int]]:
    """List the pairs whose first is the larger, or the smaller, with colours alike or not."""
    sizes = ("large", "small") if is_larger else ("small", "large")
    return _pairs(
        things, lambda a, b: ((a.size, b.size), a.colour == b.colour) == (sizes, is_alike)
    )


def _with_article(phrase: str) -> str:
    return f"{'an' if phrase[0] in 'aeiou' else 'a'} {phrase}"
