"""Turns a caption into a tree of tokens. The parser and the tokenizer are stored together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from tokenizers import Tokenizer

from vlrepro.errors import MEND_MODEL, UserError
from vlrepro.families.captioner.parser import Parser, load_parser, tidy
from vlrepro.families.captioner.trees import FIXED_LABELS, UNKNOWN, Word, require_forest, token_tree
from vlrepro.io.files import hash_file, hash_value, read_manifest, write_manifest, write_text
from vlrepro.pretrained.tokenization import MOST_PIECE_CHARACTERS, read_tokenizer, train_bpe

LIMIT = "text.max_pieces"  # the param, for messages


@dataclass(frozen=True)
class Reading:
    """A caption as the parser's words, and as the decoder's tree of tokens."""

    words: list[Word]
    token_counts: list[int]  # of each word, before any were cut off
    tree: np.ndarray
    is_cut: bool


def clipped(caption: str, max_pieces: int) -> str:
    """Drop what cannot fit anyway, since a parser takes long over a long text."""
    return tidy(caption)[: MOST_PIECE_CHARACTERS * max_pieces]


def caption_tokenizer(parser: Parser, captions: Iterable[str], most: int) -> Tokenizer:
    """Train a tokenizer of up to `most` pieces on the captions' words, in lower case."""
    return train_bpe(([word.lower() for word in parser.split(text)] for text in captions), most)


class CaptionReader:
    """Parses captions, and tokenises their words into trees of at most `max_pieces` tokens."""

    def __init__(
        self, parser: Parser, tokenizer: Tokenizer, max_pieces: int, labels: Sequence[str] = ()
    ) -> None:
        self.parser, self.tokenizer, self.max_pieces = parser, tokenizer, max_pieces
        self.labels = list(labels) or [*FIXED_LABELS, *parser.labels]
        self._label_numbers = {label: number for number, label in enumerate(self.labels)}
        tokenizer.encode_special_tokens = True  # a caption's "[SEP]" is text like any other
        self._tokens = lru_cache(2**17)(self._encode)

    @classmethod
    def load(cls, folder: Path) -> Self:
        config = read_manifest(folder / "config.json", MEND_MODEL)
        tokenizer = read_tokenizer(folder / "tokenizer.json")
        parser = load_parser(folder / "parser", str(folder))
        return cls(parser, tokenizer, config["max_pieces"], config["labels"])

    def save(self, folder: Path) -> None:
        """Save all but the parser, which must be in `folder` from before it was used."""
        write_text(folder / "tokenizer.json", self.tokenizer.to_str())
        config = {"parser": self.parser.label, "labels": self.labels, "max_pieces": self.max_pieces}
        vocab_size = max(self.tokenizer.get_vocab().values()) + 1
        write_manifest(folder / "config.json", {**config, "pieces": vocab_size})

    def _encode(self, word: str) -> list[int]:
        # Some tokenizers drop a word of invisible characters, but its dependents need a head.
        return self.tokenizer.encode(word.lower(), add_special_tokens=False).ids or [0]

    def read(self, captions: Sequence[str], places: Sequence[str] = ()) -> list[Reading]:
        """Read each caption. For messages, `places` may say where each is from."""
        readings = []
        texts = [clipped(caption, self.max_pieces) for caption in captions]
        for number, words in enumerate(self.parser.parse(texts)):
            place = places[number] if places else f"The caption {captions[number][:80]!r}"
            if not words:
                raise UserError(f"{place}: the caption is empty. Write one, or remove it.")
            heads = [word.head for word in words]
            require_forest(heads, place)
            labels = [self._label_numbers.get(word.label, UNKNOWN) for word in words]
            tokens = [self._tokens(word.text) for word in words]
            tree = token_tree(heads, labels, tokens, self.max_pieces)
            counts = [len(ids) for ids in tokens]
            is_cut = sum(counts) > len(tree) or texts[number] != tidy(captions[number])
            readings.append(Reading(words, counts, tree, is_cut))
        return readings


def vocabulary_hash(folder: Path) -> str:
    """Hash a stored reader's tokens and labels, whose numbers fit only the weights they trained."""
    return hash_value([hash_file(folder / name) for name in ("tokenizer.json", "config.json")])
