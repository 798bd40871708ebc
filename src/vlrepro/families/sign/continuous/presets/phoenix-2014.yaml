# MSKA's recipe for PHOENIX-2014, for a GPU. It has taken only a few steps here.
data: {source: data/phoenix-2014}
keypoints: {normalise: frame, frame: [210, 260], motion: false, bones: false}
augment: {length: [0.5, 1.5], frames: random, stretch: 0.0, shift: 0.0}
network:
  joint_weights: false
  input_width: 64
  widths: [64, 64, 128, 128, 256, 256, 256, 256]
  query_widths: [16, 16, 32, 32, 64, 64, 64, 64]
  kernels: [7, 3, 3, 3, 3, 3, 3, 3]
  strides: [2, 1, 1, 1, 2, 1, 1, 1]
  attention_heads: 6
  head_width: 512
  head_hidden: 2048
train:
  epochs: 100
  batch_size: 8
  optimizer: adam
  learning_rate: 0.001
  weight_decay: 0.001
  adam_beta2: 0.998
  warmup_steps: 0
  decay: cosine
  decay_share: 1.0
  clip_norm: null
  averaging_power: null
  log_every_steps: 100
  validations_per_epoch: 1
  checkpoint_every_steps: 1000
  log_checkpoints: false
translation: {enabled: false}
scoring: {protocol: phoenix-2014}
