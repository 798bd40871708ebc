"""The generated sentences, checked against the pixels and not against the generator's own logic."""

import re
from random import Random

import numpy as np
import pytest
from PIL import ImageColor

from vlrepro.data.scenes import COLOURS, NOUNS, arrange
from vlrepro.families.captioner.scenes import HELD_OUT, false_claims, make_scene
from vlrepro.families.captioner.settings import SceneSettings

SETTINGS = SceneSettings(1, 1, 1, most_objects=4, side=98)
PHRASE = re.compile(rf"a (?:(small|large) )?({'|'.join(COLOURS)}) ({'|'.join(NOUNS)})")
STEPS = {"above": (1, 0), "below": (-1, 0), "left": (0, 1), "right": (0, -1)}


def scenes(split, count):
    return (make_scene(SETTINGS, 0, split, number) for number in range(count))


def coloured_cells(image):
    """The grid cell of each colour that is there."""
    pixels = np.asarray(image, int).reshape(2, 49, 2, 49, 3)
    areas = {
        name: (np.abs(pixels - ImageColor.getrgb(code)).max(-1) <= 3).sum((1, 3))
        for name, code in COLOURS.items()
    }
    cells = {max(areas, key=lambda name: areas[name][cell]): cell for cell in np.ndindex(2, 2)}
    return {name: np.array(cell) for name, cell in cells.items() if areas[name][cell] > 8}


def holds(sentence, scene):
    things = {thing.colour: thing for thing in scene.things}
    phrases = PHRASE.findall(sentence.lower())
    for size, colour, noun in phrases:
        thing = things.get(colour)
        if not thing or thing.noun != noun or size not in ("", thing.size):
            return False
    first, second = (np.array(things[colour].box[1::-1]) // 49 for _, colour, _ in phrases[:2])
    return tuple(second - first) == STEPS[re.search("|".join(STEPS), sentence)[0]]


@pytest.mark.parametrize("noun", NOUNS)
def test_every_thing_is_drawn_in_its_colour_inside_its_box(noun):
    for number, colour in enumerate(COLOURS):
        scene = arrange([(noun, colour)], Random(number), 98)
        (thing,), pixels = scene.things, np.array(scene.draw())
        assert coloured_cells(pixels)[colour].tolist() == [thing.row, thing.column]
        left, top, right, bottom = thing.box
        pixels[top:bottom, left:right] = 255
        assert (pixels == 255).all()


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_true_claims_hold_and_false_ones_do_not(split):
    kinds = set()
    for scene, claims in scenes(split, 150):
        assert all(holds(str(claim), scene) for claim in claims)
        for kind, false in false_claims(scene, claims[0], Random(0)).items():
            assert not holds(str(false), scene), (kind, str(false))
            kinds.add(kind)
            if kind.startswith("swap"):
                words = [sorted(re.findall(r"\w+", str(c).lower())) for c in (claims[0], false)]
                assert words[0] == words[1]
    assert len(kinds) == 7


def test_training_validation_and_test_scenes_share_no_held_out_combination():
    new = {
        split: {(t.noun, t.colour) for scene, _ in scenes(split, 600) for t in scene.things}
        & HELD_OUT
        for split in ("train", "valid", "test")
    }
    assert not new["train"]
    assert not new["valid"] & new["test"]
    assert new["valid"] | new["test"] == HELD_OUT
