"""Frozen image encoders: vision transformers, whose tokens a model reads, and timm's ResNets."""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vlrepro.engine.device import send
from vlrepro.engine.precision import inference
from vlrepro.errors import UserError, first_line
from vlrepro.nn.layers import speed_up
from vlrepro.nn.resize import IMAGENET
from vlrepro.pretrained.frozen import FrozenModel, Precision, load_frozen, loading
from vlrepro.pretrained.hub import Pretrained, find_pretrained

_KEY = "image_encoder.model"


def _statistics(source: Pretrained) -> Any:
    """Return the channels' means and deviations, by which the model's input is standardised."""
    path = source.folder / "preprocessor_config.json"
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    return config.get("image_mean") or IMAGENET[0], config.get("image_std") or IMAGENET[1]


def _vision_tower(source: Pretrained, precision: Precision) -> Any:
    # It takes seconds, and a stage that reads stored features never needs it.
    from transformers import MODEL_MAPPING, AutoConfig

    with loading(source, _KEY):
        config = AutoConfig.from_pretrained(source.folder)
        config = getattr(config, "vision_config", None) or config
        if type(config) not in MODEL_MAPPING or not hasattr(config, "patch_size"):
            raise ValueError(f"it is a {config.model_type} model, not a vision transformer")
        kind: Any = MODEL_MAPPING[type(config)]
    # A classifier's checkpoint has no weights for the pooler, which is not used here.
    if "add_pooling_layer" in inspect.signature(kind).parameters:
        return load_frozen(kind, source, _KEY, precision, add_pooling_layer=False)
    return load_frozen(kind, source, _KEY, precision)


class ImageEncoder(FrozenModel):
    """A vision transformer, such as DINOv2 or CLIP's, for square images of one size."""

    copy_name = "vit"

    def __init__(
        self,
        source: Pretrained,
        image_size: int,
        device: torch.device,
        statistics: Any = None,
        precision: Precision = "float32",
    ) -> None:
        self.source, self.image_size, self.device = source, image_size, device
        self.precision, self.model = precision, _vision_tower(source, precision).to(device)
        with loading(source, _KEY):
            self._statistics = statistics or _statistics(source)
            self._last_blocks = self._blocks()[-2:]
        speed_up(self.model)
        patch = int(np.max(self.model.config.patch_size))
        if image_size % patch:
            lower = max(image_size // patch, 1) * patch
            raise UserError(
                f"params.yaml: data.image_size is {image_size}, but {source.label} reads patches "
                f"of {patch} px. Use a multiple of that, such as {lower} or {lower + patch}."
            )
        stretches = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if stretches else {}
        self._require_deterministic()

    def _require_deterministic(self) -> None:
        """Refuse a model such as a masked autoencoder, which always hides patches at random."""
        side, fix = self.image_size, "Name a vision transformer such as DINOv2 or CLIP."
        probe = np.random.default_rng(0).integers(0, 256, (1, side, side, 3), dtype=np.uint8)
        try:
            first, second = self.encode(probe), self.encode(probe)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"{_KEY}: {self.source.label} cannot encode a {side} px image "
                f"({first_line(error)}). {fix}"
            ) from None
        if not torch.allclose(first, second, atol=1e-2, rtol=1e-2):
            raise UserError(f"{_KEY}: {self.source.label} encodes one image in many ways. {fix}")

    def _blocks(self) -> list[nn.Module]:
        depth = getattr(self.model.config, "num_hidden_layers", 0)
        for module in self.model.modules():
            if isinstance(module, nn.ModuleList) and len(module) == depth >= 2:
                return list(module)
        raise ValueError("it is not one stack of two or more transformer blocks")

    def _parts(self) -> list[Any]:
        return [self.model]

    def _config(self) -> dict[str, Any]:
        return {"image_size": self.image_size, "statistics": self._statistics}

    @classmethod
    def _restore(
        cls, source: Pretrained, config: Mapping[str, Any], folder: Path, device: torch.device
    ) -> Self:
        return cls(source, config["image_size"], device, config["statistics"], config["precision"])

    @inference()
    def encode(self, pixels: np.ndarray | Tensor) -> Tensor:
        """Encode (B, H, W, 3) uint8 as the last two blocks' tokens, (B, 2, P, D) float16."""
        mean, deviation = send(torch.tensor(self._statistics), self.device)
        given = pixels if isinstance(pixels, Tensor) else torch.tensor(pixels)
        images = ((given.to(self.device) / 255 - mean) / deviation).to(self.model.dtype)
        outputs: list[Tensor] = []

        def keep(block: nn.Module, inputs: Any, output: Any) -> None:
            outputs.append(output if isinstance(output, Tensor) else output[0])

        # Hooks, because some models' last `hidden_states` have been through the final norm.
        hooks = [block.register_forward_hook(keep) for block in self._last_blocks]
        try:
            self.model(pixel_values=images.movedim(-1, 1), **self._options)
        finally:
            for hook in hooks:
                hook.remove()
        largest = torch.finfo(torch.float16).max
        return torch.stack(outputs, 1).float().clamp(-largest, largest).half()


def load_timm_weights(
    resnet: nn.Module, architecture: str, reference: str, key: str, other_fix: str = ""
) -> str:
    """Load timm's weights into torchvision's headless `resnet`, and return their label."""
    source = find_pretrained(reference, key)
    with loading(source, key):
        if not (path := source.folder / "model.safetensors").is_file():
            raise ValueError(f"it has no {path.name}")
        weights = {name: w for name, w in load_file(path).items() if not name.startswith("fc.")}
    try:
        resnet.load_state_dict(weights)
    except RuntimeError:
        raise UserError(
            f"{key} is {reference}, which is not timm's {architecture}. "
            f"Name one such as timm/{architecture}.a1_in1k{other_fix}."
        ) from None
    return source.label
