# BERT-base and a ResNet-50, both fine-tuned, for GPUs. It has taken only a few steps here.
# VL-BERT's batch and epochs, but AdamW in place of its SGD, so the rate is a starting point.
seed: 42
data: {source: data/vcr, image_size: 112, storage: jpeg}
image_encoder:
  architecture: resnet50
  weights: timm/resnet50.a1_in1k@767268603ca0cb0bfe326fa87277f19c419566ef
  frozen: false
text: {bert: google-bert/bert-base-uncased@86b5e0934494bd15c9632b12f734a8a67f723594}
network: {max_pieces: 128, max_objects: 24, layers: 12, heads: 12, width: 768, dropout: 0.1, loss: binary}
train:
  epochs: 20
  batch_size: 64
  accumulation: 4
  optimizer: adamw
  learning_rate: 0.00003
  adam_beta2: 0.999
  warmup_steps: 1000
  decay_share: 0.3
  clip_norm: 10.0
  averaging_power: null
  mixed_precision: true
  log_every_steps: 100
  validations_per_epoch: 1
  checkpoint_every_steps: 1000
  log_checkpoints: false
text_only: {steps_share: 0.25}
