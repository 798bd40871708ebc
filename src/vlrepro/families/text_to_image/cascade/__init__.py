"""A cascade of pixel U-Nets on a frozen T5, after Imagen (Saharia et al. 2022).

The first U-Net samples a small image for a prompt, and each later one does super-resolution.
Beside the files that every family has:

blocks.py     The U-Net's residual and attention blocks.
diffusion.py  The built-in objective: its targets, weightings and losses.
sampling.py   The noise levels of sampling, guidance, image-to-image and inpainting.
selection.py  Choosing the final weights by the KID of their samples.
replay.py     Fine-tuning on the network's own earlier samples, so that it does not forget.
recipes.py    The params that `init` derives from a user's data, and from a model to fine-tune.
"""
