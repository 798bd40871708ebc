# The published recipe for MNIST, for a GPU. It has not been trained here.
seed: 12345
data: {source: "torchvision:mnist", background: black, fit: frame}
network: {width: 64, channels: 1, start_channels: 1, loss: cross-entropy, bits: 200, vae_dimensions: 20, kl_weight: 10.0}
train:
  epochs: 5000
  batch_size: 512
  optimizer: adamw
  learning_rate: 0.0001
  weight_decay: 0.0
  adam_beta2: 0.999
  warmup_steps: 0
  decay_share: 0.0
  validations_per_epoch: 1
  checkpoint_every_steps: 1000
  keep_checkpoints: 10
attributes: {contrast: false}
evaluate: {images: 10000, dinov2_image_size: 224, border: 2}
