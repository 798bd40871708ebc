"""A zip or tar of a folder, which is unpacked into a temporary one and read as that."""

import codecs
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlrepro.data.rows import Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.folder import format_by_name
from vlrepro.data.sources.paths import exclusion, is_image_file, is_image_name, name_under, walk
from vlrepro.data.sources.published import published_reader
from vlrepro.data.sources.sidecars import is_plain_tar
from vlrepro.errors import UserError, first_line
from vlrepro.io.textfiles import not_unicode

_ENDING = re.compile(r"\.(zip|tar(\.gz)?|tgz)\Z", re.I)
_FAULTS = zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, UnicodeError
_UTF8_FLAG = 0x800
# Windows saves text in the first code page, and the names in a zip in the second.
_OEM = {
    "cp1250": "cp852",
    "cp1251": "cp866",
    "cp1252": "cp850",
    "cp1253": "cp737",
    "cp1254": "cp857",
    "cp1255": "cp862",
    "cp1256": "cp720",
    "cp1257": "cp775",
}


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _names_codec(path: Path, encoding: str | None) -> str:
    """Return the encoding of those names in a zip that are not marked as UTF-8."""
    with zipfile.ZipFile(path) as archive:
        unmarked = [member for member in archive.filelist if not member.flag_bits & _UTF8_FLAG]
    for member in unmarked:  # macOS writes its names in UTF-8 without saying so
        name = member.filename.encode("cp437").decode(errors="replace")
        if "\ufffd" in name:
            if not encoding:
                raise not_unicode(f"{path}: the name {name!r}")
            is_from_windows = member.create_system == 0
            return _OEM.get(codecs.lookup(encoding).name, encoding) if is_from_windows else encoding
    return "utf-8"


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[zipfile.ZipFile | tarfile.TarFile]:
    try:
        if _is_zip(path):
            with zipfile.ZipFile(path, metadata_encoding=_names_codec(path, encoding)) as archive:
                yield archive
        else:
            with tarfile.open(path) as tar:
                yield tar
    except _FAULTS as error:
        raise UserError(
            f"{path} cannot be unpacked ({first_line(error)}). Copy it again, or unpack it "
            "yourself and name the folder."
        ) from None


def _has_pictures(path: Path, data: DataSettings) -> bool:
    """Return whether an archive holds a folder of pictures, which a WebDataset tar does not."""
    if not _is_zip(path):
        is_left_to_us = data.needs_written_captions and data.format != "webdataset"
        return is_left_to_us and is_plain_tar(path, data)
    with _opened(path, data.encoding) as archive:
        assert isinstance(archive, zipfile.ZipFile)
        return any(map(is_image_name, archive.namelist()))


def archives_in(source: Path, data: DataSettings) -> list[Path]:
    """Return the archives to unpack: none if the pictures also lie loose or in shards."""
    if source.is_file():
        is_packed = _is_zip(source) or (_ENDING.search(source.name) and _has_pictures(source, data))
        return [source] if is_packed else []
    is_excluded, archives = exclusion(data.exclude), []
    for path in walk(source):
        if is_excluded(name_under(source, path)):
            continue
        if _ENDING.search(path.name):
            archives.append(path)
        elif is_image_file(path) or format_by_name(path) == "parquet":
            return []
    if not archives or published_reader(source):
        return []
    tars, zips = [p for p in archives if not _is_zip(p)], list(filter(_is_zip, archives))
    # One tar speaks for all, since a folder of shards may hold thousands.
    return archives if any(_has_pictures(path, data) for path in tars[:1] or zips) else []


def _unpack(path: Path, folder: Path, encoding: str | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(path, encoding) as archive:
        if isinstance(archive, zipfile.ZipFile):
            for member in archive.filelist:  # as some tools on Windows write them
                member.filename = member.filename.replace("\\", "/")
            size = sum(member.file_size for member in archive.filelist)
            options: dict[str, Any] = {"members": archive.filelist}
        else:
            size, options = sum(member.size for member in archive), {"filter": "data"}
        if size > shutil.disk_usage(folder).free:
            raise UserError(
                f"{path} unpacks to {size / 1e9:.1f} GB, more than {tempfile.gettempdir()} has "
                "free. Set TMPDIR to a larger disk, or unpack it yourself and name the folder."
            )
        archive.extractall(folder, **options)


def read_unpacked(
    source: Path, archives: Sequence[Path], data: DataSettings, read: Callable[[Path], Source]
) -> Source:
    """Unpack the archives into a temporary folder, and `read` that.

    In a folder, each archive stands for a folder of its name, among the other files. The temporary
    folder lasts as long as the source that is returned.
    """
    scratch = Path(tempfile.mkdtemp(prefix="vlrepro-")).resolve()
    root = scratch / _ENDING.sub("", source.name)

    @contextmanager
    def as_the_user_knows_it() -> Iterator[None]:
        try:
            yield
        except UserError as error:
            message = str(error).replace(str(root), str(source))
            if "data.source" in message:
                message += " To name a file in an archive, unpack that first."
            raise type(error)(message) from None

    def rows() -> Iterator[Row]:
        with as_the_user_knows_it():
            yield from unpacked.rows()

    weakref.finalize(rows, shutil.rmtree, scratch, ignore_errors=True)
    for path in archives:
        _unpack(path, root / _ENDING.sub("", str(path.relative_to(source))), data.encoding)
    for path in walk(source) if source.is_dir() else []:
        if path not in archives:
            (link := root / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(path)
    with as_the_user_knows_it():
        unpacked = read(root)
    names = ", ".join(repr(path.name) for path in archives)
    return replace(unpacked, reading=[f"Unpacked {names}.", *unpacked.reading], rows=rows)
