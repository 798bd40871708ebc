"""An Imagen-style cascade of diffusion U-Nets, conditioned on a frozen T5."""
