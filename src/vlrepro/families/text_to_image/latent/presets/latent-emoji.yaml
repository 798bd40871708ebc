# A small latent model of the default data, for two CPU cores.
data:
  source: openmoji
  min_side: 1
  shrink_to: null
  storage: pixels
  valid_share: 0.05
  test_share: 0.1
  image_size: 128  # at 64 px, the VAE itself smudges faces
text_encoder:
  model: google-t5/t5-small@df1b051c49625cf57a3d0d8d3863ed4d13564fe4
  max_pieces: 64
  precompute: true
  mixed_precision: false
vae: {buckets: {step: 32}}
denoiser: {network: {patch_size: 4, layers: 4, width: 256, heads: 4}}
diffusion: {prediction: v}
train:
  steps: 2500
  batch_size: 128
  accumulation: 1
  optimizer: muon
  learning_rate: 0.008
  weight_decay: 0.1
  adam_beta2: 0.99
  warmup_steps: 20
  decay_share: 0.6
  clip_norm: 1.0
  averaging_power: 16
  mixed_precision: false
  log_every_steps: 50
  validate_every_steps: 500
  checkpoint_every_steps: 500
preview: {every_steps: 1250, steps: 12, guidance: 1.0}
sampling: {sampler: ancestral, guidance: 1.0}
evaluate: {match_space: pixels, prompt_subsets: [skin tone], images: 200, dinov2_image_size: 112}
generate:
  prompts:
    - woman astronaut dark skin tone
    - thumbs up medium-dark skin tone
    - person surfing medium-light skin tone
    - grinning cat
    - red heart
    - red apple
    - camera
    - palm tree
