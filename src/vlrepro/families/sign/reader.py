"""A whole trained model: from a clip to its glosses, their times and its text."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.sign.ctc import label_steps
from vlrepro.families.sign.decoding import Decoder
from vlrepro.families.sign.design import RECOGNISER, TRANSLATOR
from vlrepro.families.sign.model import Recognition, Translation
from vlrepro.metrics.gloss_cleanup import Protocol


@dataclass(frozen=True)
class Reading:
    glosses: list[str]
    frames: list[int]  # at which the network marks each gloss
    text: str | None


@dataclass(frozen=True)
class Reader:
    recognition: Recognition
    translation: Translation | None
    decoder: Decoder
    protocol: Protocol
    longest_clip: int | None = None  # in the frames of its data; stored models may not say

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        config, recognition = read_config(folder), Recognition(folder / RECOGNISER, device)
        glosses = recognition.design.glosses
        if config["gloss vocabulary"] != glosses.digest:
            raise UserError(
                f"{folder / 'config.json'} belongs to other glosses than {folder / RECOGNISER} "
                "has. Copy the model folder again, whole, or run `dvc repro`."
            )
        decoder = Decoder.read(config["decode"], glosses.classes)
        translation = Translation.open(folder / TRANSLATOR, device)
        return cls(
            recognition, translation, decoder, config["protocol"], config.get("longest_clip")
        )

    def text(self, clip: np.ndarray, signer: str | None) -> str | None:
        if self.translation is None:
            return None
        text = self.translation.text(clip, signer, self.decoder.text)
        # Its references have a space before the last full stop.
        return re.sub(r" ?\.$", " .", text) if self.protocol == "phoenix-2014t" else text

    def read(self, clip: np.ndarray, signer: str | None) -> Reading:
        design, scores = self.recognition.design, self.recognition.scores(clip, signer)
        labels, kept = self.decoder.labels(scores), design.poses.kept_frames(len(clip))
        steps = label_steps(scores[self.decoder.head], labels)
        frames = [int(kept[int(step * design.network.frames_per_step)]) for step in steps]
        return Reading(design.glosses.written(labels).split(), frames, self.text(clip, signer))
