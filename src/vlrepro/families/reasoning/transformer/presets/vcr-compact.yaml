# The compact classifier's own settings, for a GPU. It has not been trained here.
seed: 42
data: {source: data/vcr, image_size: 112, fit: crop, storage: jpeg}
image_encoder: {frozen: false}
text: {tokenizer: google-bert/bert-base-uncased@86b5e0934494bd15c9632b12f734a8a67f723594}
network: {layers: 4, heads: 4, width: 384, dropout: 0.1, boxes: table, head_layers: 2, loss: binary}
train:
  epochs: 50
  optimizer: adamw
  learning_rate: 0.00003
  weight_decay: 0.0
  adam_beta2: 0.999
  adam_epsilon: 0.0001
  warmup_steps: 0
  decay_share: 0.0
  averaging_power: null
  mixed_precision: true
  log_every_steps: 100
  validations_per_epoch: 1
  checkpoint_every_steps: 2000
