"""The latent Bernoulli autoencoder (Fajtl et al. 2020), and its VAE baseline.

Beside the files that every family has:

- `latents.py` fits the distribution of the codes, to sample, interpolate and edit them.
- `attributes.py` finds the attributes that an edit can name, in the images' labels.
- `prior.py` is the learned prior, a second network, with its loss and its sampler.
- `model.py` loads a trained model, for the stages and the predictor.
"""
