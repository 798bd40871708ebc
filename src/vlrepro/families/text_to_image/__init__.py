"""Text-to-image diffusion, in two variants.

cascade/       The default: pixel U-Nets on a frozen T5, after Imagen.
latent/        A PixArt transformer or Stable Diffusion's U-Net, in the latents of a frozen VAE.

Each variant has its own network, task, sampling and training. This package holds what both share:

stages.py      The card, and the declarations of the shared stages.
settings.py    The params of `evaluate` and `generate`.
recipes.py     The params that `init` derives from a user's data.
data.py        The encoding of captions.
processes.py   Variance-preserving diffusion and rectified flow, and the noise schedules.
objectives.py  What an objective gets, be it the built-in one or a user's.
samplers.py    The samplers, and what a user's sampler gets.
evaluate.py    The scores.
image_sets.py  The samples, real images and baselines' images that are scored.
baselines.py   Copying a training image, and regressing pixels on words.
figures.py     The contact sheets.
predictor.py   What `vlrepro.load` returns, and the folder that it saves images in.
requests.py    A user's request for one image.
editing.py     The image and the mask of image-to-image and inpainting.
model.py       The inner model, from requests to images.
page.py        The page of `vlrepro demo`.
"""
