"""All that a classifier is, but for its weights, and how a clip becomes its input."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import numpy as np

from vlrepro.config.params import validate
from vlrepro.engine.extending import customised
from vlrepro.engine.weights import read_config
from vlrepro.families.sign.augmentation import at_times, moved, smooth_times
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.families.sign.isolated.network import Classifier
from vlrepro.families.sign.isolated.settings import AugmentSettings, NetworkSettings
from vlrepro.families.sign.poses import Poses

CLASSIFIER = "classifier"
_ALL_PAIRS_OF = 12


@dataclass(frozen=True)
class Design:
    form: ClipFormat
    poses: Poses
    signs: Sequence[str]
    network: NetworkSettings

    @classmethod
    def read(cls, folder: Path) -> Self:
        config, place = read_config(folder), str(folder / "config.json")
        form, network = (
            ClipFormat.read(config["clip_format"]),
            validate(NetworkSettings, config["network"], place),
        )
        return cls(form, Poses.read(config, place), config["signs"], network)

    def described(self) -> dict[str, Any]:
        return {
            "network": asdict(self.network),
            "keypoints": asdict(self.poses.settings),
            "clip_format": self.form.described(),
            "signs": self.signs,
            "habits": self.poses.habits,
        }

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """By place among the joints: the bones, and all pairs of up to twelve spread among them."""
        places = {joint: place for place, joint in enumerate(self.poses.joints)}
        bones = [
            (places[a], places[b]) for a, b in self.poses.skeleton.bones if {a, b} <= {*places}
        ]
        some = sorted(
            {*np.linspace(0, len(places) - 1, _ALL_PAIRS_OF).round().astype(int).tolist()}
        )
        return sorted({(min(pair), max(pair)) for pair in (*bones, *combinations(some, 2))})

    def build(self) -> Classifier:
        shape, axes = (len(self.poses.joints), self.poses.channels), 2 + self.poses.has_depth
        network = Classifier(self.network, shape, axes, self.pairs, len(self.signs))
        return customised(network, self.network.custom)

    def plain(self, pose: np.ndarray) -> np.ndarray:
        """(frames, joints, channels), of a normalised clip."""
        times = np.linspace(0, len(pose) - 1, self.poses.settings.max_frames)
        return self.poses.features(at_times(pose, times))[:, self.poses.joints]

    def augmented(self, pose: np.ndarray, settings: AugmentSettings, key: int) -> np.ndarray:
        rng, count = np.random.default_rng(key), self.poses.settings.max_frames
        start, lost = rng.uniform(0, settings.trim, 2)
        shares = start + (1 - start - lost) * smooth_times(count, count, settings.warp, rng) / (
            count - 1
        )
        pose = moved(at_times(pose, shares * (len(pose) - 1)), settings, rng)
        return self.poses.features(pose)[:, self.poses.joints]
