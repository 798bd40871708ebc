# Every stage in about a minute. It checks the machinery; it learns little.
signer: {train: 32, valid: 4, test: 6, clips_per_person: 4}
network: {input_width: 8, widths: [8, 8], query_widths: [2, 2], head_width: 16, head_hidden: 16}
train:
  steps: 60
  batch_size: 4
  warmup_steps: 5
  log_every_steps: 5
  validate_every_steps: 20
  checkpoint_every_steps: 20
  keep_checkpoints: 3
translation:
  network: {layers: 1, heads: 2, width: 16}
  validation_search: {max_pieces: 12}
  train:
    steps: 60
    batch_size: 4
    warmup_steps: 5
    log_every_steps: 5
    validate_every_steps: 20
    checkpoint_every_steps: 20
    keep_checkpoints: 3
decode: {gloss_model_order: 2, text: {beams: 2}}
generate: {count: 2}
