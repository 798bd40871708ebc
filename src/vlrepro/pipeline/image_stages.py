"""The `link`, `download` and `preprocess` stages of the families that read captioned images."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from vlrepro.data.intake import collect
from vlrepro.data.links import source_links
from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings, DownloadSettings
from vlrepro.data.sources.recognise import open_source
from vlrepro.engine.startup import keep_freed_memory
from vlrepro.errors import say
from vlrepro.io.layout import PREPARED, RAW
from vlrepro.io.links import relink
from vlrepro.io.provenance import work_folder
from vlrepro.pipeline import linking
from vlrepro.pipeline.family import Call, Params
from vlrepro.pipeline.running import tracked

if TYPE_CHECKING:
    from vlrepro.data.preparation import Barred


class ImageParams(Params, Protocol):
    @property
    def data(self) -> DataSettings: ...

    @property
    def download(self) -> DownloadSettings: ...


Reader = Callable[[ImageParams], Source]


def open_data(params: ImageParams) -> Source:
    """Open `data.source`. This is the reader of a family that generates no data of its own."""
    return open_source(params.data)


def run_link(
    call: Call[ImageParams],
    function: Reader,
    more_links: Callable[[ImageParams], linking.Targets] | None = None,
) -> None:
    """Run the `link` stage, for the source that `function` opens."""

    def targets(params: ImageParams) -> linking.Targets:
        source = source_links(params.data, lambda: function(params))
        return {**source, **(more_links(params) if more_links else {})}

    linking.run_link(call, targets)


def _relink_images(data: DataSettings, source: Source) -> None:
    """Watch the folder that the table names now. An edit to the table does not rerun `link`."""
    if images := source_links(data, lambda: source)["images"]:
        relink("images", images)


def run_download(call: Call[ImageParams], function: Reader) -> None:
    """Run the `download` stage, which collects the source's images and captions in data/raw."""
    keep_freed_memory()
    with tracked(call) as run:

        def log(counts: Mapping[str, Any]) -> None:
            run.log_metrics(counts)
            run.log_file(RAW / "rejected.jsonl")

        params = call.params
        source = function(params)
        _relink_images(params.data, source)
        collect(source, params.data, params.download, RAW, work_folder() / "download", log)


def preprocess(params: ImageParams, barred: "Barred | None" = None) -> dict[str, dict[str, int]]:
    """Resize and split the raw images into data/prepared. Return the size of each split."""
    import torch  # here, since `link` and `download` do without it

    from vlrepro.data.preparation import WITHHELD, prepare

    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    counts = prepare(RAW, PREPARED, params.data, barred)
    say("Images: " + ", ".join(f"{count} {split}" for split, count in counts.items()) + ".")
    if "withheld" in counts:
        say(f"Those withheld are also in a benchmark. {PREPARED / WITHHELD} lists them.")
    return {"images": counts}
