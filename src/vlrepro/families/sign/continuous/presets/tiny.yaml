# Every stage in seconds and without a network, for tests and `vlrepro doctor`. It learns nothing:
# its data is generated and it trains for four steps. It has no dropout, which differs between devices.
data: {max_rejected_share: 1.0, max_cut_share: 1.0}
signer: {train: 8, valid: 2, test: 2, clips_per_person: 4}
keypoints:
  streams: {body: [0, 5, 6, 7, 8], hands: [91, 95, 112, 116]}
  max_frames: 24
network:
  input_width: 8
  widths: [4]
  query_widths: [4]
  kernels: [3]
  strides: [3]
  head_width: 16
  head_hidden: 16
  dropout: 0.0
train:
  steps: 4
  batch_size: 4
  warmup_steps: 5
  mixed_precision: true
  log_every_steps: 1
  validate_every_steps: 4
  checkpoint_every_steps: 2
  keep_checkpoints: 3
translation:
  network: {layers: 1, heads: 2, width: 16, dropout: 0.0}
  validation_search: {max_pieces: 3}
  train:
    steps: 4
    batch_size: 4
    warmup_steps: 5
    mixed_precision: true
    log_every_steps: 1
    validate_every_steps: 4
    checkpoint_every_steps: 2
    keep_checkpoints: 3
decode: {gloss_model_order: 2, text: {beams: 2, max_pieces: 3}}
generate: {count: 1}
