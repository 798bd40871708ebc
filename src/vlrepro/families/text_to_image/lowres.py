"""Noise-conditioning augmentation. Training and sampling both build the condition here."""

from torch import Tensor

from vlrepro.engine.device import send
from vlrepro.families.text_to_image.diffusion import add_noise, log_snr_at
from vlrepro.nn.resize import resize


def lowres_condition(small: Tensor, level: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Upsample `small`, in [-1, 1], to the size of `noise` and corrupt it to `level` (B,).

    Returns the condition and its log signal-to-noise ratio. A level is a time on the cosine
    schedule whichever schedule the U-Net uses, so that 0.2 is σ = 0.32 for every model.
    """
    log_snr = send(log_snr_at(level, "cosine"), noise.device)
    return add_noise(resize(small, noise.shape[-1]), noise, log_snr), log_snr
