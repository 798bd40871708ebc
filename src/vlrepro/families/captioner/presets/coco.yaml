# The paper's COGT-CLIP, for a GPU. It has not been trained here.
data:
  source: data/coco/annotations/captions_train2017.json
  image_size: 224
  storage: png
  valid_share: 0.0
  test_share: 0.01
benchmarks:
  validation: {path: data/negclip/valid_neg_clip.tsv, images: data/coco}
image_encoder: {model: laion/CLIP-ViT-B-32-laion2B-s34B-b79K, batch_size: 256}
text: {tokenizer: laion/CLIP-ViT-B-32-laion2B-s34B-b79K}
decoder: {layers: 3, heads: 8, width: 512, dropout: 0.1, blind_share: 0.0, captions_per_example: 1}
seed: 42
train:
  epochs: 10
  batch_size: 128
  optimizer: adamw
  learning_rate: 0.0005
  weight_decay: 0.0
  adam_beta2: 0.999
  warmup_steps: 50
  decay: cosine
  decay_share: 1.0
  clip_norm: null
  averaging_power: null
  validations_per_epoch: 16
  checkpoint_every_steps: 1000
