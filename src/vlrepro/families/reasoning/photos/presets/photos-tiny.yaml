# Every stage in seconds and without a network, for tests and `vlrepro doctor`. It learns nothing:
# its data is generated and its encoders are random. It has no dropout, which differs between devices.
data: {image_size: 28}
scenes: {train: 4, valid: 1, test: 2, questions: 4, side: 96}
image_encoder: {model: "random:dinov2", batch_size: 8}
text_encoder: {model: "random:bert"}
network: {width: 32, head_width: 16, dropout: 0.0, feature_dropout: 0.0}
train:
  steps: 4
  batch_size: 4
  warmup_steps: 5
  mixed_precision: true
  log_every_steps: 1
  validate_every_steps: 4
  checkpoint_every_steps: 2
  keep_checkpoints: 3
generate: {count: 1}
