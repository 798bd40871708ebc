# Every stage in seconds and without a network, for tests and `vlrepro doctor`. It learns nothing:
# its data is generated and its encoders are random. It has no dropout, which differs between devices.
data: {image_size: 28}
scenes: {train: 12, valid: 4, test: 6, side: 42}
image_encoder: {model: "random:dinov2", batch_size: 4}
text:
  parser: stand-in  # hangs the words in a binary tree, without spaCy
  max_pieces: 32  # an untrained decoder writes on to the end
decoder: {heads: 2, width: 32, dropout: 0.0, order: mixed}
train:
  steps: 4
  epochs: null
  batch_size: 4
  warmup_steps: 5
  mixed_precision: true
  log_every_steps: 1
  validate_every_steps: 4
  validations_per_epoch: null
  checkpoint_every_steps: 2
  keep_checkpoints: 3
comparisons: {sentence_encoder: "random:bert"}
evaluate: {batch_size: 4}
generate: {count: 2}
