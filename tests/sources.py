"""Builders for tests of reading data."""

import io
import json
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
from PIL import Image

from support import flat, image_bytes
from vlrepro.data.images import decode
from vlrepro.data.intake import collect
from vlrepro.data.sources.recognise import open_source
from vlrepro.families.registry import find_family
from vlrepro.project.presets import changed_params

_DEFAULT = changed_params(find_family("text-to-image"), None, [])
DOWNLOAD = _DEFAULT.download


def settings(**changes):
    return replace(_DEFAULT.data, **changes)


def grey_png(grey):
    return image_bytes(Image.fromarray(flat(grey, 4)))


def tar(files, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def write(folder, files):
    """A number stands for a PNG of that grey; lists and mappings are written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            content = grey_png(content)
        elif isinstance(content, list | dict):
            content = json.dumps(content)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


class Collected:
    """`data/raw` as the download stage writes it. Images are known by their grey."""

    def __init__(self, source, download=DOWNLOAD, folder=None, **changes):
        data = settings(**{"source": str(source), "max_rejected_share": 1, **changes})
        with tempfile.TemporaryDirectory() as scratch:
            raw = (folder or Path(scratch)) / "raw"
            collect(open_source(data), data, download, raw, raw.parent / "work", len)
            self.manifest = json.loads((raw / "manifest.json").read_bytes())
            self.index = pq.read_table(raw / "index.parquet").to_pylist()
            files = pq.read_table(sorted(raw.glob("images-*")))["image"].to_pylist()
            self.rejected = list(
                map(json.loads, (raw / "rejected.jsonl").read_bytes().splitlines())
            )
        by_grey = dict(zip((decode(f).getpixel((0, 0))[0] for f in files), self.index, strict=True))
        self.captions = {grey: entry["captions"] for grey, entry in by_grey.items()}
        self.splits = {grey: entry["split"] for grey, entry in by_grey.items()}
        self.reasons = {row["image"] or row["place"]: row["reason"] for row in self.rejected}
