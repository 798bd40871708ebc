"""As for continuous signing, but the generated signer makes one sign in each clip."""

from typing import Any

from vlrepro.families.sign.signer import lexicon
from vlrepro.families.sign.stages import download as continuous


def download(params: Any) -> None:
    continuous.download(params, [(gloss, None) for gloss in lexicon()])
