# Every stage in seconds and without a network, for tests and `vlrepro doctor`. It learns nothing:
# its data is generated and its encoders are random. It has no dropout, which differs between devices.
data: {source: generated-shapes, image_size: 16, valid_share: 0.1, test_share: 0.4, storage: jpeg}
text_encoder: {model: "random:t5", batch_size: 16, precompute: false}
unets:
  base:
    image_size: 8
    network: {patch_size: 2, widths: [16, 32], heads: 2, context_width: 32, sketch_width: 32}
    train: &train
      steps: 4
      batch_size: 4
      warmup_steps: 5
      mixed_precision: true
      log_every_steps: 1
      validate_every_steps: 4
      checkpoint_every_steps: 2
      keep_checkpoints: 3
    preview: &preview {every_steps: 60, count: 4, steps: 1}
    selection: &selection {dinov2: "random:dinov2"}
  sr:
    image_size: 16
    lowres: {image_size: 8}
    network: {efficient: true, widths: [32], residual_blocks: [1], attention_blocks: [1], context_width: 32}
    train:  # as the U-Nets of `imagen` train
      <<: *train
      accumulation: 2
      optimizer: adafactor
      sharded: true
      gradient_checkpointing: true
    preview: *preview
    selection: *selection
sampling: {steps: 2, guidance: 1.5}
evaluate: {batch_size: 8, dinov2: "random:dinov2", dinov2_image_size: 28}
generate: {count: 1, prompts: [red square]}
