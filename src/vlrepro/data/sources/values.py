"""What a table's cell holds: an image, its name, captions or a class."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from vlrepro.io.textfiles import decode_text

Record = Mapping[str, Any]
ClassNames = Mapping[str, list[str]]  # by column
# Beside a response, a prompt is what a captioner was asked.
_CAPTION_KEYS = ["caption", "captions", "raw", "text", "response", "prompt", "description", "tags"]
_CAPTION_KEYS += ["conversations", "messages"]


def _only(value: object) -> object:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def stored_bytes(value: object) -> bytes | None:
    """`datasets` stores an image as a mapping of `bytes` and `path`."""
    value = _only(value)
    content = value.get("bytes") if isinstance(value, Mapping) else value
    return content if isinstance(content, bytes) else None


def written_name(value: object) -> str:
    value = _only(value)
    name = value.get("path") or value.get("url") if isinstance(value, Mapping) else value
    return str(name).strip(" \t\n\0\xa0") if isinstance(name, str | int) else ""


def caption_key(record: Record) -> str | None:
    keys = [key for key in _CAPTION_KEYS if key in record]
    return min(keys, key=lambda key: record[key] in (None, "", []), default=None)


def _speaker(turn: object) -> object:
    return turn.get("from") or turn.get("role") if isinstance(turn, Mapping) else None


def captions_in(value: object, place: str, encoding: str | None) -> Iterator[str]:
    """A caption is text, whatever type a file gave it. A conversation's is its first answer."""
    if isinstance(value, list | tuple):
        answers = [turn for turn in value if _speaker(turn) in ("gpt", "assistant", "model")]
        for item in [answers[0].get("value") or answers[0].get("content")] if answers else value:
            yield from captions_in(item, place, encoding)
    elif isinstance(value, Mapping):
        yield from captions_in(value.get(caption_key(value)), place, encoding)
    elif isinstance(value, bytes):
        yield decode_text(value, place, encoding)
    elif isinstance(value, bool):
        yield str(value).lower()
    elif value is not None and not (isinstance(value, float) and math.isnan(value)):
        yield str(value)


def class_names(features: Record) -> ClassNames:
    """From the features of `datasets`, as it writes them in JSON. A list of labels counts too."""
    inner = {
        key: _only(f.get("feature", f) if isinstance(f, dict) else f) for key, f in features.items()
    }
    return {key: f["names"] for key, f in inner.items() if isinstance(f, dict) and "names" in f}


def with_class_names(record: Record, classes: ClassNames) -> Record:
    def named(label: Any, names: list[str]) -> Any:
        if isinstance(label, list):
            return [named(each, names) for each in label]
        is_number = isinstance(label, int) and label < len(names)
        return label if not is_number else names[label] if label >= 0 else None  # -1 is unlabelled

    return {
        key: named(value, classes[key]) if key in classes else value
        for key, value in record.items()
    }
