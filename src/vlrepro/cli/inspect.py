from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.families import DEFAULT_FAMILY, family_of_project, open_data, require_pairs

SOURCE_HELP = (
    "A folder of images with .txt files or a caption table; a CSV, TSV, JSON, JSON Lines, Parquet "
    "or WebDataset file, or a folder of them; hf:NAME; a folder with MNIST, CIFAR-10 or CelebA, or "
    "torchvision:NAME; openmoji; or generated-scenes."
)


def inspect(
    source: Annotated[
        str | None, Argument(help=f"{SOURCE_HELP} Leave it out for this project's data.")
    ] = None,
    rows: Annotated[
        bool, Option("--rows", help="Print JSON Lines with image and caption, one for each pair.")
    ] = False,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as data.caption_column=alt. Repeatable."),
    ] = None,
    family: Annotated[str | None, Option(help="As this family reads SOURCE.")] = None,
) -> None:
    """Say how captioned images will be read: format, counts and rejections. Fetches no URL."""
    from vlrepro.data.inspection import inspect_source
    from vlrepro.data.settings import SCENES
    from vlrepro.data.sources.recognise import local_path
    from vlrepro.presets import changed_params, parse_change

    changes = [parse_change(text) for text in set_ or []]
    if source is None:
        family = family_of_project(Path())
        params = changed_params(family, Path("params.yaml"), changes)
    else:
        local_path(source, "The source")
        family = family or ("captioner" if source == SCENES else DEFAULT_FAMILY)
        params = changed_params(family, None, [*changes, ("data.source", source)])
    require_pairs(family)
    inspect_source(params.data, lambda data: open_data(family, replace(params, data=data)), rows)
