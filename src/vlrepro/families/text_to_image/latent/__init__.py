"""Diffusion in a frozen VAE's latents, with a new PixArt transformer or a published denoiser.

Beside the files that every family has:

denoiser_config.py  The denoiser's config, worked out from params and from published configs.
buckets.py          Aspect-ratio buckets.
timesteps.py        The two processes, over the timesteps that diffusers' denoisers take.
sampling.py         Sampling with diffusers' scheduler, image-to-image and inpainting.
conversion.py       Writing a trained model as a diffusers pipeline.
recipes.py          The params that `init` derives from a user's data, and from a pipeline.
"""
