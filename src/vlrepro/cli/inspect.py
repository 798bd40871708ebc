from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.errors import UserError
from vlrepro.families.registry import DEFAULT_FAMILY, family_of_project, find_family

SOURCE_HELP = (
    "A folder of images with caption files or a table, or a zip or tar of one; a CSV, TSV, JSON, "
    "JSON Lines, Parquet, Arrow or WebDataset file, or a folder of them; hf:NAME; a folder with "
    "MNIST, CIFAR-10 or CelebA, or torchvision:NAME; openmoji; or generated-scenes. For sign: a "
    "folder of videos or keypoints."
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
    """Say how captioned images or clips will be read, and what is rejected. Fetches no URL."""
    from vlrepro.data.inspection import inspect_source
    from vlrepro.data.settings import SCENES
    from vlrepro.data.sources.recognise import local_path
    from vlrepro.project.presets import changed_params, parse_change

    changes = [parse_change(text) for text in set_ or []]
    if source is None:
        chosen, file = family_of_project(), Path("params.yaml")
    else:
        local_path(source, "The source")
        chosen = find_family(family or ("captioner" if source == SCENES else DEFAULT_FAMILY))
        file, changes = None, [*changes, ("data.source", source)]
    if chosen.inspect:
        return chosen.load(chosen.inspect)(changed_params(chosen, file, changes), rows)
    if chosen.reader is None:
        raise UserError(
            f"`vlrepro inspect` is for images with captions, which the {chosen.name} family does "
            "not read. `dvc repro preprocess` checks its data."
        )
    params, read = changed_params(chosen, file, changes), chosen.load(chosen.reader)
    return inspect_source(params.data, lambda data: read(replace(params, data=data)), rows)
