# Every stage in about a minute. It checks the machinery; its scores are near chance.
data: {image_size: 42}
scenes: {train: 96, valid: 16, test: 16, side: 42}
decoder: {heads: 2, width: 32, dropout: 0.1}
train:
  epochs: 10
  batch_size: 16
  warmup_steps: 5
  log_every_steps: 5
  checkpoint_every_steps: 15
  keep_checkpoints: 3
generate: {count: 2}
