"""The `link` and `download` stages of every family that reads images with captions."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from vlrepro.data.collection import collect
from vlrepro.data.links import source_links
from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings, DownloadSettings
from vlrepro.data.sources.recognise import open_source
from vlrepro.engine.allocator import keep_freed_memory
from vlrepro.io.layout import RAW
from vlrepro.io.links import relink
from vlrepro.io.provenance import work_folder
from vlrepro.pipeline import linking
from vlrepro.pipeline.family import Call, Params
from vlrepro.pipeline.running import tracked


class ImageParams(Params, Protocol):
    @property
    def data(self) -> DataSettings: ...

    @property
    def download(self) -> DownloadSettings: ...


Reader = Callable[[ImageParams], Source]


def open_data(params: ImageParams) -> Source:
    """The reader of a family that generates no data of its own."""
    return open_source(params.data)


def run_link(
    call: Call[ImageParams], read: Reader, *more: Callable[[ImageParams], linking.Targets]
) -> None:
    def targets(params: ImageParams) -> linking.Targets:
        source = source_links(params.data, lambda: read(params))
        return source | {name: path for find in more for name, path in find(params).items()}

    linking.run_link(call, targets)


def _relink_images(data: DataSettings, source: Source) -> None:
    """Watch the folder that the table names now. An edit to the table does not rerun `link`."""
    if images := source_links(data, lambda: source)["images"]:
        relink("images", images)


def run_download(call: Call[ImageParams], read: Reader) -> None:
    keep_freed_memory()
    with tracked(call) as run:

        def log(counts: Mapping[str, Any]) -> None:
            run.log_metrics(counts)
            run.log_file(RAW / "rejected.jsonl")

        params = call.params
        _relink_images(params.data, source := read(params))
        collect(source, params.data, params.download, RAW, work_folder() / "download", log)
