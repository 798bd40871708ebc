"""Text-to-image in a VAE's latents, with diffusers' networks."""
