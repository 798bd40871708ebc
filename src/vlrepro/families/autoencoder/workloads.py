"""Training without its data, for an estimate of memory."""

import torch

from vlrepro.engine.memory import Workload
from vlrepro.families.autoencoder.network import build_autoencoder
from vlrepro.families.autoencoder.prior import Denoising, Prior
from vlrepro.families.autoencoder.settings import Params
from vlrepro.families.autoencoder.task import ReconstructionTask

AFFECTS_RESULTS = False


def train(params: Params, processes: int) -> Workload:
    side = params.data.image_size
    return Workload(
        model=build_autoencoder(params.network, side),
        task=ReconstructionTask(params.network, params.corruption),
        batch=lambda count: {"pixels": torch.empty(count, side, side, 3, dtype=torch.uint8)},
    )


def train_prior(params: Params, processes: int) -> Workload:
    bits = params.network.bits
    return Workload(
        model=Prior(bits, params.prior.width, params.prior.blocks),
        task=Denoising(),
        batch=lambda count: {"codes": torch.empty(count, bits), "times": torch.empty(count, 1)},
    )
