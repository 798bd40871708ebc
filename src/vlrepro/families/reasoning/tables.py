"""A plain table of image, question, choices and answer, as records in VCR's form."""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Self

from vlrepro.data.records import (
    EXTENSIONS,
    PlacedRecords,
    Record,
    has_extension,
    read_records,
    split_named,
)
from vlrepro.errors import UserError, listed
from vlrepro.families.reasoning.questions import MOST_CHOICES, plain, shown, wrong
from vlrepro.io.textfiles import tidy

VCR_STEMS = {"train": "train", "valid": "val", "test": "test"}  # of its tables, by split
_NAMES = {
    "image": ("image", "img_fn", "file_name", "filename", "image_path"),
    "question": ("question", "hypothesis"),
    "answer": ("answer", "label", "answer_label"),
    "choices": ("choices", "options", "answer_choices"),
    **{
        name: (name,)
        for name in ("split", "rationale_choices", "rationale_label", "question_type", "annot_id")
    },
}
_ONE_CHOICE = re.compile(r"((?:choice|option|answer)_?|a(?=\d)|(?=\D))(\d+|[a-z])")
_NUMBERINGS = {
    "letter": [*ascii_lowercase],
    "number from 0": [str(number) for number in range(MOST_CHOICES)],
    "number from 1": [str(number + 1) for number in range(MOST_CHOICES)],
}


def _choice_columns(names: Sequence[str]) -> list[str]:
    """The longest unbroken run, such as A, B and C, or choice_1 and choice_2."""
    schemes: dict[str, dict[str, str]] = defaultdict(dict)
    for found in filter(None, map(_ONE_CHOICE.fullmatch, names)):
        schemes[found[1]][found[2]] = found[0]
    runs = (
        [scheme[mark] for mark in takewhile(scheme.__contains__, marks)]
        for scheme in schemes.values()
        for marks in _NUMBERINGS.values()
    )
    return max((run for run in runs if len(run) > 1), key=len, default=[])


@lru_cache(64)
def _roles(keys: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """The key that has each role, and the keys of single choices."""
    names = {re.sub(r"[\s-]+", "_", key.strip().lower()): key for key in keys}
    roles = {role: names[n] for role, each in _NAMES.items() for n in each[::-1] if n in names}
    return roles, [] if "choices" in roles else [names[n] for n in _choice_columns([*names])]


def _is_header(names: Sequence[str]) -> bool:
    roles, _ = _roles(tuple(names))
    return "image" in roles and "question" in roles


def read_questions(path: Path, encoding: str | None) -> PlacedRecords:
    """Yield each record of a table of questions, after its place."""
    return read_records(path, encoding, _is_header)


def _text(value: Any) -> str:
    """pandas writes 1.0 for 1 in a column that has gaps."""
    return re.sub(r"^(\d+)\.0$", r"\1", tidy(str(value)))


def _listed(cell: Any, place: str) -> Any:
    """A list, as it is or as JSON or Python prints it, or texts between bars."""
    if not isinstance(cell, str):
        return cell
    if not cell.startswith("["):
        return cell.split("|")
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    try:
        if re.search(r"""['"]\s+['"]""", cell) and not re.search(r"""['"],\s*['"]""", cell):
            raise ValueError  # NumPy prints no commas, and Python would join the texts
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise wrong(place, f'{shown(cell)} is not a list such as ["one", "two"]') from None


@dataclass(frozen=True)
class _Row:
    cells: dict[str, Any]  # by role
    choices: list[str]
    answer: str | None

    @classmethod
    def of(cls, record: Record, place: str) -> Self:
        roles, single = _roles(tuple(record))
        cells = {role: plain(record[key]) for role, key in roles.items()}
        choices = _listed(cells.get("choices", [plain(record[key]) for key in single]), place)
        if not isinstance(choices, list):
            raise wrong(place, f"the choices are {shown(choices)}, not a list")
        while choices and choices[-1] is None:
            choices.pop()
        answer = None if cells.get("answer") is None else _text(cells["answer"])
        return cls(cells, ["" if each is None else _text(each) for each in choices], answer)


def _number(answer: str | None, choices: Sequence[str], style: str) -> int | None:
    names = _NUMBERINGS.get(style, [choice.casefold() for choice in choices])[: len(choices)]
    return names.index(answer.casefold()) if answer and answer.casefold() in names else None


def split_of(record: Record, place: str) -> str:
    key = _roles(tuple(record))[0].get("split")
    name = _text((key and plain(record[key])) or "train").lower()
    if not (split := split_named(name)):
        raise wrong(place, f"the split is {shown(name)}", "Write train, val or test.")
    return split


def _labelled_training_rows(path: Path, encoding: str | None) -> Iterator[_Row]:
    for place, record in read_questions(path, encoding):
        if split_of(record, place) == "train" and (row := _Row.of(record, place)).answer:
            yield row


def _classes(rows: Sequence[_Row], path: Path, unread: Sequence[str]) -> list[str]:
    classes = sorted({str(row.answer).casefold(): str(row.answer) for row in rows}.values())
    are_marks = all(re.fullmatch(r"-?\d+|[A-Za-z]", name) for name in classes)
    if not 2 <= len(classes) <= MOST_CHOICES or (are_marks and unread):
        raise UserError(
            f"{path} has no column 'choices', and its answers are {listed(classes, 5) or 'none'}. "
            f"Name the choices' columns A, B and so on, or give from 2 to {MOST_CHOICES} different "
            "answers in words."
        )
    return classes


def _style(rows: Sequence[_Row], path: Path) -> str:
    """That which fits most rows, since in one row "2" may be a text or a number."""
    labels = {s: [_number(r.answer, r.choices, s) for r in rows] for s in ("text", *_NUMBERINGS)}
    best = min(labels, key=lambda style: labels[style].count(None))
    for other, found in labels.items():
        if None not in found and found != labels[best]:
            raise UserError(
                f"{path}: each answer could be its choice's {best} or its {other}. Give the "
                "choice's letter instead, with A for the first."
            )
    return best


@dataclass(frozen=True)
class Columns:
    """How the training table is read, and so all the others."""

    read: Sequence[str]
    unread: Sequence[str]
    classes: Sequence[str]  # the choices, if no column has any
    style: str  # in which an answer names its choice

    @classmethod
    def of(cls, path: Path, encoding: str | None) -> Self | None:
        """None for VCR's own records."""
        _, first = next(read_questions(path, encoding), ("", {"img_fn": None}))
        roles, single = _roles(tuple(first))
        is_vcrs = "answer" not in roles or {"answer_choices", "answer_label"} <= first.keys()
        if "img_fn" in first and is_vcrs and has_extension(path, EXTENSIONS["json"]):
            return None
        if lacking := [role for role in ("image", "question", "answer") if role not in roles]:
            raise UserError(
                f"{path} has no column {lacking[0]!r}, only {listed([*first], 10)}. Name its "
                "columns image, question, choices and answer."
            )
        read, rows = [*roles.values(), *single], [*_labelled_training_rows(path, encoding)]
        unread = [key for key in first if key and key not in read]
        if single or "choices" in roles:
            return cls(read, unread, [], _style(rows, path))
        return cls(read, unread, _classes(rows, path, unread), "text")

    def in_vcr_form(self, record: Record, place: str) -> dict[str, Any]:
        row = _Row.of(record, place)
        cells, choices = row.cells, row.choices or [*self.classes]
        if (label := _number(row.answer, choices, self.style)) is None and row.answer:
            problem = f"the answer {shown(row.answer)} names none of {shown(choices)}"
            raise wrong(place, problem, f"Give the right choice's {self.style}, or nothing.")
        rationales, reason = (
            _listed(cells.get("rationale_choices"), place),
            cells.get("rationale_label"),
        )
        if reason is not None and isinstance(rationales, list):
            styles = "text", "letter", "number from " + "01"[self.style == "number from 1"]
            found = (_number(_text(reason), [*map(_text, rationales)], s) for s in styles[::-1])
            reason = next((number for number in found if number is not None), str(reason))
        answers = {"img_fn": cells.get("image"), "answer_choices": choices, "answer_label": label}
        return cells | answers | {"rationale_choices": rationales, "rationale_label": reason}

    def __str__(self) -> str:
        unread = f", and not {listed(self.unread, 8)}" * bool(self.unread)
        classes = f" Every question has the choices {listed(self.classes, 8)}." * bool(self.classes)
        style = f"An answer is its choice's {self.style}."
        return f"The columns {', '.join(self.read)} are read{unread}. {style}{classes}"
