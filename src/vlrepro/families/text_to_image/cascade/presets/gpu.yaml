# OpenMoji at 64 and 256 px, for one GPU. It follows the CPU presets, and is untuned at this size.
data: {image_size: 256}
unets:
  base:
    image_size: 64
    network:
      widths: [128, 384]
      residual_blocks: [2, 0]
      attention_blocks: [0, 6]
      heads: 6
      context_width: 256
      aids: {early_head: 0.5}
    diffusion: {shift: -3.0}
    train: &train
      steps: 30000
      batch_size: 128
      learning_rate: 0.002
      weight_decay: 0.01
      warmup_steps: 500
      decay_share: 0.2  # short, so that a longer run can go on from most of this one
      log_every_steps: 100
      validate_every_steps: 2000
      checkpoint_every_steps: 2000
    preview: {every_steps: 4000, steps: 20}
  sr:
    image_size: 256
    lowres: {image_size: 64, crop_size: null}
    network:
      patch_size: 4
      efficient: true
      widths: [192, 256]
      residual_blocks: [2, 2]
      attention_blocks: [0, 2]
      attention: [both, both]
      heads: 4
      context_width: 256
      positions: true
      aids: {early_head: 0.5}
    diffusion: {shift: -2.0}
    train: {<<: *train, batch_size: 32}
    preview: {every_steps: 4000, count: 4, steps: 10}
sampling: {steps: [24, 12], internal_guidance: 1.5}
evaluate: {dinov2_image_size: 224}
