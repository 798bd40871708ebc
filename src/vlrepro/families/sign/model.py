"""The two trained networks, opened for use."""

from pathlib import Path
from typing import Self

import numpy as np
import torch

from vlrepro.engine.precision import inference
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.errors import UserError
from vlrepro.families.sign.decoding import Scores
from vlrepro.families.sign.design import TOKENIZER, Design, require_vocabulary
from vlrepro.families.sign.language import Vocab, build_model
from vlrepro.families.sign.network import Recognised, Recogniser
from vlrepro.families.sign.settings import ENSEMBLE, SearchSettings
from vlrepro.families.sign.translator import Translator
from vlrepro.pretrained.frozen import load_tokenizer
from vlrepro.pretrained.hub import Pretrained


class Recognition:
    """Takes one clip at a time, so that no other can change its result by a rounding."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.design = Design.read(folder)
        self.network = self.design.build()
        load_weights(self.network, folder)
        self.network.to(device).eval()

    def scores(self, clip: np.ndarray, signer: str | None) -> Scores:
        found = _recognised(self.network, self.design, clip, signer)
        return {head: found.of(head).cpu().numpy() for head in (ENSEMBLE, *found.log_shares)}


@inference()
def _recognised(
    network: Recogniser, design: Design, clip: np.ndarray, signer: str | None
) -> Recognised:
    frames = torch.from_numpy(design.poses.plain(clip, signer))
    found = network(frames.to(next(network.parameters()).device), [len(frames)])
    if not found.features.isfinite().all():
        raise UserError("The network gives no finite score. Check the clip's coordinates.")
    return found


class Translation:
    def __init__(self, folder: Path, device: torch.device) -> None:
        config, self.design = read_config(folder), Design.read(folder)
        tokenizer = load_tokenizer(Pretrained(folder / TOKENIZER, None), str(folder))
        self.vocab = Vocab(tokenizer, config["pieces"], config["restored"])
        found = (len(self.vocab.kept), self.vocab.digest)
        require_vocabulary(folder, "pieces of text", found, config["text vocabulary"])
        text = build_model(config["text_model"])
        self.network = Translator(self.design.build(), text, config["mapper"])
        load_weights(self.network, folder)
        self.network.to(device).eval()

    @classmethod
    def open(cls, folder: Path, device: torch.device) -> Self | None:
        """None if the stage was skipped."""
        return None if read_config(folder).get("skipped") else cls(folder, device)

    @inference()
    def text(self, clip: np.ndarray, signer: str | None, search: SearchSettings) -> str:
        found = _recognised(self.network.recogniser, self.design, clip, signer)
        return self.vocab.decode(self.network.translate(found, search)[0])
