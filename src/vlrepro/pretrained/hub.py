"""Finds a pretrained model: a local folder, or `name@revision` on the Hugging Face hub."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import huggingface_hub as hub  # which imports each of its parts at the first use
import torch
from huggingface_hub import constants
from safetensors import SafetensorError

from vlrepro.engine.startup import importing
from vlrepro.errors import UserError, first_line, say
from vlrepro.io.files import read_manifest, write_manifest

Precision = Literal["float32", "bfloat16"]
_SMALL_FILES = (".json", ".model", ".spm", ".txt", ".jinja")


@dataclass(frozen=True)
class Pretrained:
    folder: Path
    pinned: str | None  # name@commit, for a model from the hub

    @property
    def label(self) -> str:
        """A name for reports, which must hold no absolute path."""
        return self.pinned or self.folder.resolve().name


def find_pretrained(reference: str, key: str) -> Pretrained:
    """`key` says where the user wrote `reference`."""
    folder = Path(reference).expanduser()
    if (folder / "config.json").is_file():
        return Pretrained(folder, None)
    if folder.exists():
        raise UserError(
            f"{key} is {reference}, which holds no config.json. "
            "Name a folder written by transformers' save_pretrained."
        )
    name, revision = hub_name(reference, key, "google-t5/t5-small")
    snapshot = _cached(name, revision) if revision else None
    if snapshot is None:
        try:
            snapshot = _download(name, revision)
        except Exception as error:  # each HTTP client that the hub has used raises its own
            if (snapshot := _cached(name, revision)) is None:
                raise explain_failure(error, reference, key) from None
    return Pretrained(snapshot, f"{name}@{snapshot.name}")


def hub_name(reference: str, key: str, example: str) -> tuple[str, str]:
    """The name and the revision of what is no folder here."""
    name, _, revision = reference.partition("@")
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or "\\" in name:
        raise UserError(
            f"{key} is {reference}, but that folder does not exist. "
            f"Correct the path, or give a hub name such as {example}."
        )
    return name, revision


def _cached(name: str, revision: str) -> Path | None:
    from huggingface_hub import errors

    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision or None)
    except errors.HFValidationError:
        return None
    if not isinstance(config, str):
        return None
    snapshot = Path(config).parent
    # Another program, or a download that was cut short, may have left only the small files.
    for index in snapshot.glob("*.index.json"):
        shards = json.loads(index.read_bytes())["weight_map"].values()
        if all((snapshot / shard).exists() for shard in shards):
            return snapshot
    whole = any((snapshot / file).exists() for file in ("model.safetensors", "pytorch_model.bin"))
    return snapshot if whole else None


def _download(name: str, revision: str) -> Path:
    info = hub.HfApi().model_info(name, revision=revision or None, timeout=20)
    files = [file.rfilename for file in info.siblings or [] if "/" not in file.rfilename]
    weights = [file for file in files if file.endswith(".safetensors")] or [
        file for file in files if file.startswith("pytorch_model") and file.endswith(".bin")
    ]
    say(f"Fetching {name} from the Hugging Face hub.")
    # The weights come last, so that their presence means that the download is complete.
    for wanted in ([file for file in files if file.endswith(_SMALL_FILES)], weights):
        snapshot = hub.snapshot_download(name, revision=revision or None, allow_patterns=wanted)
    return Path(str(snapshot))


def explain_failure(error: BaseException, reference: str, key: str) -> UserError:
    from huggingface_hub import errors

    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.RevisionNotFoundError):
        return UserError(f"{key} is {reference}, but the hub has no such revision. Correct it.")
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return UserError(
            f"{key} is {reference}, which is neither a folder here nor a model that the hub "
            "offers. Check the spelling; for a private or gated model, set HF_TOKEN."
        )
    return UserError(
        f"{key} is {reference}, which could not be fetched from the hub at {constants.ENDPOINT} "
        f"({first_line(error)}). Check the connection, or name a folder that holds the model."
    )


@contextmanager
def quiet(logging: Any) -> Iterator[None]:
    """`logging` is transformers' module of that name, or diffusers'."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def loading(model: Pretrained, key: str) -> Iterator[None]:
    """Keeps transformers quiet inside, and gives its complaints about a folder as one message."""
    try:
        with importing():
            from transformers.utils import logging

            with quiet(logging):
                yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(
            f"{key}: the model in {model.folder} cannot be loaded ({first_line(error)}). "
            "Check that the folder is whole and holds the right kind of model."
        ) from None


def load_frozen(
    kind: Any, model: Pretrained, key: str, precision: Precision = "float32", **options: Any
) -> Any:
    """In evaluation mode. Missing weights are refused, not made up at random."""
    with loading(model, key):
        network, report = kind.from_pretrained(
            model.folder,
            dtype=getattr(torch, precision),
            output_loading_info=True,
            use_kernels=False,  # or a GPU's layers could come from the hub, unpinned
            **options,
        )
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return network.eval().requires_grad_(False)


def load_tokenizer(model: Pretrained, key: str) -> Any:
    from transformers import AutoTokenizer

    with loading(model, key):
        # Without its files, transformers fails obscurely or makes one that knows only a space.
        try:
            tokenizer = AutoTokenizer.from_pretrained(model.folder, trust_remote_code=False)
        except TypeError:
            tokenizer = None
        if (
            tokenizer is None
            or len(tokenizer.get_vocab().keys() - tokenizer.all_special_tokens) < 2
        ):
            raise ValueError("its tokenizer files are missing")
    return tokenizer


def save_frozen(
    parts: Iterable[Any],
    source: Pretrained,
    folder: Path,
    copy_name: str,
    copy_weights: bool,
    config: Mapping[str, Any],
    precision: Precision,
) -> None:
    """Puts an encoder in a model folder. A local one is always copied, as its path may not last."""
    copied = copy_weights or source.pinned is None
    if copied:
        with loading(source, str(folder)):
            for part in parts:
                part.save_pretrained(folder / copy_name)
        for file in (folder / copy_name).iterdir():
            file.chmod(0o644)  # safetensors lets only the owner read
    if precision != "float32":
        config = {**config, "precision": precision}
    write_manifest(folder / "config.json", {"source": source.pinned, "copied": copied, **config})


def stored_frozen(
    folder: Path, copy_name: str, find: Callable[[str, str], Pretrained] = find_pretrained
) -> tuple[Pretrained, dict[str, Any]]:
    """What `save_frozen` left: where the weights are, and the config."""
    path = folder / "config.json"
    config = read_manifest(path, "Copy the model folder again, whole, or run `dvc repro`.")
    if config["copied"]:
        return Pretrained(folder / copy_name, config["source"]), config
    return find(config["source"], f"{path}: source"), config
