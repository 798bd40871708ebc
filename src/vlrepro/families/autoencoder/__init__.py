"""The latent Bernoulli autoencoder (Fajtl et al. 2020), and its VAE baseline."""
