"""Finds the parts of a diffusers pipeline: in a folder, or at `name@revision` on the hub.

Only JSON, tokenizers' tables and safetensors are read. No class that a pipeline names is imported.
"""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

from vlrepro.errors import UserError, first_line
from vlrepro.pretrained.hub import Pretrained, explain_failure, hub_name

INDEX = "model_index.json"
PIXART, STABLE_DIFFUSION = "PixArtSigmaPipeline", "StableDiffusionPipeline"
DENOISERS = {PIXART: "transformer", "PixArtAlphaPipeline": "transformer", STABLE_DIFFUSION: "unet"}
_TABLES = ["*.json", "*spiece.model", "*merges.txt"]
_VARIANTS = None, "fp16", "bf16"  # of the weights' files, the most exact first
_PICKLES = ".bin", ".ckpt", ".pt", ".pth"


class _Config(dict[str, Any]):
    def __init__(self, path: Path, content: dict[str, Any]) -> None:
        super().__init__(content)
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise UserError(f"{self._path} lacks {key}. Add it, as save_pretrained would have.")


def read_json(path: Path) -> dict[str, Any]:
    try:
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return _Config(path, content)
        raise ValueError("it holds no keys and values")
    except (OSError, ValueError) as error:
        problem = "is missing" if not path.exists() else f"is damaged ({first_line(error)})"
        raise UserError(f"{path} {problem}. Copy or download the model again, whole.") from None


def vae_factor(config: Mapping[str, Any]) -> int:
    return 2 ** (len(config["block_out_channels"]) - 1)


def _patterns(variant: str | None) -> list[str]:
    """Of one file, and of shards."""
    stem = f"*model.{variant}" if variant else "*model"
    return [f"{stem}.safetensors", f"{stem}-0*.safetensors"]


def weight_files(folder: Path) -> tuple[str | None, list[Path]]:
    """The best variant that it has, with its files."""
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


def _fetch(reference: str, key: str, patterns: list[str], is_long: bool = False) -> Path:
    """With a commit as the revision, what is in the cache takes no connection."""
    name, revision = hub_name(reference, key, "PixArt-alpha/PixArt-Sigma-XL-2-1024-MS")
    try:
        with nullcontext() if is_long else disable_progress_bars():
            return Path(snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    except Exception as error:  # each HTTP client that the hub has used raises its own
        raise explain_failure(error.__cause__ or error, reference, key) from None


@dataclass(frozen=True)
class Published:
    """A pipeline, or one network alone. Its weights are fetched only when they are asked for."""

    root: Pretrained
    key: str  # where the user named it

    @classmethod
    def find(cls, reference: str, key: str) -> Self:
        if (path := Path(reference).expanduser()).is_file():
            raise UserError(
                f"{key} is {reference}, a single file. Open it with diffusers' from_single_file, "
                "write it with save_pretrained, and name that folder."
            )
        if path.exists():
            return cls(Pretrained(path, None), key)
        snapshot = _fetch(reference, key, _TABLES)
        return cls(Pretrained(snapshot, f"{reference.partition('@')[0]}@{snapshot.name}"), key)

    @property
    def name(self) -> str:
        return self.root.pinned or str(self.root.folder)

    @property
    def is_pipeline(self) -> bool:
        return (self.root.folder / INDEX).is_file()

    @cached_property
    def kind(self) -> str:
        """The name of its class."""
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
        """To which Stable Diffusion pads every prompt, if this has CLIP's text encoder."""
        most = self.config("text_encoder").get("max_position_embeddings", 77)
        table = self.folder_of("tokenizer") / "tokenizer_config.json"
        return min(read_json(table).get("model_max_length", most), most) if table.exists() else most

    def weights(self, part: str) -> Pretrained:
        folder, prefix = self.folder_of(part), f"{part}/" * self.is_pipeline
        for variant in _VARIANTS if self.root.pinned else []:
            wanted = [prefix + pattern for pattern in _patterns(variant)]
            _fetch(self.name, self.key, wanted, is_long=not weight_files(folder)[1])
            if (found := weight_files(folder))[1] and found[0] == variant:
                break
        if not weight_files(folder)[1]:
            raise without_safetensors(f"{self.name}/{prefix}".rstrip("/"), self.key)
        return Pretrained(folder, self.root.pinned)


def find_vae(reference: str, key: str) -> Pretrained:
    return Published.find(reference, key).weights("vae")


def find_text_encoder(reference: str, key: str) -> Pretrained:
    return Published.find(reference, key).weights("text_encoder")
