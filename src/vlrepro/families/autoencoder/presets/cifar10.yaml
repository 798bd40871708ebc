# The published recipe for CIFAR-10, for a GPU. It has not been trained here.
seed: 12345
data: {source: "torchvision:cifar10"}
network: {width: 64, bits: 600, vae_dimensions: 128, kl_weight: 128.0}
train:
  epochs: 3000
  batch_size: 512
  optimizer: adamw
  learning_rate: 0.001
  weight_decay: 0.0
  adam_beta2: 0.999
  warmup_steps: 0
  decay_share: 0.0
  validations_per_epoch: 1
  checkpoint_every_steps: 1000
  keep_checkpoints: 10
sampler: {clusters: 8}
attributes: {contrast: false}
evaluate: {images: 10000, dinov2_image_size: 224}
