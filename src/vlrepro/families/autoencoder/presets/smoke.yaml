# Every stage in about a minute. It checks the machinery; its pictures are blurs.
data: {limit: 320, image_size: 16}
network: {width: 8, bits: 20, vae_dimensions: 8, kl_weight: 4.0}
corruption: {kind: noise, amount: 0.1}
train:
  steps: 120
  batch_size: 16
  warmup_steps: 10
  log_every_steps: 10
  validate_every_steps: 30
  checkpoint_every_steps: 30
  keep_checkpoints: 3
sampler: {clusters: 8}
prior:
  width: 32
  blocks: 1
  train: {steps: 40, batch_size: 16, warmup_steps: 5, log_every_steps: 10, validate_every_steps: 20, checkpoint_every_steps: 20}
evaluate: {corruption: {kind: blank, amount: 0.25}, dinov2_image_size: 28}
generate: {count: 4, steps: 4}
