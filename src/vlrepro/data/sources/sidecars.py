"""The files that share a picture's name and hold its captions, in a folder or a tar."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from vlrepro.data.rows import Row
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.values import caption_key, captions_in
from vlrepro.io.textfiles import decode_text

TEXT_KINDS = ("txt", "caption", "text")
# A rule, a bracket, a heading or a label: lines that no list of captions has.
_STRUCTURE = re.compile(r'\s*([-=*_`{}\[\],]+|#+ .*|.*:\**|\*\*.*\*\*.*|\{?\s*"[^"]+"\s*:.*)\s*')


def sidecar_kinds(data: DataSettings) -> list[str]:
    """`data.caption_column` is an extension, or a key in the JSON."""
    chosen = [data.caption_column] if isinstance(data.caption_column, str) else []
    return list(dict.fromkeys([*TEXT_KINDS, "json", *chosen]))


class _Reading:
    def __init__(
        self, place: str, files: Mapping[str, bytes], data: DataSettings, is_shard: bool
    ) -> None:
        self.place, self.files, self.data, self.is_shard = place, files, data, is_shard
        self.notes: list[str] = []

    def _text(self, kind: str) -> str:
        return decode_text(self.files[kind], f"The .{kind} of {self.place}", self.data.encoding)

    def _lines(self, kind: str) -> list[str]:
        text, wanted = self._text(kind), self.data.caption_lines
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        if len(lines) > 1 and wanted == "auto":
            if self.is_shard or any(map(_STRUCTURE.fullmatch, lines)):
                wanted, other, reading = "joined", "separate", "The lines are one caption"
            else:
                wanted, other, reading = "separate", "joined", "Each line is a caption"
            self.notes.append(f"{reading}. If that is wrong, set data.caption_lines to {other}.")
        return [text] if lines and wanted == "joined" else lines

    def _json(self, column: str) -> list[str]:
        try:
            record = json.loads(self._text("json"), strict=False, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            self.notes.append("Its .json is not valid JSON.")
            return []
        if isinstance(record, dict):
            key = column if column not in ("", "json") else caption_key(record)
            found = f"gives its {key!r}" if key in record else "has no caption"
            if others := ", ".join(repr(name[:40]) for name in list(record)[:20] if name != key):
                self.notes.append(f"Its .json {found}. data.caption_column may name {others}.")
            record = record.get(key)
        return list(captions_in(record, self.place, self.data.encoding))

    def captions(self) -> list[str]:
        column, found = str(self.data.caption_column or ""), {}
        if column and column != "json" and column in self.files:
            found[column] = self._lines(column)
        elif column and "json" in self.files:
            found["json"] = self._json(column)
        # In a folder, the column may be meant for a table beside the text files.
        if not any(found.values()) and not (self.is_shard and column) and column not in TEXT_KINDS:
            found |= {kind: self._lines(kind) for kind in TEXT_KINDS if kind in self.files}
        wants_json = self.is_shard or self.data.needs_captions
        if not any(found.values()) and not column and "json" in self.files and wants_json:
            found["json"] = self._json(column)
        if len(used := [f".{kind}" for kind, lines in found.items() if lines]) > 1:
            self.notes.append(
                f"Its {' and '.join(used)} all give captions. For one alone, set "
                f"data.caption_column to its extension, such as {used[0][1:]}."
            )
        if unused := ", ".join(f".{kind}" for kind in self.files if kind not in found):
            self.notes.append(
                f"Its {unused} is not used. data.caption_column may name an extension, "
                "or a key in the JSON."
            )
        return list(dict.fromkeys(line for lines in found.values() for line in lines))


def with_sidecars(row: Row, files: Mapping[str, bytes], data: DataSettings, is_shard: bool) -> Row:
    """`files` are by extension. In a shard, a file is one caption unless the params differ."""
    reading = _Reading(row.place, files, data, is_shard)
    return replace(row, captions=tuple(reading.captions()), notes=(*row.notes, *reading.notes))
