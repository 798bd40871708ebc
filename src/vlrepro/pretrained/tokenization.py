"""Splits words into tokens: by byte pairs that are learned here, or as a published model does."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from vlrepro.errors import MEND_MODEL, UserError, first_line
from vlrepro.pretrained.frozen import load_tokenizer
from vlrepro.pretrained.hub import find_pretrained

# No token is longer. So what follows this many for each piece is cut unread, at no cost.
MOST_PIECE_CHARACTERS = 32


def train_bpe(texts: Iterable[Sequence[str]], most: int, normalizer: Any = None) -> Tokenizer:
    """Learn at most `most` byte pairs from each text's words, so that no word is ever unknown."""
    tokenizer = Tokenizer(models.BPE())
    if normalizer is not None:
        tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=most,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def pretrained_tokenizer(reference: str, key: str = "params.yaml: text.tokenizer") -> Tokenizer:
    """Load a pretrained model's tokenizer, set neither to pad nor to truncate."""
    loaded = load_tokenizer(find_pretrained(reference, key), key)
    if not hasattr(loaded, "backend_tokenizer"):
        raise UserError(f"{key} is {reference}, which has no tokenizer.json. Name one that does.")
    tokenizer = loaded.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def read_tokenizer(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # it has no class of its own
        raise UserError(f"{path} cannot be read ({first_line(error)}). {MEND_MODEL}") from None
