"""spaCy's dependency parser, made to give one tree for each caption."""

import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError, first_line
from vlrepro.families.captioner.trees import ROOT, Word
from vlrepro.io.files import write_text

_NOT_NEEDED = [
    "attribute_ruler",
    "lemmatizer",
    "morphologizer",
    "ner",
    "senter",
    "tagger",
    "trainable_lemmatizer",
]


def tidy(caption: str) -> str:
    return " ".join(unicodedata.normalize("NFC", caption).replace("\0", "").split())


class Parser:
    def __init__(self, folder: Path, key: str) -> None:
        """`key` says where the folder was named."""
        import spacy  # it takes seconds, and training reads stored parses

        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._pipeline: Any = spacy.load(folder, exclude=_NOT_NEEDED)
        except Exception as error:  # each of its readers raises its own
            raise UserError(
                f"{key}: the spaCy pipeline in {folder} cannot be loaded ({first_line(error)}). "
                "Check that the folder is whole, and made for this version of spaCy."
            ) from None
        if not self._pipeline.has_pipe("parser"):
            raise UserError(f"{key}: the spaCy pipeline in {folder} has no parser. Name another.")
        component: Any = self._pipeline.get_pipe("parser")
        self.labels: list[str] = sorted(component.labels)
        self.label = "{lang}_{name}@{version}".format(**self._pipeline.meta)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._pipeline.to_disk(folder)

    def split(self, caption: str) -> list[str]:
        return [token.text for token in self._pipeline.make_doc(tidy(caption))]

    def parse(self, captions: Sequence[str]) -> list[list[Word]]:
        documents = [self._pipeline.make_doc(tidy(caption)) for caption in captions]
        for document in documents:
            for token in document:
                token.is_sent_start = token.i == 0
        return [
            [Word(t.text, ROOT if t.head.i == t.i else t.head.i, t.dep_) for t in document]
            for document in self._pipeline.pipe(documents, batch_size=256)
        ]


class StandInParser(Parser):
    """Hangs a caption's words in a binary tree, so that the `tiny` preset needs no spaCy."""

    NAME = "stand-in"
    CONFIG = "[vlrepro stand-in]\n"

    def __init__(self) -> None:
        self.labels, self.label = ["dep"], self.NAME

    def save(self, folder: Path) -> None:
        write_text(folder / "config.cfg", self.CONFIG)

    def split(self, caption: str) -> list[str]:
        return tidy(caption).split()

    def parse(self, captions: Sequence[str]) -> list[list[Word]]:
        return [
            [Word(word, (at - 1) // 2 if at else ROOT, "dep") for at, word in enumerate(words)]
            for words in map(self.split, captions)
        ]


def load_parser(folder: Path, key: str) -> Parser:
    """Opens the parser that was saved in `folder`. `key` says where the folder was named."""
    config = folder / "config.cfg"
    if config.is_file() and config.read_bytes() == StandInParser.CONFIG.encode():
        return StandInParser()
    return Parser(folder, key)
