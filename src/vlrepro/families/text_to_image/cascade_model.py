"""Trained U-Nets, read from a model folder and run one after another."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from vlrepro.config.params import validate
from vlrepro.engine.extending import customised
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.families.text_to_image.sampling import Conditioning, sample
from vlrepro.families.text_to_image.settings import Denoising, SamplingSettings
from vlrepro.families.text_to_image.start import Start
from vlrepro.families.text_to_image.unet import UNet


@dataclass(frozen=True)
class Cascade:
    designs: dict[str, Denoising]  # smallest first
    unets: dict[str, UNet]

    @classmethod
    def load(cls, folder: Path, names: Iterable[str], device: torch.device) -> Self:
        designs, unets = {}, {}
        for name in names:
            place = folder / "unets" / name
            config = read_config(place)
            design = validate(Denoising, config.get("design"), str(place / "config.json"))
            with torch.random.fork_rng(devices=[]):  # a caller's random numbers stay as they were
                network = design.network
                unet = UNet(network, design.image_size, config["text_width"], bool(design.lowres))
                unet = customised(unet, network.custom) if network.custom else unet
            load_weights(unet, place)
            designs[name], unets[name] = design, unet.to(device).eval().requires_grad_(False)
        return cls(designs, unets)

    def sample(
        self, conditioning: Conditioning, sampling: SamplingSettings, start: Start | None = None
    ) -> list[Tensor]:
        """Each level's images (B, 3, H, W) in [-1, 1], smallest first."""
        levels: list[Tensor] = []
        for index, (name, design) in enumerate(self.designs.items()):
            small = levels[-1] if levels else None
            levels.append(
                sample(
                    self.unets[name],
                    design,
                    conditioning,
                    sampling,
                    index=index,
                    small=small,
                    start=start and start.at(design.image_size),
                )
            )
        return levels
