# Every stage in seconds and without a network, for tests and `vlrepro doctor`. It learns nothing:
# its data is generated and its encoders are random. It has no dropout, which differs between devices.
data:
  source: generated-shapes
  min_side: 1
  shrink_to: null
  storage: pixels
  valid_share: 0.1
  test_share: 0.4
  limit: 320
  image_size: 16
text_encoder: {model: "random:t5", max_pieces: 64, batch_size: 16, precompute: true, mixed_precision: false}
vae: {model: "random:vae", buckets: {step: 8, max_aspect: 4}}  # a wide, a tall and a square one
denoiser: {network: {layers: 2, width: 16, heads: 2}}
diffusion: {prediction: v}
train:
  steps: 4
  batch_size: 4
  accumulation: 1
  optimizer: muon
  learning_rate: 0.005
  warmup_steps: 5
  decay_share: 0.6
  clip_norm: 1.0
  averaging_power: 16
  sharded: true
  gradient_checkpointing: true
  mixed_precision: true
  log_every_steps: 1
  validate_every_steps: 4
  checkpoint_every_steps: 2
  keep_checkpoints: 3
preview: {every_steps: 60, count: 2, steps: 1, guidance: 1.5}
sampling: {steps: 2, guidance: 1.5}
evaluate: {batch_size: 8, match_space: pixels, dinov2: "random:dinov2", dinov2_image_size: 28}
generate: {count: 1, prompts: [red square]}
