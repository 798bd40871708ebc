"""Labelled image sets in their publishers' formats: in a folder, or fetched by torchvision."""

import shutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.arrays import (
    IDX_FILE,
    files_named,
    only_folder,
    read_cifar,
    read_idx_files,
)
from vlrepro.data.sources.celeba import read_celeba
from vlrepro.errors import UserError, first_line, say, suggest
from vlrepro.io.files import cache_folder
from vlrepro.io.locks import file_lock

TORCHVISION = "torchvision:"
_CLASSES = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "celeba": "CelebA",
}


def published_reader(folder: Path) -> Callable[[DataSettings], Source] | None:
    """None if the folder holds no such set."""
    if idx := files_named(folder, IDX_FILE):
        return lambda _: read_idx_files(folder, idx)
    if batches := files_named(folder, r"data_batch_[1-5](\.bin)?"):
        return lambda _: read_cifar(only_folder(folder, batches))
    if tables := files_named(folder, r"list_attr_celeba\.(txt|csv)"):
        return lambda data: read_celeba(folder, tables, data)
    return None


def download_published(source: str) -> Path:
    """Into the user's cache, where a folder without `.partial` is always whole."""
    name = source.removeprefix(TORCHVISION).strip().lower()
    if name not in _CLASSES:
        raise UserError(f"params.yaml: data.source is {source}. {suggest(name, _CLASSES)}")
    folder = cache_folder() / "data" / name
    with file_lock(folder.with_suffix(".lock"), f"downloading {name}"):
        if not folder.is_dir():
            if name == "celeba" and find_spec("gdown") is None:
                raise UserError(
                    f"params.yaml: data.source is {source}, which torchvision fetches with gdown. "
                    "Run `pip install gdown`, or get the files yourself and name their folder."
                )
            from torchvision import datasets  # it imports torch, which takes seconds

            say(f"Downloading {name} into {folder}.")
            partial = folder.with_suffix(".partial")
            try:
                getattr(datasets, _CLASSES[name])(str(partial), download=True)
            except Exception as error:  # each of its downloaders raises its own
                shutil.rmtree(partial / _CLASSES[name], ignore_errors=True)  # MNIST trusts these
                raise UserError(
                    f"params.yaml: data.source is {source}, which could not be downloaded "
                    f"({first_line(error)}). Check the connection, or get the files yourself "
                    "and name their folder."
                ) from None
            partial.rename(folder)
    return folder
