"""A recogniser's `config.json`, with the vocabulary that its weights learned."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from vlrepro.config.params import validate
from vlrepro.engine.extending import customised
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.families.sign.network import Recogniser, Sizes
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import KeypointSettings, NetworkSettings
from vlrepro.families.sign.skeletons import heads_of
from vlrepro.families.sign.vocabulary import Glosses

RECOGNISER, TRANSLATOR, TOKENIZER = "recogniser", "translator", "tokenizer"


def require_vocabulary(
    path: Path, what: str, found: tuple[int, str], trained: Mapping[str, Any]
) -> None:
    if found != (trained["count"], trained["sha256"]):
        how = "others, or in another order" if found[0] == trained["count"] else trained["count"]
        raise UserError(
            f"{path} has {found[0]} {what}, but the weights were trained with {how}, so they "
            "would mean something else. Copy the model folder again, whole, or run `dvc repro`."
        )


@dataclass(frozen=True)
class Design:
    """All that a recogniser is, but for its weights."""

    form: ClipFormat
    poses: Poses
    glosses: Glosses
    network: NetworkSettings

    @classmethod
    def fitted(
        cls, train: ClipSplit, keypoints: KeypointSettings, network: NetworkSettings
    ) -> Self:
        poses = Poses.fitted(train, keypoints)
        return cls(train.form, poses, Glosses(train.about["glosses"]), network)

    @classmethod
    def read(cls, folder: Path) -> Self:
        config, path = read_config(folder), folder / "config.json"
        form, glosses = ClipFormat.read(config["clip_format"]), Glosses(config["glosses"])
        found = (len(glosses.names), glosses.digest)
        require_vocabulary(path, "glosses", found, config["gloss vocabulary"])
        network = validate(NetworkSettings, config["network"], str(path))
        return cls(form, Poses.read(config, str(path)), glosses, network)

    def described(self) -> dict[str, Any]:
        keypoints = asdict(self.poses.settings)
        return {
            "network": asdict(self.network),
            # As a model from before that key has them, since `init_from` compares the two.
            "keypoints": {k: v for k, v in keypoints.items() if v or k != "shoulders"},
            "clip_format": self.form.described(),
            "gloss vocabulary": {"count": len(self.glosses.names), "sha256": self.glosses.digest},
            "glosses": self.glosses.names,
            "habits": self.poses.habits,
        }

    def build(self) -> Recogniser:
        streams = self.poses.streams
        heads = heads_of(streams, self.network.output_heads)
        sizes = Sizes(self.poses.channels, self.glosses.classes, streams, heads)
        members = "settings", "sizes", "widest"
        return customised(Recogniser(self.network, sizes), self.network.custom, *members)
