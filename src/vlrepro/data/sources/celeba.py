"""CelebA, with its attribute and partition files as published or as CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vlrepro.data.rows import Rejected, Row, Source
from vlrepro.data.settings import SPLITS, DataSettings
from vlrepro.data.sources.arrays import files_named, only_folder
from vlrepro.data.sources.finder import Finder
from vlrepro.data.sources.names import is_image_name
from vlrepro.errors import UserError
from vlrepro.io.textfiles import read_lines

_CREDIT = "CelebA: Ziwei Liu, Ping Luo, Xiaogang Wang and Xiaoou Tang; for non-commercial research."
_AGAIN = "Correct the line, or download the file again."


def _cells(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    for number, line in read_lines(path, encoding):
        if cells := line.translate(str.maketrans(',;"', "   ")).split():
            yield number, cells


def _partition(path: Path, encoding: str | None) -> dict[str, str]:
    splits: dict[str, str] = {}
    for number, (name, *rest) in _cells(path, encoding):
        if rest in (["0"], ["1"], ["2"]):
            splits[name] = SPLITS[int(rest[0])]
        elif splits or is_image_name(name):
            raise UserError(f"{path}, line {number}: this is not a name and 0, 1 or 2. {_AGAIN}")
    return splits


def _attributes(path: Path, encoding: str | None) -> dict[str, tuple[str, ...]]:
    """The lines before the first image's are a count, if any, and the attributes' names."""
    names: list[str] = []
    found: dict[str, tuple[str, ...]] = {}
    for number, cells in _cells(path, encoding):
        image, *signs = cells
        if not found and not is_image_name(image):
            names = signs if image.lower() == "image_id" else cells
        elif len(signs) == len(names) and set(signs) <= {"1", "-1"}:
            found[image] = tuple(n for n, sign in zip(names, signs, strict=True) if sign == "1")
        else:
            raise UserError(
                f"{path}, line {number}: this is not a name and {len(names)} values of 1 or -1, "
                f"one for each attribute in the header. {_AGAIN}"
            )
    return found


def read_celeba(folder: Path, tables: Sequence[Path], data: DataSettings) -> Source:
    only_folder(folder, tables)
    if not (lists := files_named(folder, r"list_eval_partition\.(txt|csv)")):
        raise UserError(f"{folder} has CelebA's attributes but no list_eval_partition.txt. Add it.")
    attributes = _attributes(tables[-1], data.encoding)
    splits = _partition(lists[-1], data.encoding)
    if odd := sorted(attributes.keys() ^ splits.keys()):
        raise UserError(
            f"{odd[0]} is in only one of {tables[-1]} and {lists[-1].name}. "
            "Download both again, whole."
        )
    places = [*folder.glob("img_align_celeba"), *folder.glob("*/img_align_celeba")]
    top = Path(data.image_folder).expanduser() if data.image_folder else [folder, *places][-1]
    finder = Finder(top, top)

    def image(name: str) -> Path | Rejected:
        found = finder.find(name, None)  # the lists say .jpg also for the release in PNG
        return found if isinstance(found, Path) else finder.find(Path(name).stem, None)

    if attributes and not any(isinstance(image(name), Path) for name in attributes):
        raise UserError(
            f"{top} holds none of CelebA's images. Unpack img_align_celeba.zip there, "
            "or name their folder in data.image_folder."
        )

    def rows() -> Iterator[Row]:
        for name, captions in attributes.items():
            yield Row(f"{tables[-1].name}, {name}", name, image(name), captions, splits[name])

    return Source(["CelebA, with each image's attributes as its captions."], rows, _CREDIT)
