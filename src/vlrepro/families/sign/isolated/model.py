"""A classifier's config, and a trained model: from a clip to its likeliest signs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from vlrepro.config.params import validate
from vlrepro.engine.precision import inference
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.errors import UserError
from vlrepro.families.sign.clips import ClipFormat, interpolate
from vlrepro.families.sign.isolated.network import Classifier, build_classifier, ensemble_probs
from vlrepro.families.sign.isolated.settings import NetworkSettings
from vlrepro.families.sign.poses import Poses

CLASSIFIER = "classifier"  # its folder in a model
TOP = 5


@dataclass(frozen=True)
class ClassifierConfig:
    """All that a classifier is, but for its weights."""

    form: ClipFormat
    poses: Poses
    signs: Sequence[str]
    network: NetworkSettings

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored, place = read_config(folder), str(folder / "config.json")
        form = ClipFormat.from_dict(stored["clip_format"])
        network = validate(NetworkSettings, stored["network"], place)
        return cls(form, Poses.from_dict(stored, place), stored["signs"], network)

    def to_dict(self) -> dict[str, Any]:
        return {
            "network": asdict(self.network),
            "keypoints": asdict(self.poses.settings),
            "clip_format": self.form.to_dict(),
            "signs": self.signs,
            "habits": self.poses.habits,
        }

    def build(self) -> Classifier:
        poses, classes = self.poses, len(self.signs)
        return build_classifier(
            self.network, poses.joints, poses.skeleton.bones, poses.channels, poses.axes, classes
        )


def plain_features(pose: np.ndarray, poses: Poses) -> np.ndarray:
    """Resample a pose to the network's input, (max_frames, joints, channels)."""
    times = np.linspace(0, len(pose) - 1, poses.settings.max_frames)
    return poses.features(interpolate(pose, times))[:, poses.joints]


class Model:
    """Takes one clip at a time, so that no other clip can change its result by a rounding."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.config, self.device = ClassifierConfig.read(folder / CLASSIFIER), device
        self.network = self.config.build()
        load_weights(self.network, folder / CLASSIFIER)
        self.network.to(device).eval()

    @inference()
    def classify(self, clip: np.ndarray, signer: str | None) -> dict[str, Any]:
        """Return the likeliest `gloss`, and the `TOP` `glosses` with their `probabilities`."""
        poses = self.config.poses
        frames = torch.from_numpy(plain_features(poses.normalised(clip, signer), poses))
        probs = ensemble_probs(self.network(frames[None].to(self.device)))[0].cpu()
        if not probs.isfinite().all():
            raise UserError("The network gives no finite score. Check the clip's coordinates.")
        best = probs.argsort(descending=True, stable=True)[:TOP]
        glosses = [self.config.signs[number] for number in best.tolist()]
        return {"gloss": glosses[0], "glosses": glosses, "probabilities": probs[best].tolist()}
