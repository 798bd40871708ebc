"""A model around checkpoints. Validation data has not chosen its decoding, so that is plain."""

from typing import Any

from vlrepro.families.sign.decoding import Decoder
from vlrepro.families.sign.design import RECOGNISER, TRANSLATOR, Design
from vlrepro.families.sign.settings import BEST, ENSEMBLE, SearchSettings
from vlrepro.io.files import write_manifest
from vlrepro.pipeline.drafts import Assembly


def assemble(assembly: Assembly) -> dict[str, Any]:
    if TRANSLATOR not in assembly.chosen:
        reason = "it would start from other weights"
        write_manifest(assembly.folder / TRANSLATOR / "config.json", {"skipped": reason})
    decode = assembly.params["decode"]
    head = ENSEMBLE if decode["head"] == BEST else decode["head"]
    return {
        "protocol": assembly.params["scoring"]["protocol"],
        "gloss vocabulary": Design.read(assembly.folder / RECOGNISER).glosses.digest,
        "decode": Decoder(head, decode["beams"], SearchSettings(**decode["text"])).described(),
    }
