# The three stages of Saharia et al. 2022, at about the paper's sizes, for data that you bring.
data: {source: data/captioned-images, image_size: 1024, storage: jpeg, valid_share: 0.001, test_share: 0.002}
text_encoder:
  {model: google/t5-v1_1-xxl, max_pieces: 128, precompute: false, copy_weights: false, precision: bfloat16}
unets:
  base:
    image_size: 64
    network:
      patch_size: 1
      widths: [512, 1024, 1536, 2048]
      residual_blocks: [3, 3, 3, 7]
      attention_blocks: [0, 3, 3, 8]
      attention: [both, both, both, both]
      heads: 8
      context_width: 2048
      sketch_width: 0
    diffusion: &diffusion
      {prediction: epsilon, schedule: cosine, shift: 0.0, loss: l2, weighting: none, overshoot: 0.0}
    train: &train
      steps: 2500000
      batch_size: 2048
      accumulation: 32  # for eight GPUs of 24 GiB; see `vlrepro estimate`
      sharded: true
      gradient_checkpointing: true
      optimizer: adafactor
      learning_rate: 0.0001
      weight_decay: 0.0
      warmup_steps: 10000
      decay_share: 0.0
      log_every_steps: 100
      validate_every_steps: 5000
      validation_examples: 2048
      checkpoint_every_steps: 1000
      log_checkpoints: false
    preview: {every_steps: 10000, steps: 30, guidance: 3.0}
  sr:
    image_size: 256
    lowres: {image_size: 64, max_noise: 1.0, crop_size: null}
    network:
      patch_size: 1
      efficient: true
      widths: [128, 256, 512, 1024]
      residual_blocks: [2, 4, 8, 16]
      attention_blocks: [0, 0, 0, 8]
      attention: [both, both, both, both]
      heads: 8
      context_width: 1024
      positions: true
    diffusion: *diffusion
    train: &super_resolution {<<: *train, optimizer: adamw}
    preview: &preview {every_steps: 10000, count: 2, steps: 30}
  sr1024:
    image_size: 1024
    lowres: {image_size: 256, max_noise: 1.0, crop_size: 256}
    network:
      patch_size: 1
      widths: [128, 256, 512, 1024]
      residual_blocks: [2, 4, 8, 12]
      attention_blocks: [0, 0, 0, 2]
      attention: [cross, cross, cross, cross]
      heads: 8
      context_width: 1024
      positions: false
    diffusion: {<<: *diffusion, schedule: linear}
    train: *super_resolution
    preview: *preview
sampling:
  {steps: 256, guidance: [1.35, 8.0, 8.0], last_log_snr: null, threshold_percentile: 99.5, lowres_noise: 0.1}
evaluate: {match_space: dinov2, prompt_subsets: [], batch_size: 1, dinov2_image_size: 224}
generate:
  count: 1
  prompts:
    - a corgi riding a bicycle through a busy square
    - a transparent glass sculpture of a duck
