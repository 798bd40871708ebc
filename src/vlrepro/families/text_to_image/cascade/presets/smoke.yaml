# Every stage in about a minute. It checks the machinery; its pictures are blobs.
data: {limit: 320, image_size: 16}
unets:
  base:
    image_size: 8
    network: {patch_size: 2, widths: [16, 32], heads: 2, context_width: 32, sketch_width: 32}
    train: &train
      steps: 120
      batch_size: 16
      warmup_steps: 5
      log_every_steps: 10
      validate_every_steps: 30
      checkpoint_every_steps: 30
      keep_checkpoints: 3
    preview: &preview {every_steps: 60, count: 4, steps: 4}
  sr:
    image_size: 16
    lowres: {image_size: 8}
    network: {efficient: true, widths: [32], residual_blocks: [1], attention_blocks: [1], context_width: 32}
    train: *train
    preview: *preview
sampling: {steps: 4, guidance: 1.5}
evaluate: {dinov2_image_size: 28}
generate: {count: 1}
