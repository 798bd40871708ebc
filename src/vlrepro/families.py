"""The model families, found by name so that asking for one imports no other."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError, suggest
from vlrepro.files import read_manifest

PACKAGES = {
    "text-to-image": "text_to_image",
    "captioner": "captioner",
    "autoencoder": "autoencoder",
    "reasoning": "reasoning",
    "sign": "sign",
}
_READ_PAIRS = ("text-to-image", "captioner", "autoencoder")  # of an image and its captions
DEFAULT_FAMILY = "text-to-image"


def _package(family: str) -> str:
    if family not in PACKAGES:
        raise UserError(f"There is no family {family!r}. {suggest(family, PACKAGES)}")
    return PACKAGES[family]


def package_folder(family: str) -> Path:
    return Path(__file__).parent / _package(family)


def params_type(family: str) -> type:
    return import_module(f"vlrepro.{_package(family)}.settings").Params


def require_pairs(family: str) -> None:
    if family not in _READ_PAIRS:
        raise UserError(
            f"`vlrepro inspect` is for images with captions, which the {family} family does not "
            "read. `dvc repro preprocess` checks its data."
        )


def export_data(family: str, prepared: Path, out: Path) -> None:
    package = "data" if family in _READ_PAIRS else _package(family)
    import_module(f"vlrepro.{package}.export").export(prepared, out)


def open_data(family: str, params: Any) -> Any:
    return import_module(f"vlrepro.{_package(family)}.source").open_data(params)


def family_of_project(project: Path) -> str:
    pipeline = project / "dvc.yaml"
    if pipeline.is_file():
        text = pipeline.read_text(encoding="utf-8", errors="replace")
        for family, package in PACKAGES.items():
            if f"vlrepro.{package}.stages" in text:
                return family
    raise UserError(
        f"{project.resolve()} is not a vlrepro project: it has no dvc.yaml with vlrepro's stages. "
        "Change to a project's folder, or make one with `vlrepro init DIR`."
    )


def find_model(folder: str | PathLike[str]) -> tuple[Path, str]:
    """The model folder, given it or its project, and the model's family."""
    path = Path(folder).expanduser()
    if (path / "models" / "config.json").is_file():
        path /= "models"
    if not path.is_dir():
        raise UserError(
            f"The model folder {path} does not exist. Train one with `dvc repro`, "
            "or give the path of a trained project's models/ folder."
        )
    config = read_manifest(
        path / "config.json",
        remedy="Give a whole models/ folder; `dvc repro` completes it in the evaluate stage.",
    )
    if "family" not in config:
        raise UserError(f"{path} is only a part of a model. Give the whole models/ folder.")
    return path, config["family"]


def load_predictor(folder: str | PathLike[str]) -> Any:
    path, family = find_model(folder)
    return import_module(f"vlrepro.{_package(family)}.predictor").Predictor(path)
