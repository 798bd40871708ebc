# Every stage in about a minute. It checks the machinery; its scores are near chance.
data: {image_size: 32}
scenes: {train: 24, valid: 4, test: 6, questions: 4, side: 96}
network: {heads: 2, width: 16, dropout: 0.1}
train:
  steps: 80
  batch_size: 8
  warmup_steps: 5
  log_every_steps: 5
  validate_every_steps: 20
  checkpoint_every_steps: 20
  keep_checkpoints: 3
text_only: {steps_share: 0.25}
generate: {count: 2}
