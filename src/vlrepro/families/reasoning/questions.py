"""A question as VCR writes it, and the checks of its fields.

A sentence is a list of words and tags, such as `["Why", "is", [0], "here", "?"]`. A tag lists the
objects of the image that it refers to, counted from 0. Only the fields that are named here are
ever read, so that no other can give the label away.
"""

import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from vlrepro.errors import UserError
from vlrepro.io.textfiles import is_damaged, tidy

Word = str | list[int]  # a list is a tag
Sentence = list[Word]

VCR_CHOICES = 4
MOST_CHOICES = 26  # one for each letter
_MOST_CHARACTERS = 100_000
_TAG = re.compile(r"(\[\s*-?\d+(?:\s*,\s*-?\d+)*\s*\])")
_FIRST_NAMES = (
    "Casey Riley Jessie Jackie Avery Jaime Peyton Kerry Jody Kendall Frankie Pat Quinn Alex Robin "
    "Morgan Taylor Jordan Sam Charlie Drew Lee Dana Kim"
)
_QUESTION_WORDS = {"why", "what", "how", "who", "where", "which", "when"}


@dataclass(frozen=True)
class Question:
    """A question with its choices. Its fields' names are stored in `data/prepared`."""

    id: str
    kind: str  # VCR's `question_type`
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
        """Whether it has its answer's label and, if it has rationales, their label too."""
        return self.answer_label is not None and (
            self.rationale_label is not None or not self.rationales
        )


def query_and_candidates(
    question: Question, given_answer: int | None
) -> tuple[list[Sentence], list[Sentence]]:
    """Return what a network is asked, and the sentences that it chooses among.

    These are the question and its answers or, given an answer, both of those and the rationales.
    """
    if given_answer is None:
        return [question.question], question.answers
    if given_answer >= len(question.answers):  # another question of the batch has so many
        return [question.question], []
    return [question.question, question.answers[given_answer]], question.rationales


def tagged_objects(sentences: Sequence[Sentence]) -> set[int]:
    """Return the objects that any tag in the sentences refers to."""
    tags = (word for sentence in sentences for word in sentence if isinstance(word, list))
    return {number for tag in tags for number in tag}


def spell_out(sentence: Sentence, names: Sequence[str]) -> list[tuple[str, int | None]]:
    """List a sentence's words with names in place of tags, each with the object that it names."""
    words: list[tuple[str, int | None]] = []
    for word in sentence:
        if isinstance(word, str):
            words += [(part, None) for part in word.split()]
            continue
        for position, number in enumerate(word):
            if position > 0:
                words.append(("and", None))
            words += [(part, number) for part in names[number].split()]
    return words


def as_text(sentence: Sentence, names: Sequence[str]) -> str:
    """Return a sentence as plain text, with the objects' names in place of tags."""
    return " ".join(word for word, _ in spell_out(sentence, names))


def right_answer(question: Question) -> str:
    """Return the text of a labelled question's right answer."""
    assert question.answer_label is not None
    return as_text(question.answers[question.answer_label], question.names)


# Reading a user's record


def item_error(place: str, problem: str, fix: str = "Correct the item.") -> UserError:
    """Return the error for a faulty item at `place`, such as "train.csv, line 7"."""
    return UserError(f"{place}: {problem}. {fix}")


def excerpt(value: Any) -> str:
    """Return the start of a value as JSON, for a message."""
    return json.dumps(value, default=str)[:60]


def json_value(value: Any) -> Any:
    """Return a value as JSON would hold it. Tables have arrays for lists, and NaN for null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else json_value(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def name_objects(classes: Any, place: str) -> list[str]:
    """Return what each object is called: its class or, for a person, a first name.

    People are named in their order, so that the names are the same in every run.
    """
    if not isinstance(classes, list) or not all(isinstance(c, str) and c.strip() for c in classes):
        problem = f'objects is {excerpt(classes)}, not a list such as ["person", "cup"]'
        raise item_error(place, problem)
    first_names = cycle(_FIRST_NAMES.split())
    names = [_read_text(name, "objects", place) for name in classes]
    return [next(first_names) if name.lower() == "person" else name for name in names]


def class_of(name: str) -> str:
    """Return the class of the object that `name_objects` gave this name."""
    return "person" if name in _FIRST_NAMES.split() else name


def read_question(record: Mapping[str, Any], id: str, names: list[str], place: str) -> Question:
    """Check a record with VCR's fields, and return its question. `names` are its objects'."""

    def optional(key: str) -> Any:
        return json_value(record.get(key))

    def required(key: str) -> Any:
        if (value := optional(key)) is None:
            raise item_error(place, f"{key} is missing")
        return value

    def choices(key: str) -> list[Sentence]:
        return _read_choices(required(key), key, len(names), place)

    def label(key: str, count: int) -> int | None:
        return _read_label(optional(key), key, count, place)

    question = _read_sentence(required("question"), "question", len(names), place)
    answers, rationales = choices("answer_choices"), []
    if optional("rationale_choices") not in (None, []) or optional("rationale_label") is not None:
        rationales = choices("rationale_choices")
    return Question(
        id=id,
        kind=_read_kind(record.get("question_type"), question, place),
        names=names,
        question=question,
        answers=answers,
        rationales=rationales,
        answer_label=label("answer_label", len(answers)),
        rationale_label=label("rationale_label", len(rationales)),
    )


def _read_kind(given: Any, question: Sentence, place: str) -> str:
    """Return the given type of a question, or else its question word."""
    if isinstance(given, str | int) and (kind := _read_text(str(given), "question_type", place)):
        return kind
    words = (word.lower() for word in question if isinstance(word, str))
    return next((word for word in words if word in _QUESTION_WORDS), "other")


def _read_label(value: Any, key: str, count: int, place: str) -> int | None:
    """Return the number of one of `count` choices. pandas writes 1.0 for 1, which counts too."""
    if value is None:
        return None
    if isinstance(value, bool) or value not in range(count):
        fix = f"Give a number from 0 to {count - 1}."
        raise item_error(place, f"{key} is {excerpt(value)}", fix)
    return int(value)


def _read_choices(value: Any, key: str, objects: int, place: str) -> list[Sentence]:
    if not isinstance(value, list):
        raise item_error(place, f"{key} is {excerpt(value)}, not a list of choices")
    if not 2 <= len(value) <= MOST_CHOICES:
        fix = f"Give from 2 to {MOST_CHOICES} choices."
        raise item_error(place, f"{key} is a list of {len(value)}", fix)
    return [_read_sentence(each, f"{key}[{n}]", objects, place) for n, each in enumerate(value)]


def _read_sentence(value: Any, key: str, objects: int, place: str) -> Sentence:
    """Read a list of words and tags, or text such as "Why is [0] holding [1, 2]?"."""
    if isinstance(value, str):
        if re.match(r"""\s*\[\s*['"\[]""", value):
            fix = "Give the list itself, or plain text."
            raise item_error(place, f"{key} is a list in quotes", fix)
        value = _split_words(_read_text(value, key, place))
    if not isinstance(value, list):
        raise item_error(place, f"{key} is {excerpt(value)}, not text or a list of words")
    _require_short(sum(len(word) for word in value if isinstance(word, str | list)), key, place)
    words = [_read_word(word, key, objects, place) for word in value]
    if not any(words):
        raise item_error(place, f"{key} is empty")
    return [word for word in words if word]


def _read_word(word: Any, key: str, objects: int, place: str) -> Word:
    """Read a word, which may be blank, or a tag, which may be in quotes."""
    if isinstance(word, str):
        if not _TAG.fullmatch(word.strip()):
            return _read_text(word, key, place)
        word = _parse_tag(word)
    if not (isinstance(word, list) and word and all(type(number) is int for number in word)):
        problem = f"{key} holds {excerpt(word)}, neither a word nor a tag such as [0]"
        raise item_error(place, problem)
    if not all(0 <= number < objects for number in word):
        known = f"the objects are 0 to {objects - 1}" if objects else "there are no objects"
        raise item_error(place, f"{key} has the tag {excerpt(word)}, but {known}")
    return word


def _split_words(text: str) -> Sentence:
    """Split text into words and tags. Each mark of punctuation is a word, as in VCR."""
    words: Sentence = []
    for part in _TAG.split(text):
        if _TAG.fullmatch(part):
            words.append(_parse_tag(part))
        else:
            spaced = (f" {c} " if unicodedata.category(c)[0] == "P" else c for c in part)
            words += "".join(spaced).split()
    return words


def _parse_tag(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d{1,9}", text)]


def _read_text(text: str, key: str, place: str) -> str:
    _require_short(len(text), key, place)
    if is_damaged(text):
        raise item_error(place, f"{key} is not valid Unicode", "Save the file as UTF-8.")
    return tidy(text)


def _require_short(characters: int, key: str, place: str) -> None:
    if characters > _MOST_CHARACTERS:
        raise item_error(place, f"{key} has {characters:,} characters", "Shorten it.")
