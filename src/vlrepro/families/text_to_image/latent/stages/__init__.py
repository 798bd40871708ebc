"""The latent pipeline's stages."""

from vlrepro.io.layout import ENCODED, MODELS

CAPTIONS, LATENTS = ENCODED / "text_encoder", ENCODED / "vae"
EMPTY_PROMPT = CAPTIONS / "empty.npy"
BASE, VAE = MODELS / "base", MODELS / "vae"
