"""Trains the prior on the training images' codes."""

import numpy as np
import torch

from vlrepro.engine.fit import Job
from vlrepro.engine.weights import WEIGHTS
from vlrepro.families.autoencoder.coding import NETWORK
from vlrepro.families.autoencoder.prior import Codes, Denoising, Prior
from vlrepro.families.autoencoder.settings import Params
from vlrepro.families.autoencoder.stages import CODES
from vlrepro.io.files import hash_file, read_manifest
from vlrepro.io.layout import MODELS
from vlrepro.pipeline.training import Training


def _about_codes() -> dict:
    return read_manifest(CODES / "manifest.json", "Run `dvc repro codes` first.")


def reason_to_skip(params: Params) -> str | None:
    if not params.prior.enabled:
        return "prior.enabled is false"
    return None if _about_codes()["packed_bits"] else "the codes are not bits"


def training(params: Params, device: torch.device) -> Training:
    settings, bits = params.prior, _about_codes()["length"]
    shape = {"bits": bits, "width": settings.width, "blocks": settings.blocks}
    train, valid = (Codes(np.load(CODES / f"{name}.npy"), bits) for name in ("train", "valid"))
    job = Job(Prior(**shape), Denoising(), train, valid, settings.train, params.seed)
    return Training(job, {"shape": shape, "network": hash_file(MODELS / NETWORK / WEIGHTS)})
