"""Finds the parts of a diffusers pipeline, such as its VAE, its text encoder and its denoiser.

Only JSON, tokenizers' tables and safetensors are read. No class that a pipeline names is imported.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

from vlrepro.errors import UserError, first_line
from vlrepro.pretrained.hub import Pretrained, find_files

INDEX = "model_index.json"
PIXART, STABLE_DIFFUSION = "PixArtSigmaPipeline", "StableDiffusionPipeline"
DENOISERS = {PIXART: "transformer", "PixArtAlphaPipeline": "transformer", STABLE_DIFFUSION: "unet"}
CLIP = "clip_text_model"  # the model type of Stable Diffusion's text encoder
_EXAMPLE = "PixArt-alpha/PixArt-Sigma-XL-2-1024-MS"
_TABLES = ["*.json", "*spiece.model", "*merges.txt"]
_VARIANTS = None, "fp16", "bf16"  # of the weights' files, the most exact first
_PICKLES = ".bin", ".ckpt", ".pt", ".pth"


class _Config(dict[str, Any]):
    """The content of a JSON file, which names that file when a key is missing."""

    def __init__(self, path: Path, content: dict[str, Any]) -> None:
        super().__init__(content)
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise UserError(f"{self._path} lacks {key}. Add it, as save_pretrained would have.")


def read_json(path: Path) -> dict[str, Any]:
    """Read a config. A damaged file is a `UserError`, and so is a key that it turns out to lack."""
    try:
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return _Config(path, content)
        raise ValueError("it holds no keys and values")
    except (OSError, ValueError) as error:
        problem = "is missing" if not path.exists() else f"is damaged ({first_line(error)})"
        raise UserError(f"{path} {problem}. Copy or download the model again, whole.") from None


def vae_factor(config: Mapping[str, Any]) -> int:
    """Return the number of pixels to a latent, along each side."""
    return 2 ** (len(config["block_out_channels"]) - 1)


def _patterns(variant: str | None) -> list[str]:
    """Return the patterns of a variant's weights, as one file and as shards."""
    stem = f"*model.{variant}" if variant else "*model"
    return [f"{stem}.safetensors", f"{stem}-0*.safetensors"]


def weight_files(folder: Path) -> tuple[str | None, list[Path]]:
    """Return the most exact variant of the weights in `folder`, and its files."""
    for variant in _VARIANTS:
        if files := sorted(file for each in _patterns(variant) for file in folder.glob(each)):
            return variant, files
    return None, []


def has_only_pickles(folder: Path) -> bool:
    return not weight_files(folder)[1] and any(p.suffix in _PICKLES for p in folder.glob("*"))


def without_safetensors(place: object, key: str) -> UserError:
    return UserError(
        f"{key}: {place} has no weights as safetensors, and other formats can run code. If you "
        "trust it, open it with its library, write it with save_pretrained, and name that folder."
    )


@dataclass(frozen=True)
class Published:
    """A pipeline, or one network alone. Its weights are fetched only when they are asked for."""

    root: Pretrained
    key: str  # where the user named it

    @classmethod
    def find(cls, reference: str, key: str) -> Self:
        if Path(reference).expanduser().is_file():
            raise UserError(
                f"{key} is {reference}, a single file. Open it with diffusers' from_single_file, "
                "write it with save_pretrained, and name that folder."
            )
        return cls(find_files(reference, key, _TABLES, _EXAMPLE), key)

    @property
    def name(self) -> str:
        return self.root.pinned or str(self.root.folder)

    @property
    def is_pipeline(self) -> bool:
        return (self.root.folder / INDEX).is_file()

    @cached_property
    def kind(self) -> str:
        """The name of the pipeline's class. Kinds that cannot be fine-tuned here are refused."""
        if not self.is_pipeline:
            raise UserError(
                f"{self.key} is {self.name}, which has no {INDEX}. Name a whole diffusers pipeline."
            )
        index = read_json(self.root.folder / INDEX)
        if (kind := str(index.get("_class_name"))) not in DENOISERS:
            raise UserError(
                f"{self.key} is {self.name}, a {kind}. Name a pipeline of one of these kinds: "
                f"{', '.join(DENOISERS)} (Stable Diffusion 1 and 2)."
            )
        for part in ("text_encoder", "tokenizer", "vae", "scheduler", DENOISERS[kind]):
            library, *_ = index.get(part) or [None]
            if library not in ("diffusers", "transformers"):
                has = f"code of its own ({library}), which is never run, as" if library else "no"
                raise UserError(
                    f"{self.key} is {self.name}, whose {INDEX} has {has} {part}. Name a whole "
                    "pipeline of diffusers' and transformers' own classes."
                )
        return kind

    def folder_of(self, part: str) -> Path:
        return self.root.folder / part if self.is_pipeline else self.root.folder

    def config(self, part: str) -> dict[str, Any]:
        name = "scheduler_config.json" if part == "scheduler" else "config.json"
        return read_json(self.folder_of(part) / name)

    def padded_length(self) -> int:
        """Return the length to which Stable Diffusion pads every prompt for its CLIP encoder."""
        most = self.config("text_encoder").get("max_position_embeddings", 77)
        table = self.folder_of("tokenizer") / "tokenizer_config.json"
        return min(read_json(table).get("model_max_length", most), most) if table.exists() else most

    def weights(self, part: str) -> Pretrained:
        """Find the weights of a part, such as `vae`, and download them if need be."""
        folder = self.folder_of(part)
        prefix = f"{part}/" if self.is_pipeline else ""
        if self.root.is_on_hub:
            self._download_weights(folder, prefix)
        if not weight_files(folder)[1]:
            raise without_safetensors(f"{self.name}/{prefix}".rstrip("/"), self.key)
        return Pretrained(folder, self.root.pinned)

    def _download_weights(self, folder: Path, prefix: str) -> None:
        """Download the most exact variant that the hub has."""
        for variant in _VARIANTS:
            wanted = [prefix + pattern for pattern in _patterns(variant)]
            find_files(self.name, self.key, wanted, shows_progress=not weight_files(folder)[1])
            found, files = weight_files(folder)
            if files and found == variant:
                return


def find_vae(reference: str, key: str) -> Pretrained:
    return Published.find(reference, key).weights("vae")


def find_text_encoder(reference: str, key: str) -> Pretrained:
    return Published.find(reference, key).weights("text_encoder")
