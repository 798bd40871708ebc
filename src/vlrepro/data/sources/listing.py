"""Sorts a folder's files into pictures, their caption files, and the rest."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.choices import exclusion
from vlrepro.data.sources.finder import is_image_file, walk
from vlrepro.data.sources.names import comparable, name_under
from vlrepro.data.sources.sidecars import sidecar_kinds

_CAPTION_FOLDER = re.compile(
    r"(.*[\W_])?(caption|text|txt|prompt|description|tag|json)s?([\W_].*)?"
)
_MASK = re.compile(r"(.*)([-_.]mask(label)?)", re.I)


def _first_of_each(found: Sequence[tuple[str, Path]]) -> dict[str, Path]:
    return dict(reversed(found))


class Listing:
    def __init__(self, root: Path, data: DataSettings) -> None:
        self.root, self._kinds = root, sidecar_kinds(data)
        self.litter: list[Path] = []
        self.excluded: list[Path] = []
        self.images: list[Path] = []
        self.others: list[Path] = []
        is_excluded = exclusion(data.exclude)
        for path in walk(root, self.litter):
            if is_excluded(name_under(root, path)):
                self.excluded.append(path)
            else:
                (self.images if is_image_file(path) else self.others).append(path)
        self._stems = {os.path.splitext(image)[0] for image in self.images}  # noqa: PTH122
        self._named: dict[str, list[Path]] = defaultdict(list)
        for path in self.others:
            self._named[comparable(str(path))].append(path)
        beside = {image: found for image in self.images if (found := [*self._beside(image)])}
        apart = self._in_sister_folders()
        # Each picture's, by extension. Of two with one extension, the first counts.
        self.sidecars = {image: _first_of_each(found) for image, found in (apart | beside).items()}
        self.beside = {image: self.sidecars[image] for image in beside}
        self.claimed = {path for found in (*beside.values(), *apart.values()) for _, path in found}

    def has(self, path: str) -> bool:
        return comparable(path) in self._named

    def _beside(self, image: Path) -> Iterator[tuple[str, Path]]:
        """In any case of letters, unless another image has exactly that name."""
        for kind in self._kinds:
            for start in (str(image), str(image).removesuffix(image.suffix)):
                for path in self._named.get(comparable(f"{start}.{kind}"), []):
                    stem = str(path)[: -len(kind) - 1]
                    if stem == start or stem not in self._stems:
                        yield kind, path

    def _parts(self, path: Path) -> tuple[str, ...]:
        return PurePosixPath(comparable(name_under(self.root, path))).parts

    def _in_sister_folders(self) -> dict[Path, list[tuple[str, Path]]]:
        """`captions/x/a.txt` belongs to `x/a.png` or `ANY/x/a.png`, if only one is there."""
        with_images = {image.parent for image in self.images}
        files: dict[tuple[str, ...], list[tuple[str, Path]]] = defaultdict(list)
        for path in self.others:
            *folders, _ = self._parts(path)
            rest = [name for name in folders if not _CAPTION_FOLDER.fullmatch(name)]
            kind = path.suffix[1:].lower()
            if rest != folders and kind in self._kinds and path.parent not in with_images:
                files[*rest, comparable(path.stem)].append((kind, path))
        claims = defaultdict(list)
        for image in self.images if files else []:
            if key := next(filter(files.__contains__, self._sister_keys(image)), None):
                claims[key].append(image)
        return {images[0]: files[key] for key, images in claims.items() if len(images) == 1}

    def _sister_keys(self, image: Path) -> Iterator[tuple[str, ...]]:
        *folders, name = self._parts(image)
        for dropped in range(len(folders), -1, -1):
            for last in (name, comparable(image.stem)):
                yield *folders[:dropped], *folders[dropped + 1 :], last

    def mask_pattern(self, image: Path) -> str | None:
        """For `data.exclude`, if this looks like the mask of another picture."""
        if image.parent != self.root and image.parent.name.lower() in ("mask", "masks"):
            return f"{image.parent.name}/"
        mask = _MASK.fullmatch(str(image.with_suffix("")))
        return f"*{mask[2]}.*" if mask and mask[1] in self._stems else None

    def names(self, paths: Sequence[Path]) -> str:
        shown = ", ".join(repr(name_under(self.root, path)) for path in paths[:8])
        return f"{shown} and {len(paths) - 8} more" if len(paths) > 8 else shown
