# Every stage in seconds and without a network, for tests and `vlrepro doctor`. It learns nothing:
# its data is generated and its encoders are random. It has no dropout, which differs between devices.
data: {source: generated-shapes, image_size: 16, valid_share: 0.1, test_share: 0.4}
# A VAE, since rounding can flip a bit of a binary code, and with it much of a gradient.
network: {kind: vae, width: 8, bits: 20, vae_dimensions: 8, kl_weight: 4.0}
corruption: {kind: noise, amount: 0.1}
train:
  steps: 4
  batch_size: 4
  warmup_steps: 10
  sharded: true
  mixed_precision: true
  log_every_steps: 1
  validate_every_steps: 4
  checkpoint_every_steps: 2
  keep_checkpoints: 3
sampler: {clusters: 2}
prior:
  width: 32
  blocks: 1
  train:
    steps: 4
    batch_size: 4
    warmup_steps: 5
    mixed_precision: true
    log_every_steps: 1
    validate_every_steps: 4
    checkpoint_every_steps: 2
    keep_checkpoints: 3
evaluate: {corruption: {kind: blank, amount: 0.25}, dinov2: "random:dinov2", dinov2_image_size: 28}
generate: {count: 4, steps: 4}
