# Every stage through the real VAE, in about two minutes. It checks the machinery; its pictures are blobs.
data:
  source: openmoji
  min_side: 1
  shrink_to: null
  storage: pixels
  valid_share: 0.05
  test_share: 0.1
  limit: 320
  image_size: 32
text_encoder:
  model: google-t5/t5-small@df1b051c49625cf57a3d0d8d3863ed4d13564fe4
  max_pieces: 64
  precompute: true
  mixed_precision: false
vae: {buckets: {step: 16}}
denoiser: {network: {layers: 2, width: 64, heads: 2}}
diffusion: {prediction: v}
train:
  steps: 120
  batch_size: 16
  accumulation: 1
  optimizer: muon
  learning_rate: 0.005
  warmup_steps: 5
  decay_share: 0.6
  clip_norm: 1.0
  averaging_power: 16
  log_every_steps: 10
  validate_every_steps: 30
  checkpoint_every_steps: 30
  keep_checkpoints: 3
preview: {every_steps: 60, count: 2, steps: 4, guidance: 1.5}
sampling: {steps: 4, guidance: 1.5}
evaluate: {match_space: pixels, dinov2_image_size: 28}
generate:
  count: 1
  prompts:
    - woman astronaut dark skin tone
    - thumbs up medium-dark skin tone
    - person surfing medium-light skin tone
    - grinning cat
    - red heart
    - red apple
    - camera
    - palm tree
