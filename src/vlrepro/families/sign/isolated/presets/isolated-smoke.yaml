# Every stage in about half a minute. It checks the machinery; it learns little.
signer: {train: 72, valid: 12, test: 12}
network: {width: 16, members: 2}
train:
  steps: 60
  batch_size: 8
  warmup_steps: 5
  log_every_steps: 5
  validate_every_steps: 20
  checkpoint_every_steps: 20
  keep_checkpoints: 3
generate: {count: 2}
