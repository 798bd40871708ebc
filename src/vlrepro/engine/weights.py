"""Saves and loads a network: `model.safetensors` beside a versioned `config.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from vlrepro.config.migrations import migrated
from vlrepro.errors import UserError, first_line
from vlrepro.io.files import atomic_write, read_manifest, write_manifest

WEIGHTS = "model.safetensors"
_REMEDY = "Copy the model folder again, whole, or restore it with `dvc checkout` or `dvc repro`."


def save_weights(folder: Path, weights: Mapping[str, Tensor]) -> None:
    # Copies, because safetensors refuses tied weights.
    tensors = {name: value.to("cpu", copy=True).contiguous() for name, value in weights.items()}
    with atomic_write(folder / WEIGHTS) as file:
        file.write(save(tensors))


def save_network(folder: Path, model: nn.Module, config: Mapping[str, Any]) -> None:
    save_weights(folder, model.state_dict())
    write_manifest(folder / "config.json", config)


def read_config(folder: Path) -> dict[str, Any]:
    """Read the config.json in `folder`, with the keys that an earlier version's lacks."""
    return migrated(read_manifest(folder / "config.json", _REMEDY))


def read_weights(folder: Path) -> dict[str, Tensor]:
    path = folder / WEIGHTS
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} cannot be read ({first_line(error)}). {_REMEDY}") from None


def load_weights(model: nn.Module, folder: Path, remedy: str = _REMEDY) -> None:
    """Load the weights in `folder` into `model`. `remedy` ends the message if they do not fit."""
    take_weights(model, read_weights(folder), folder / WEIGHTS, remedy)


def take_weights(model: nn.Module, stored: Mapping[str, Tensor], path: Path, remedy: str) -> None:
    """Load the weights that were read from `path`: all of them, or none if any does not fit."""
    wanted = model.state_dict()
    for name in sorted(stored.keys() | wanted.keys()):
        there, here = (
            list(tensors[name].shape) if name in tensors else "absent"
            for tensors in (stored, wanted)
        )
        if there != here:
            raise UserError(
                f"{path} does not fit the network: {name} is {there} in the file "
                f"and {here} in the network. {remedy}"
            )
    model.load_state_dict(stored)
