"""A trained network at work, from pixels (N, H, W, 3) uint8 to codes and back, in float32."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
import torch
from torch import Tensor

from vlrepro.config.params import validate
from vlrepro.engine.precision import inference
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.weights import WEIGHTS, load_weights, read_config
from vlrepro.errors import UserError
from vlrepro.families.autoencoder.clusters import Clusters
from vlrepro.families.autoencoder.latents import Latents, new_latents
from vlrepro.families.autoencoder.network import Autoencoder, build_autoencoder
from vlrepro.families.autoencoder.prior import Prior
from vlrepro.families.autoencoder.settings import Corruption, NetworkSettings
from vlrepro.families.autoencoder.task import corrupt, from_images, to_images
from vlrepro.io.files import hash_file

NETWORK, LATENTS, PRIOR = "network", "latents", "prior"  # a model folder's parts
CLUSTERS = Path(LATENTS, "clusters")
Sampler = Literal["correlated", "clustered", "independent", "learned"]
SAMPLERS: tuple[Sampler, ...] = get_args(Sampler)
_PIXELS_AT_ONCE = 2**17


def load_network(folder: Path, device: torch.device) -> Autoencoder:
    config = read_config(folder)
    settings = validate(NetworkSettings, config["settings"], str(folder / "config.json"))
    network = build_autoencoder(settings, config["image_size"])
    load_weights(network, folder)
    return network.to(device).eval()


class Coder:
    def __init__(self, network: Autoencoder) -> None:
        self.network, self.settings = network, network.settings
        self.batch_size = max(_PIXELS_AT_ONCE // network.side**2, 1)

    @inference()
    def _in_parts(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        device = next(self.network.parameters()).device
        return torch.cat(
            [function(part.to(device)).cpu() for part in inputs.split(self.batch_size)]
        )

    def images(self, pixels: np.ndarray) -> Tensor:
        return to_images(torch.tensor(pixels), self.settings.channels)

    def encode(self, pixels: np.ndarray) -> Tensor:
        return self._in_parts(lambda part: self.network.encode(part).code, self.images(pixels))

    def logits(self, codes: Tensor) -> Tensor:
        return self._in_parts(self.network.decoder, codes.float())

    def decode(self, codes: Tensor, sharpness: float = 1.0) -> np.ndarray:
        return from_images((sharpness * self.logits(codes)).sigmoid())

    def corrupted(self, pixels: np.ndarray, rows: np.ndarray, how: Corruption) -> np.ndarray:
        """An image's row in its split decides how, whatever the seed."""
        return from_images(corrupt(self.images(pixels), how, Randomness.of(rows, "held out")))


def _require_fitted(folder: Path, part: str, network_hash: str) -> None:
    if read_config(folder / part)["network"] != network_hash:
        raise UserError(
            f"{folder / part} was fitted to other weights than {folder / NETWORK} holds. "
            "Copy the model folder again, whole, or run `dvc repro`."
        )


@dataclass(frozen=True)
class Model:
    coder: Coder
    latents: Latents
    clusters: Clusters
    attributes: list[str]
    threshold: float
    prior: Prior | None = None
    temperature: float = 1.0
    sharpness: float = 1.0  # of samples

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        coder, config = Coder(load_network(folder / NETWORK, device)), read_config(folder / LATENTS)
        network_hash = hash_file(folder / NETWORK / WEIGHTS)
        _require_fitted(folder, LATENTS, network_hash)
        prior = None
        if (folder / PRIOR / WEIGHTS).is_file():
            _require_fitted(folder, PRIOR, network_hash)
            load_weights(prior := Prior(**read_config(folder / PRIOR)["shape"]), folder / PRIOR)
            prior.to(device).eval()
        names = [name for name, _ in config["attributes"]]
        latents = new_latents(coder.settings, len(names))
        load_weights(latents, folder / LATENTS)
        clusters = Clusters(coder.settings, read_config(folder / CLUSTERS)["count"])
        load_weights(clusters, folder / CLUSTERS)
        given = {key: config[key] for key in ("temperature", "sharpness") if key in config}
        return cls(coder, latents, clusters, names, config["threshold"], prior, **given)

    @property
    def samplers(self) -> list[Sampler]:
        return [name for name in SAMPLERS if self.prior or name != "learned"]

    def sample(self, sampler: Sampler, rng: Randomness) -> Tensor:
        if sampler == "learned" and self.prior:
            return self.prior.sample(rng, self.temperature)
        if sampler == "clustered":
            return self.clusters.sample(rng)
        return self.latents.sample(sampler == "correlated", rng)

    def draw(self, sampler: Sampler, rng: Randomness) -> np.ndarray:
        return self.coder.decode(self.sample(sampler, rng), self.sharpness)

    def path(self, first: Tensor, second: Tensor, steps: int) -> Tensor:
        """(N, steps, d), with both ends."""
        shares = np.linspace(0, 1, steps).tolist()
        return torch.stack([self.latents.between(first, second, share) for share in shares], dim=1)

    def edited(self, codes: Tensor, attribute: int, strength: float) -> Tensor:
        target = self.latents.edit(codes, attribute, self.threshold)
        if self.coder.settings.kind != "vae":
            target = target.clamp(-1, 1)  # all that the decoder has seen
        return self.latents.between(codes, target, strength)
