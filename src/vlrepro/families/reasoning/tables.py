"""A plain table of image, question, choices and answer, as records in VCR's form."""

import ast
import csv
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from vlrepro.errors import UserError, first_line, listed
from vlrepro.families.reasoning.questions import MOST_CHOICES, plain, shown, wrong
from vlrepro.io.textfiles import parse_json_line, stream_lines, tidy

SUFFIXES = ".jsonl", ".jsonl.gz", ".csv", ".tsv", ".parquet"
Record = Mapping[str, Any]
_NAMES = {
    "image": ("image", "img_fn", "file_name", "filename", "image_path"),
    "question": ("question", "hypothesis"),
    "answer": ("answer", "label"),
    "choices": ("choices", "options", "answer_choices"),
    "split": ("split",),
}
_KEPT = "rationale_choices", "rationale_label", "question_type", "annot_id"
_ONE_CHOICE = re.compile(r"(choice|option)_?(\d+|[a-z])|[a-h]")


def _delimited(path: Path) -> Iterator[tuple[str, Record]]:
    lines = (line + "\n" for line in stream_lines(path))
    start = [line for line in [next(lines, "")] if not re.fullmatch(r"sep=.\n", line)] or [
        next(lines, "")
    ]
    rows = csv.reader(chain(start, lines), delimiter=max(",\t;", key=start[0].count), strict=True)
    try:
        filled = (row for row in rows if "".join(row).strip())
        header = next(filled, [])
        for row in filled:
            place = f"{path}, line {rows.line_num}"
            if "".join(row[len(header) :]).strip():
                raise wrong(place, "there are more fields than columns", "Put its texts in quotes.")
            yield place, {k: v.strip() or None for k, v in zip(header, row, strict=False)}
    except csv.Error as error:
        raise wrong(f"{path}, line {rows.line_num}", str(error), "Check its quotes.") from None


def read_records(path: Path) -> Iterator[tuple[str, Record]]:
    """Each with its place."""
    if path.suffix.lower() in (".csv", ".tsv"):
        yield from _delimited(path)
    elif path.suffix.lower() == ".parquet":
        try:
            rows = chain.from_iterable(b.to_pylist() for b in pq.ParquetFile(path).iter_batches())
            yield from ((f"{path}, row {n}", row) for n, row in enumerate(rows, start=1))
        except pa.ArrowException as error:
            raise UserError(
                f"{path} cannot be read ({first_line(error)}). Copy it again."
            ) from None
    else:
        decoder = json.JSONDecoder(strict=False)
        for number, line in enumerate(stream_lines(path), start=1):
            if line.strip():
                yield (
                    (place := f"{path}, line {number}"),
                    parse_json_line(line.strip(), place, decoder),
                )


def _by_name(record: Record) -> dict[str, Any]:
    return {re.sub(r"\s+", "_", key.strip().lower()): plain(value) for key, value in record.items()}


def _text(value: Any) -> str:
    return tidy(str(value).removesuffix(".0") if isinstance(value, float) else str(value))


def _listed(cell: Any, place: str) -> Any:
    """A list, as it is or as JSON or Python prints it, or texts between bars."""
    if not isinstance(cell, str):
        return cell
    if not cell.startswith("["):
        return cell.split("|")
    try:
        if re.search(r"""['"]\s+['"]""", cell) and not re.search(r"""['"],\s*['"]""", cell):
            raise ValueError  # NumPy prints no commas, and Python would join the texts
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise wrong(place, f'{shown(cell)} is not a list such as ["one", "two"]') from None


def _number(answer: str, choices: Sequence[str], style: str) -> int | None:
    names = {
        "text": [choice.casefold() for choice in choices],
        "letter": [*ascii_lowercase[: len(choices)]],
        "number from 0": [str(number) for number in range(len(choices))],
        "number from 1": [str(number + 1) for number in range(len(choices))],
    }[style]
    return names.index(answer.casefold()) if answer.casefold() in names else None


@dataclass
class Columns:
    """How the training table is read, and so all the others."""

    names: Mapping[str, str]  # by role
    choices: Sequence[str]  # the columns, if each has its own
    extras: Sequence[str]  # those of VCR's that it has
    classes: Sequence[str] = ()  # the choices, if no column has any
    style: str = "text"  # in which an answer names its choice

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """None for VCR's own records."""
        _, first = next(read_records(path), ("", {"img_fn": None}))
        if "img_fn" in first and not {*_NAMES["answer"]} & _by_name(first).keys():
            return None
        header = [*_by_name(first)]
        names = {role: next(filter(header.__contains__, each), "") for role, each in _NAMES.items()}
        if lacking := [role for role in ("image", "question", "answer") if not names[role]]:
            raise UserError(
                f"{path} has no column {lacking[0]!r}, only {listed(header, 10)}. Name its columns "
                "image, question, choices and answer."
            )
        choices = [] if names["choices"] else [*filter(_ONE_CHOICE.fullmatch, header)]
        columns = cls(names, choices, [name for name in _KEPT if name in header])
        columns._learn_answers(path)
        return columns

    def _learn_answers(self, path: Path) -> None:
        """The style that fits most rows, since in one row "2" may be a text or a number."""
        rows = [(place, _by_name(record)) for place, record in read_records(path)]
        given = [(place, row) for place, row in rows if row.get(self.names["answer"]) is not None]
        answers = [_text(row[self.names["answer"]]) for _, row in given]
        if not (self.names["choices"] or self.choices):
            self.classes = sorted({answer.casefold(): answer for answer in answers}.values())
            if not 2 <= len(self.classes) <= MOST_CHOICES:
                raise UserError(
                    f"{path} has no column 'choices', and {len(self.classes)} different answers. "
                    f"Add that column, or give from 2 to {MOST_CHOICES}."
                )
        choices = [self._choices(row, place) for place, row in given]
        self.style = max(
            ("text", "letter", "number from 0", "number from 1"),
            key=lambda style: sum(
                _number(*pair, style) is not None for pair in zip(answers, choices, strict=True)
            ),
        )

    def _choices(self, row: Record, place: str) -> list[str]:
        if not self.names["choices"]:
            cells = [row.get(name) for name in self.choices]
            while cells and cells[-1] is None:
                cells.pop()
        elif not isinstance(cells := _listed(row.get(self.names["choices"]), place), list):
            raise wrong(place, f"{self.names['choices']} is {shown(cells)}, not a list")
        return [*self.classes] or ["" if cell is None else _text(cell) for cell in cells]

    def split_of(self, record: Record) -> str | None:
        return _text(value).lower() if (value := _by_name(record).get("split")) else None

    def in_vcr_form(self, record: Record, place: str) -> dict[str, Any]:
        row = _by_name(record)
        choices, answer = self._choices(row, place), row.get(self.names["answer"])
        label = None if answer is None else _number(_text(answer), choices, self.style)
        if label is None and answer is not None:
            problem = f"the answer {shown(answer)} names none of {shown(choices)}"
            raise wrong(place, problem, f"Give the right choice's {self.style}.")
        kept = {key: row.get(key) for key in _KEPT}
        kept["rationale_choices"] = _listed(kept["rationale_choices"], place)
        if re.fullmatch(r"\d{1,9}(\.0)?", str(kept["rationale_label"])):
            kept["rationale_label"] = float(str(kept["rationale_label"]))
        given = {
            "img_fn": row.get(self.names["image"]),
            "question": row.get(self.names["question"]),
        }
        return {**kept, **given, "answer_choices": choices, "answer_label": label}

    def __str__(self) -> str:
        used = [name for name in (*self.names.values(), *self.choices, *self.extras) if name]
        classes = f" Every question has the choices {listed(self.classes, 8)}." * bool(self.classes)
        style = f"An answer is its choice's {self.style}."
        return f"Of its columns, {', '.join(used)} are read. {style}{classes}"
