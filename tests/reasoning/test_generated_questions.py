"""The generated questions: one choice is true of the scene, and the text does not say which."""

import re
from collections import Counter, defaultdict

import pytest

from vlrepro.families.reasoning.scenes import make_scene
from vlrepro.families.reasoning.settings import SceneSettings

SCENES = [make_scene(SceneSettings(1, 0, 0, 8, 96), 0, "train", number) for number in range(1000)]
STEPS = ["answer", "rationale"]


def written(sentence):
    return " ".join(word if isinstance(word, str) else str(word[0]) for word in sentence)


def is_true(text, things):
    """Read from the boxes, apart from how the questions were made."""

    def centre(thing):
        return (thing.box[0] + thing.box[2]) / 2, (thing.box[1] + thing.box[3]) / 2

    def width(thing):
        return thing.box[2] - thing.box[0]

    def cell(thing):
        x, y = (int(value // 32) for value in centre(thing))
        return f"{['top', 'middle', 'bottom'][y]} {['left', 'centre', 'right'][x]}"

    def stands(a, relation, b):
        (y, x), (other_y, other_x) = ((thing.row, thing.column) for thing in (a, b))
        if relation in ("above", "below"):
            return x == other_x and (y < other_y) == (relation == "above")
        return y == other_y and (x < other_x) == ("left" in relation)

    forms = {
        r"(\S+) is an? (\w+)": lambda a, noun: a.noun == noun,
        r"(\S+) shows a (\w+) (\w+)": lambda a, *kind: (a.colour, a.noun) == kind,
        r"(\S+) is (small|large) and (\w+)": lambda a, *look: (
            ("large" if width(a) > 25 else "small", a.colour) == look
        ),
        r"(\S+) is at the (.+)": lambda a, place: cell(a) == place,
        r"(\S+) is (above|below|to the \w+ of) (\S+)": stands,
        r"(\S+) is (\w+) than (\S+) , in (.+) colour": lambda a, size, b, colour: (
            (width(a) > width(b), a.colour == b.colour) == (size == "larger", colour == "the same")
        ),
        r"(\S+) is (\w+) and (\S+) is (\w+)": lambda a, x, b, y: (a.colour, b.colour) == (x, y),
    }
    named = {f"the_{one.noun}": one for one in things} | dict(zip("0123", things, strict=True))
    text = re.sub(r"^The (\w+) is (.*)", r"the_\1 is \2", text.removesuffix(" ."))
    text = re.sub(r"(above|below|of) the (\w+)$", r"\1 the_\2", text)
    if set(re.findall(r"the_\w+", text)) - named.keys():
        return False
    check, parts = next((f, m.groups()) for p, f in forms.items() if (m := re.fullmatch(p, text)))
    return check(*(named.get(part, part) for part in parts))


@pytest.mark.parametrize("step", STEPS)
def test_only_the_labelled_choice_is_true(step):
    for scene, records in SCENES[:300]:
        for record in records:
            truths = [is_true(written(words), scene.things) for words in record[f"{step}_choices"]]
            assert truths == [n == record[f"{step}_label"] for n in range(4)], record


@pytest.mark.parametrize("step", STEPS)
def test_no_word_in_any_place_makes_a_choice_likelier(step):
    counts = defaultdict(Counter)
    for record in (record for _, records in SCENES for record in records):
        for number, choice in enumerate(record[f"{step}_choices"]):
            for clue in [number, *enumerate(written(choice).split())]:
                counts[record["question_type"], clue][number == record[f"{step}_label"]] += 1
    assert {kind for kind, _ in counts} == {"identity", "attribute", "position", "comparison"}
    for clue, tally in counts.items():
        deviation = (0.25 * 0.75 / tally.total()) ** 0.5
        assert abs(tally[True] / tally.total() - 0.25) < 4.5 * deviation, clue
