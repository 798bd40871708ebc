"""Loads pretrained networks frozen, and stores them in a model folder.

Missing weights are always refused, where the libraries would make them up at random.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from safetensors import SafetensorError

from vlrepro.config.lazy import resolve
from vlrepro.engine.startup import importing
from vlrepro.errors import MEND_MODEL, UserError, first_line
from vlrepro.io.files import read_manifest, write_manifest
from vlrepro.pretrained.hub import Pretrained, find_pretrained
from vlrepro.pretrained.pipelines import weight_files
from vlrepro.pretrained.random_models import warn_of_random_weights

Precision = Literal["float32", "bfloat16"]


@contextmanager
def quiet(logging: Any) -> Iterator[None]:
    """Silence warnings and progress bars. `logging` is that module of transformers or diffusers."""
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
def loading(source: Pretrained, key: str) -> Iterator[None]:
    """Keep transformers quiet, and turn its complaints about a folder into one `UserError`."""
    try:
        with importing():
            from transformers.utils import logging

            with quiet(logging):
                yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(
            f"{key}: the model in {source.folder} cannot be loaded ({first_line(error)}). "
            "Check that the folder is whole and holds the right kind of model."
        ) from None


def _from_pretrained(kind: Any, source: Pretrained, key: str, **options: Any) -> Any:
    with loading(source, key):
        network, report = kind.from_pretrained(source.folder, output_loading_info=True, **options)
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return network


def load_frozen(
    kind: Any, source: Pretrained, key: str, precision: Precision = "float32", **options: Any
) -> Any:
    """Load a network of transformers' class `kind`, in evaluation mode and without gradients."""
    # With kernels, a GPU's layers could come from the hub, unpinned.
    network = _from_pretrained(
        kind, source, key, dtype=getattr(torch, precision), use_kernels=False, **options
    )
    return network.eval().requires_grad_(False)


def _quiet_diffusers() -> AbstractContextManager[None]:
    # An import here would list diffusers among the requirements of every model with an encoder.
    return quiet(resolve("diffusers.utils.logging"))


def load_network(kind: Any, source: Pretrained, key: str) -> Any:
    """Load a network of diffusers' class `kind` from safetensors, in float32 and trainable."""
    variant, _ = weight_files(source.folder)
    with _quiet_diffusers():
        network = _from_pretrained(kind, source, key, use_safetensors=True, variant=variant)
    network.register_to_config(_name_or_path=source.label)  # or its copies would hold a path
    return network.float()


def build_network(kind: Any, config: Mapping[str, Any]) -> Any:
    """Build an untrained network of diffusers' class `kind`."""
    with _quiet_diffusers():  # it warns of every key that an older version wrote
        return kind.from_config(dict(config))


def load_tokenizer(source: Pretrained, key: str) -> Any:
    from transformers import AutoTokenizer

    with loading(source, key):
        # Without its files, transformers fails obscurely or makes one that knows only a space.
        try:
            tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
        except TypeError:
            tokenizer = None
        if (
            tokenizer is None
            or len(tokenizer.get_vocab().keys() - tokenizer.all_special_tokens) < 2
        ):
            raise ValueError("its tokenizer files are missing")
    return tokenizer


def stored_frozen(
    folder: Path, copy_name: str, find: Callable[[str, str], Pretrained] = find_pretrained
) -> tuple[Pretrained, dict[str, Any]]:
    """Return where the weights of a saved `FrozenModel` are, and its stored config."""
    path = folder / "config.json"
    config = read_manifest(path, MEND_MODEL)
    if not config["copied"]:
        return find(config["source"], f"{path}: source"), config
    source = Pretrained(folder / copy_name, config["source"])
    if source.is_random:
        warn_of_random_weights(source.label)
    return source, config


class FrozenModel(ABC):
    """A pretrained network that is part of a trained model, such as its text encoder or its VAE.

    Its folder has a `config.json` with the pinned source, and may have a copy of the weights.
    """

    copy_name: ClassVar[str]  # of the subfolder with the copy
    find = staticmethod(find_pretrained)
    source: Pretrained
    precision: Precision = "float32"

    @abstractmethod
    def _parts(self) -> list[Any]:
        """Return the network and any tokenizer, each of which has `save_pretrained`."""

    def _config(self) -> dict[str, Any]:
        """Return what `_restore` needs beside the weights."""
        return {}

    @classmethod
    @abstractmethod
    def _restore(
        cls, source: Pretrained, config: Mapping[str, Any], folder: Path, device: torch.device
    ) -> Self: ...

    def save(self, folder: Path, copy_weights: bool, **about: Any) -> None:
        """Store it, with `about` in its config. Weights that the hub lacks are always copied."""
        is_copied = copy_weights or not self.source.is_on_hub
        if is_copied:
            with loading(self.source, str(folder)):
                for part in self._parts():
                    part.save_pretrained(folder / self.copy_name)
            for file in (folder / self.copy_name).iterdir():
                file.chmod(0o644)  # safetensors lets only the owner read
        config = {"source": self.source.pinned, "copied": is_copied, **self._config(), **about}
        if self.precision != "float32":
            config["precision"] = self.precision
        write_manifest(folder / "config.json", config)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        source, config = stored_frozen(folder, cls.copy_name, cls.find)
        return cls._restore(source, {"precision": "float32", **config}, folder, device)
