"""A question as VCR writes it, checked. No field but those named here is ever read."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from vlrepro.errors import UserError
from vlrepro.io.textfiles import is_damaged, tidy

CHOICES, MOST_CHOICES = 4, 26  # as in VCR; and as there are letters
Word = str | list[int]  # a list is a tag: the objects that it refers to, counted from 0
Sentence = list[Word]

_TAG = re.compile(r"(\[\s*-?\d+(?:\s*,\s*-?\d+)*\s*\])")
_PEOPLE = (
    "Casey Riley Jessie Jackie Avery Jaime Peyton Kerry Jody Kendall Frankie Pat Quinn Alex Robin "
    "Morgan Taylor Jordan Sam Charlie Drew Lee Dana Kim"
)
_ASKING = {"why", "what", "how", "who", "where", "which", "when"}
_MOST_CHARACTERS = 100_000


@dataclass(frozen=True)
class Question:
    id: str
    kind: str
    names: list[str]  # what each object is called in the text
    question: Sentence
    answers: list[Sentence]
    rationales: list[Sentence]  # it may have none
    answer_label: int | None
    rationale_label: int | None

    @property
    def sentences(self) -> list[Sentence]:
        return [self.question, *self.answers, *self.rationales]

    @property
    def is_labelled(self) -> bool:
        return self.answer_label is not None and (
            self.rationale_label is not None or not self.rationales
        )


def wrong(place: str, problem: str, fix: str = "Correct the item.") -> UserError:
    return UserError(f"{place}: {problem}. {fix}")


def shown(value: Any) -> str:
    return json.dumps(value, default=str)[:60]


def plain(value: Any) -> Any:
    """As JSON would give it. Tables hold arrays for lists, and NaN for what is absent."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else plain(item) for item in value]
    return None if isinstance(value, float) and value != value else value


def _require_short(characters: int, what: str, place: str) -> None:
    if characters > _MOST_CHARACTERS:
        raise wrong(place, f"{what} has {characters:,} characters", "Shorten it.")


def _text(value: str, what: str, place: str) -> str:
    _require_short(len(value), what, place)
    if is_damaged(value):
        raise wrong(place, f"{what} is not valid Unicode", "Save the file as UTF-8.")
    return tidy(value)


def _tag(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d{1,9}", text)]


def _split(text: str) -> Sentence:
    """Punctuation stands alone, as in VCR."""
    words: Sentence = []
    for part in _TAG.split(text):
        spaced = (f" {c} " if unicodedata.category(c)[0] == "P" else c for c in part)
        words += [_tag(part)] if _TAG.fullmatch(part) else "".join(spaced).split()
    return words


def _sentence(value: Any, what: str, objects: int, place: str) -> Sentence:
    """A list of words and tags, or text such as "Why is [0] holding [1, 2]?"."""
    if isinstance(value, str):
        if re.match(r"""\s*\[\s*['"\[]""", value):
            raise wrong(
                place, f"{what} is a list in quotes", "Give the list itself, or plain text."
            )
        value = _split(_text(value, what, place))
    if not isinstance(value, list):
        raise wrong(place, f"{what} is {shown(value)}, not text or a list of words")
    _require_short(sum(len(word) for word in value if isinstance(word, str | list)), what, place)
    words: Sentence = []
    for given in value:
        word = _tag(given) if isinstance(given, str) and _TAG.fullmatch(given.strip()) else given
        if isinstance(word, str):
            words += filter(None, [_text(word, what, place)])
        elif not (isinstance(word, list) and word and all(type(n) is int for n in word)):
            raise wrong(place, f"{what} holds {shown(word)}, neither a word nor a tag such as [0]")
        elif not all(0 <= number < objects for number in word):
            known = f"the objects are 0 to {objects - 1}" if objects else "there are no objects"
            raise wrong(place, f"{what} has the tag {shown(word)}, but {known}")
        else:
            words.append(word)
    if not words:
        raise wrong(place, f"{what} is empty")
    return words


def _choices(value: Any, key: str, objects: int, place: str) -> list[Sentence]:
    if not isinstance(value, list):
        raise wrong(place, f"{key} is {shown(value)}, not a list of choices")
    if not 2 <= len(value) <= MOST_CHOICES:
        raise wrong(
            place, f"{key} is a list of {len(value)}", f"Give from 2 to {MOST_CHOICES} choices."
        )
    return [_sentence(choice, f"{key}[{n}]", objects, place) for n, choice in enumerate(value)]


def _label(value: Any, key: str, count: int, place: str) -> int | None:
    """Tables that have passed through pandas write 1.0 for 1."""
    if value is not None and (isinstance(value, bool) or value not in range(count)):
        raise wrong(place, f"{key} is {shown(value)}", f"Give a number from 0 to {count - 1}.")
    return None if value is None else int(value)


def names_of(objects: Any, place: str) -> list[str]:
    """People are named in their order, so that the names are the same in every run."""
    if not isinstance(objects, list) or not all(isinstance(n, str) and n.strip() for n in objects):
        raise wrong(place, f'objects is {shown(objects)}, not a list such as ["person", "cup"]')
    people, names = cycle(_PEOPLE.split()), [_text(name, "objects", place) for name in objects]
    return [next(people) if name.lower() == "person" else name for name in names]


def class_of(name: str) -> str:
    return "person" if name in _PEOPLE.split() else name


def _kind(given: Any, question: Sentence, place: str) -> str:
    if isinstance(given, str | int) and (kind := _text(str(given), "question_type", place)):
        return kind
    words = (word.lower() for word in question if isinstance(word, str))
    return next((word for word in words if word in _ASKING), "other")


def read_question(record: Mapping[str, Any], id: str, names: list[str], place: str) -> Question:
    def field(key: str) -> Any:
        if (value := plain(record.get(key))) is None:
            raise wrong(place, f"{key} is missing")
        return value

    def choices(key: str) -> list[Sentence]:
        return _choices(field(key), key, len(names), place)

    question = _sentence(field("question"), "question", len(names), place)
    labels = {key: plain(record.get(key)) for key in ("answer_label", "rationale_label")}
    has_rationales = (
        plain(record.get("rationale_choices")) not in (None, [])
        or labels["rationale_label"] is not None
    )
    answers = choices("answer_choices")
    rationales = choices("rationale_choices") if has_rationales else []
    return Question(
        id,
        _kind(record.get("question_type"), question, place),
        names,
        question,
        answers,
        rationales,
        _label(labels["answer_label"], "answer_label", len(answers), place),
        _label(labels["rationale_label"], "rationale_label", len(rationales), place),
    )


def tagged(sentences: Sequence[Sentence]) -> set[int]:
    return {n for words in sentences for word in words if isinstance(word, list) for n in word}


def spelt(sentence: Sentence, names: Sequence[str]) -> list[tuple[str, int | None]]:
    """Each word, with the object that it names, if any."""
    words: list[tuple[str, int | None]] = []
    for word in sentence:
        if isinstance(word, str):
            words += [(part, None) for part in word.split()]
            continue
        for at, number in enumerate(word):
            words += [("and", None)] * bool(at) + [(part, number) for part in names[number].split()]
    return words


def as_text(sentence: Sentence, names: Sequence[str]) -> str:
    return " ".join(word for word, _ in spelt(sentence, names))
